"""What a run of dynamics resumes from, and the logs that are cut back to it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnp_uq.errors import InputError
from nnp_uq.runs.steps import COLUMNS, StepRecord
from nnp_uq.runs.tally import Tally


@dataclass(frozen=True)
class Checkpoint:
    """The state after a step. JSON keeps every bit of a float."""

    step: int
    positions: np.ndarray
    momenta: np.ndarray
    cell: np.ndarray
    results: Mapping[str, Any]  # the energy, forces and stress that were used
    integrator: Mapping[str, Any]
    random: Mapping[str, Any]
    tally: Tally
    sizes: tuple[int, int]  # bytes of the trajectory and of the step table

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Checkpoint":
        arrays = {name: np.array(values[name]) for name in ("positions", "momenta", "cell")}
        results = {k: np.array(v)[()] for k, v in values["results"].items()}
        return cls(
            **{**values, **arrays, "results": results, "tally": Tally.parse(values["tally"])}
        )


class Logs:
    """The trajectory and the step table, cut back to a checkpoint and then appended to."""

    def __init__(self, trajectory: Path, steps: Path, checkpoint: Checkpoint | None) -> None:
        paths, sizes = (trajectory, steps), checkpoint.sizes if checkpoint else (0, 0)
        for path, size in zip(paths, sizes, strict=True):
            if size and (not path.exists() or path.stat().st_size < size):
                raise InputError(f"{path} is missing or shorter than at the last checkpoint")
        self._files = [path.open("ab") for path in paths]
        for file, size in zip(self._files, sizes, strict=True):
            file.truncate(size)
            file.seek(size)
        if checkpoint is None:
            self._columns = COLUMNS
            self._files[1].write((",".join(COLUMNS) + "\n").encode())
        else:
            with steps.open(encoding="utf-8") as table:
                self._columns = table.readline().strip().split(",")

    @property
    def sizes(self) -> tuple[int, int]:
        return self._files[0].tell(), self._files[1].tell()

    def append(self, record: StepRecord, frame: str | None) -> None:
        if frame is not None:
            self._files[0].write(frame.encode())
            self._files[0].flush()  # A reader then sees whole frames only.
        self._files[1].write(record.row(self._columns).encode())

    def sync(self) -> None:
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in self._files:
            file.close()
