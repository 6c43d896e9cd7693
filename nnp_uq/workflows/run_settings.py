"""What describes a run, and a run of steps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.settings import LearningSettings
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.source import ReadSettings
from nnp_uq.dynamics.settings import DynamicsSettings
from nnp_uq.engines.entry import element_names
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.model.coulomb import LongRange
from nnp_uq.reference.naming import NamedReference
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE


class RunSettings(ReadSettings):
    """What every run has."""

    reference: NamedReference | None = None
    teacher: NamedReference | None = None
    model: Path | None = None
    start_from: Path | None = None
    replay: tuple[Path, ...] = ()
    charge: int | None = None
    spin: int | None = Field(None, ge=0)
    long_range: LongRange = "auto"
    max_calls: int | None = Field(None, ge=0)  # of the whole run
    minutes: float | None = Field(None, gt=0)  # of each invocation
    label_minutes: float | None = Field(None, gt=0)
    learning: LearningSettings = LearningSettings()
    seed: int = Field(0, ge=0)
    backend: BackendName = "auto"
    device: str = "auto"

    def check_methods(self, *needing_reference: str, learns: bool) -> None:
        """For a run that can do with a model alone."""
        if self.model is None and self.reference is None:
            raise ValueError("give a model, a reference, or both")
        if self.model is None and not learns:
            raise ValueError("a run that does not learn needs a model")
        for name in (*needing_reference, "start_from", "replay", "teacher"):
            if getattr(self, name) and self.reference is None:
                raise ValueError(f"{name} needs a reference")

    def resolved(self, earlier: Mapping[str, Any]) -> Self:
        """With nothing left that depends on the working folder or on a default of this release."""

        def absolute(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(absolute, value))
            return value.absolute() if isinstance(value, Path) else value

        changes = {name: absolute(value) for name, value in self}
        return self.model_copy(update={k: v for k, v in changes.items() if v != getattr(self, k)})


class HandOffSettings(RunSettings, RegionSettings):
    """Of a run of steps, whoever moves the atoms."""

    tolerance: float | None = Field(None, gt=0)  # eV/Å
    threshold: float | None = Field(None, ge=0)  # eV/Å
    spot_checks: float | None = Field(None, ge=0, le=1)  # share of the accepted steps
    learn: bool = True
    max_handoff_share: float = Field(0.9, gt=0, le=1)
    interval: int = Field(10, ge=1)
    dtype: Literal["float32", "float64"] = "float32"

    @model_validator(mode="after")
    def _has_forces(self) -> Self:
        if self.threshold is not None and self.tolerance is not None:
            raise ValueError("give a threshold or a tolerance, not both")
        self.check_methods("tolerance", "spot_checks", "region_atoms", learns=self.learn)
        return self

    def resolved(self, earlier: Mapping[str, Any]) -> Self:
        is_steered = self.reference is not None and self.threshold is None
        tolerance = self.tolerance or (DEFAULT_TOLERANCE if is_steered else None)
        return super().resolved(earlier).model_copy(update={"tolerance": tolerance})


class MDSettings(HandOffSettings, DynamicsSettings):
    structure: Path
    restraints: tuple[str, ...] | None = None  # such as "distance 0 1 at 2.5 stiffness 10"
    workers: int = Field(1, ge=1)  # that label regions, or a teacher's first choices, side by side
    allow_extrapolation: bool = False  # whether a model alone goes on past its limit of uncertainty

    def with_thermostat(self, is_periodic: bool, earlier: Mapping[str, Any]) -> Self:
        """Langevin's friction would slow diffusion in a cell, and rescaling does not. A molecule
        needs the friction to share heat among its modes."""
        if "integrator" in self.model_fields_set:
            return self
        is_frozen = 0 in (self.temperature, self.final_temperature)
        wants_friction = "friction" in self.model_fields_set or is_frozen or not is_periodic
        chosen = "langevin" if wants_friction else "bussi"
        if earlier.get("integrator") in ("langevin", "bussi"):  # A run resumes as it was.
            chosen = earlier["integrator"]
        return self.model_copy(update={"integrator": chosen})

    def resolved(self, earlier: Mapping[str, Any]) -> Self:
        changes: dict[str, Any] = {}
        if self.final_temperature is not None and self.ramp_steps is None:
            # A run that is extended stays at the end of its ramp.
            changes["ramp_steps"] = earlier.get("ramp_steps") or max(self.steps, 1)
        if self.is_npt and self.pressure is None:
            changes["pressure"] = 0.0
        return super().resolved(earlier).model_copy(update=changes)


class LammpsSettings(HandOffSettings, ExecutorSettings):
    script: Path
    elements: Annotated[tuple[str, ...], BeforeValidator(element_names)]  # by atom type
    reference: NamedReference
    lmp: str = Field("lmp", pattern=r"\S")  # the command, with any launcher and flags
    interval: int = Field(100, ge=1)
    restart_minutes: float = Field(2.0, ge=0)

    def resolved(self, earlier: Mapping[str, Any]) -> Self:
        script = self.script.parent.resolve() / self.script.name
        return super().resolved(earlier).model_copy(update={"script": script})
