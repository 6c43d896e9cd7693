"""What describes a training job."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from nnp_uq.backends.programs import BackendName
from nnp_uq.data.source import ReadSettings
from nnp_uq.model.architecture import PRESETS, Architecture, Preset
from nnp_uq.model.coulomb import LongRange
from nnp_uq.settings import Settings

DEFAULT_MINUTES = 10.0


class OptimiserSettings(Settings):
    rate: float = Field(1e-2, gt=0)
    weight_decay: float = Field(0.015, ge=0)
    batch_atoms: int = Field(56, ge=1)
    energy_weight: float = Field(0.5, ge=0)
    stress_weight: float = Field(0.2, ge=0)
    regulariser: float = Field(0.1, ge=0)  # λ of the evidential estimator
    spectral_bound: float = Field(6.0, gt=0)  # c of the SNGP estimator


class TrainSettings(OptimiserSettings, ReadSettings):
    minutes: float | None = Field(None, gt=0)
    steps: int | None = Field(None, ge=1)  # per member
    seed: int = Field(0, ge=0)
    preset: Preset = "default"
    architecture: dict[str, Any] = {}  # noqa: RUF012  (changes to the preset; pydantic copies it)
    estimator: Literal[
        "counted", "evidential", "sngp", "ensemble", "dropout", "swag", "variational"
    ] = "counted"
    members: int = Field(5, ge=2, le=64)
    offsets: Literal["auto", "isolated", "fitted"] = "auto"
    long_range: LongRange = "auto"
    held_out: float = Field(0.1, ge=0, le=0.5)
    replay_frames: int = Field(512, ge=1)
    start_from: Path | None = None
    teacher: tuple[Path, ...] = ()  # a cheaper method, labels of one, or a model of one
    teaching: Literal["auto", "correction", "fine-tuning"] | None = None
    replay: bool = True  # also train on the frames that `start_from` carries
    backend: BackendName = "auto"
    device: str = "auto"

    @field_validator("teacher", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path) else value

    @property
    def shape(self) -> Architecture:
        estimator = self.estimator if self.estimator in ("evidential", "sngp") else "counted"
        preset = PRESETS[self.preset].model_dump()
        return Architecture.parse({**preset, **self.architecture, "estimator": estimator})

    @property
    def one_pass(self) -> tuple[BackendName, str]:
        """The back end and device for a pass over the data, which is never worth a compile."""
        return "auto" if self.backend == "compiled" else self.backend, self.device

    @property
    def seconds(self) -> float:
        if self.minutes is None:
            return 60 * DEFAULT_MINUTES if self.steps is None else float("inf")
        return 60 * self.minutes
