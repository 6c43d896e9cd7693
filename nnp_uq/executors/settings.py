"""Where labels and walkers run."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from nnp_uq.settings import Settings, read_yaml


class Cluster(Settings):
    """Batch jobs to start as workers. `options` are those of dask-jobqueue's cluster."""

    queue_system: Literal["slurm", "pbs"]
    jobs: int = Field(ge=1)
    cores: int = Field(ge=1)  # of each job
    memory: str
    tasks: int = Field(1, ge=1)  # at a time in each job
    options: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)


class ExecutorSettings(Settings):
    workers: int | None = Field(None, ge=1)  # local processes
    threads: int | None = Field(None, ge=1)  # of each task
    scheduler: str | None = None
    cluster: Cluster | None = None
    label_minutes: float | None = Field(None, gt=0)

    @field_validator("cluster", mode="before")
    @classmethod
    def _from_file(cls, value: Any) -> Any:
        return Cluster.parse(read_yaml(value)) if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if sum(each is not None for each in (self.workers, self.scheduler, self.cluster)) > 1:
            raise ValueError("give one of workers, scheduler and cluster")
        return self
