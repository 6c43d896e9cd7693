"""What describes a campaign of active learning."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, field_validator

from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.update import LearningSettings
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.source import ReadSettings
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.reference.naming import NamedReference
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE


class LearnSettings(ReadSettings, ExecutorSettings, RegionSettings):
    structures: tuple[Path, ...] = Field(min_length=1)
    reference: NamedReference
    teacher: NamedReference | None = None
    model: Path | None = None
    start_from: Path | None = None
    replay: tuple[Path, ...] = ()
    charge: int | None = None
    spin: int | None = Field(None, ge=0)
    temperatures: tuple[PositiveFloat, ...] = Field((300.0,), min_length=1)  # K
    pressures: tuple[float, ...] = ()  # GPa
    walkers: int | None = Field(None, ge=1)  # for each structure, temperature and pressure
    steps: int = Field(2000, ge=1)  # of a walker in a round
    timestep: float | None = Field(None, gt=0, le=50)  # fs
    bias: bool = False
    max_uncertainty: float = Field(0.5, gt=0)  # eV/Å
    batch: int = Field(20, ge=1)  # labels in a round
    tolerance: float = Field(DEFAULT_TOLERANCE, gt=0)  # eV/Å
    rounds: int = Field(50, ge=0)
    max_calls: int | None = Field(None, ge=0)
    minutes: float | None = Field(None, gt=0)  # of each invocation
    learning: LearningSettings = LearningSettings()
    seed: int = Field(0, ge=0)
    backend: BackendName = "auto"
    device: str = "auto"

    @field_validator("structures", "replay", "temperatures", "pressures", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path | int | float) else value

    @property
    def conditions(self) -> dict[str, Any]:
        """What decides where the walkers go. Rounds under others say nothing of these."""
        names = {"temperatures", "pressures", "steps", "timestep", "bias"}
        return self.model_dump(mode="json", include=names)

    def resolved(self) -> Self:
        """With nothing left that depends on the working folder."""
        changes = {
            "structures": tuple(path.absolute() for path in self.structures),
            "replay": tuple(path.absolute() for path in self.replay),
            "model": self.model and self.model.absolute(),
            "start_from": self.start_from and self.start_from.absolute(),
        }
        return self.model_copy(update=changes)
