"""What describes a molecular dynamics run."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from nnp_uq.backends.programs import BackendName
from nnp_uq.calculators.adaptive import DEFAULT_THRESHOLD
from nnp_uq.calculators.references import Reference
from nnp_uq.settings import Settings
from nnp_uq.training.online import LearningSettings


class MDSettings(Settings):
    structure: Path
    steps: int = Field(ge=0)
    temperature: float = Field(ge=0)  # K
    timestep: float = Field(gt=0, le=50)  # fs
    integrator: Literal["langevin", "nve"] = "langevin"
    friction: float = Field(0.01, gt=0)  # 1/fs
    model: Path | None = None
    reference: Reference | None = None
    charge: int | None = None
    spin: int | None = Field(None, ge=0)
    threshold: float | None = Field(None, ge=0)  # eV/Å
    learn: bool = True
    replay: tuple[Path, ...] = ()
    learning: LearningSettings = LearningSettings()
    interval: int = Field(10, ge=1)
    seed: int = Field(0, ge=0)
    backend: BackendName = "auto"
    device: str = "auto"
    dtype: Literal["float32", "float64"] = "float32"

    @field_validator("reference", mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return Reference.named(str(value)) if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _has_forces(self) -> Self:
        if self.model is None and self.reference is None:
            raise ValueError("give a model, a reference, or both")
        if self.model is None and not self.learn:
            raise ValueError("a run that does not learn needs a model")
        return self

    def resolved(self) -> Self:
        """With nothing left that depends on the working folder or on a default of this release."""
        changes: dict[str, Any] = {
            "structure": self.structure.absolute(),
            "model": self.model and self.model.absolute(),
            "replay": tuple(path.absolute() for path in self.replay),
        }
        if self.reference is not None and self.threshold is None:
            changes["threshold"] = DEFAULT_THRESHOLD
        return self.model_copy(update=changes)
