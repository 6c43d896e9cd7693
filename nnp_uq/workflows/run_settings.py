"""What describes a molecular dynamics run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.update import LearningSettings
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.source import ReadSettings
from nnp_uq.engines.entry import element_names
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.reference.naming import NamedReference
from nnp_uq.settings import Settings
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE

Integrator = Literal["langevin", "bussi", "nose-hoover", "npt", "npt-anisotropic", "nve"]

# A run has blown up at this multiple of its temperature, though not below this many kelvin.
_TOO_HOT, _LEAST_TOO_HOT = 10, 5000.0


class DynamicsSettings(Settings):
    steps: int = Field(ge=0)
    temperature: float = Field(ge=0)  # K
    final_temperature: float | None = Field(None, ge=0)
    ramp_steps: int | None = Field(None, ge=1)
    timestep: float = Field(gt=0, le=50)  # fs
    integrator: Integrator = "langevin"
    friction: float = Field(0.01, gt=0)  # 1/fs
    damping: float = Field(100.0, gt=0)  # fs
    pressure: float | None = None  # GPa
    pressure_damping: float = Field(1000.0, gt=0)  # fs
    max_temperature: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _fits_the_integrator(self) -> Self:
        if self.pressure is not None and not self.is_npt:
            raise ValueError("a pressure needs the integrator npt or npt-anisotropic")
        if self.final_temperature is not None and self.integrator == "nve":
            raise ValueError("a ramp needs a thermostat, and nve has none")
        if self.ramp_steps is not None and self.final_temperature is None:
            raise ValueError("ramp_steps needs a final_temperature")
        is_frozen = 0 in (self.temperature, self.final_temperature)
        if is_frozen and self.integrator not in ("langevin", "nve"):
            raise ValueError(f"{self.integrator} needs temperatures above 0")
        return self

    @property
    def is_npt(self) -> bool:
        return self.integrator.startswith("npt")

    @property
    def highest_temperature(self) -> float:
        return max(self.temperature, self.final_temperature or 0.0)

    @property
    def temperature_limit(self) -> float:
        return self.max_temperature or max(_TOO_HOT * self.highest_temperature, _LEAST_TOO_HOT)

    def temperature_at(self, step: int) -> float:
        if self.final_temperature is None or self.ramp_steps is None:
            return self.temperature
        done = min(step / self.ramp_steps, 1.0)
        return (1 - done) * self.temperature + done * self.final_temperature


class HandOffSettings(ReadSettings, RegionSettings):
    """Of a run of steps, whoever moves the atoms."""

    model: Path | None = None
    start_from: Path | None = None
    reference: NamedReference | None = None
    teacher: NamedReference | None = None
    charge: int | None = None
    spin: int | None = Field(None, ge=0)
    tolerance: float | None = Field(None, gt=0)  # eV/Å
    threshold: float | None = Field(None, ge=0)  # eV/Å
    spot_checks: float | None = Field(None, ge=0, le=1)  # share of the accepted steps
    learn: bool = True
    replay: tuple[Path, ...] = ()
    learning: LearningSettings = LearningSettings()
    max_calls: int | None = Field(None, ge=0)  # of the whole run
    minutes: float | None = Field(None, gt=0)  # of each invocation
    label_minutes: float | None = Field(None, gt=0)
    max_handoff_share: float = Field(0.9, gt=0, le=1)
    interval: int = Field(10, ge=1)
    seed: int = Field(0, ge=0)
    backend: BackendName = "auto"
    device: str = "auto"
    dtype: Literal["float32", "float64"] = "float32"

    @model_validator(mode="after")
    def _has_forces(self) -> Self:
        if self.model is None and self.reference is None:
            raise ValueError("give a model, a reference, or both")
        if self.model is None and not self.learn:
            raise ValueError("a run that does not learn needs a model")
        if self.threshold is not None and self.tolerance is not None:
            raise ValueError("give a threshold or a tolerance, not both")
        for name in ("tolerance", "spot_checks", "start_from", "replay", "teacher", "region_atoms"):
            if getattr(self, name) and self.reference is None:
                raise ValueError(f"{name} needs a reference")
        return self

    def resolved(self, earlier: Mapping[str, Any]) -> Self:
        """With nothing left that depends on the working folder or on a default of this release."""
        changes: dict[str, Any] = {
            "model": self.model and self.model.absolute(),
            "start_from": self.start_from and self.start_from.absolute(),
            "replay": tuple(path.absolute() for path in self.replay),
        }
        is_steered = self.reference is not None and self.threshold is None
        if is_steered and self.tolerance is None:
            changes["tolerance"] = DEFAULT_TOLERANCE
        return self.model_copy(update=changes)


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
        changes: dict[str, Any] = {"structure": self.structure.absolute()}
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
