"""What describes a campaign of active learning."""

from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, field_validator

from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.reference.naming import NamedReference
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE
from nnp_uq.workflows.run_settings import RunSettings


class LearnSettings(RunSettings, ExecutorSettings, RegionSettings):
    structures: tuple[Path, ...] = Field(min_length=1)
    reference: NamedReference
    temperatures: tuple[PositiveFloat, ...] = Field((300.0,), min_length=1)  # K
    pressures: tuple[float, ...] = ()  # GPa
    walkers: int | None = Field(None, ge=1)  # for each structure, temperature and pressure
    steps: int = Field(2000, ge=1)  # of a walker in a round
    timestep: float | None = Field(None, gt=0, le=50)  # fs
    bias: bool = False
    broad: bool = False  # whether the first rounds also label small, varied cells
    varied_cells: int | None = Field(None, ge=1)  # in all
    max_uncertainty: float = Field(0.5, gt=0)  # eV/Å
    batch: int = Field(20, ge=1)  # labels in a round
    tolerance: float = Field(DEFAULT_TOLERANCE, gt=0)  # eV/Å
    rounds: int = Field(50, ge=0)

    @field_validator("structures", "replay", "temperatures", "pressures", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path | int | float) else value

    @property
    def conditions(self) -> dict[str, Any]:
        """What decides where the walkers go. Rounds under others say nothing of these."""
        names = {"temperatures", "pressures", "steps", "timestep", "bias"}
        return self.model_dump(mode="json", include=names)
