"""The files of a run, kept so that it can go on from its last checkpoint."""

import csv
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.files import SCRATCH_PREFIX, PathLike, exclusive, replacing, write_text
from nnp_uq.settings import Settings, read_yaml
from nnp_uq.workflows.summary import Audit, Summary, Tally

FORMAT_VERSION = 1
_LOCK = ".lock"


@dataclass(frozen=True)
class StepRecord:
    """One row of steps.csv."""

    step: int
    time_fs: float
    temperature: float
    potential_energy: float
    total_energy: float
    max_epistemic: float
    threshold: float | None
    source: str
    reference_calls: int
    purpose: str | None
    force_error: float | None
    handoff_jump: float | None
    update_jump: float | None
    volume: float | None

    def row(self) -> str:
        values = vars(self).values()
        texts = [
            "" if v is None else f"{v:.12g}" if isinstance(v, float) else str(v) for v in values
        ]
        return ",".join(texts) + "\n"


_COLUMNS = [column.name for column in fields(StepRecord)]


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


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.settings = self.path / "run.yaml"
        self.labels = self.path / "labels.db"
        self.model = self.path / "model.nnp"
        self.trajectory = self.path / "trajectory.xyz"
        self.steps = self.path / "steps.csv"
        self.summary = self.path / "summary.json"
        self.checkpoint = self.path / "checkpoint.json"
        self.audit = self.path / "audit.json"
        self.stopped = self.path / "stopped.xyz"
        self.rounds = self.path / "rounds.json"
        self.failed = self.path / "failed.xyz"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Take the folder for this process; it must be new, empty or a run's."""
        if self.path.exists() and not self.settings.exists():
            if not self.path.is_dir():
                raise InputError(f"{self.path} is a file: name a folder for the run")
            if any(not entry.name.startswith(".") for entry in self.path.iterdir()):
                raise InputError(
                    f"{self.path} holds other files and is no run: choose a new folder"
                )
        self.path.mkdir(parents=True, exist_ok=True)
        with exclusive(self.path / _LOCK, self.path):
            for leftover in self.path.glob(SCRATCH_PREFIX + "*"):  # of a kill in mid-write
                leftover.unlink()
            yield

    def read_settings(self, command: str | None = None) -> dict[str, Any] | None:
        """With a `command`, the folder of another is refused."""
        if not self.settings.exists():
            return None
        values = read_yaml(self.settings)
        if not isinstance(values.get("format_version"), int):
            raise InputError(f"{self.path} holds other files and is no run: choose a new folder")
        if values["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer nnp-uq: upgrade to open it")
        if command not in (None, own := values.setdefault("command", "md")):
            raise InputError(f"{self.path} is a run of `{own}`, not of `{command}`")
        return values

    def adopt(self, model: Path | None) -> None:
        """Keep a copy of the model that the run starts from, unless it has one already."""
        if model is not None and not self.model.exists():
            with replacing(self.model) as scratch:
                shutil.copyfile(model, scratch)

    def write_settings(self, settings: Settings, inputs: Mapping[str, Any], command: str) -> None:
        values = {"format_version": FORMAT_VERSION, "command": command}
        values |= settings.model_dump(mode="json") | {"inputs": dict(inputs)}
        write_text(self.settings, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))

    def read_checkpoint(self) -> Checkpoint | None:
        if not self.checkpoint.exists():
            return None
        try:
            values = json.loads(self.checkpoint.read_bytes())
            arrays = {name: np.array(values[name]) for name in ("positions", "momenta", "cell")}
            results = {k: np.array(v)[()] for k, v in values["results"].items()}
            tally = Tally(**values["tally"])
            return Checkpoint(**{**values, **arrays, "results": results, "tally": tally})
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.checkpoint} is damaged: {error}") from None

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        write_text(self.checkpoint, json.dumps(asdict(checkpoint), default=np.ndarray.tolist))

    def read_summary(self) -> dict[str, Any]:
        return _read_json(self.summary)

    def write_summary(self, summary: Summary | Mapping[str, Any]) -> None:
        values = asdict(summary) if isinstance(summary, Summary) else summary
        write_text(self.summary, json.dumps({"format_version": FORMAT_VERSION, **values}, indent=2))

    def read_audit(self) -> Audit:
        return Audit(**_read_json(self.audit))

    def write_audit(self, audit: Audit) -> None:
        write_text(self.audit, json.dumps(asdict(audit)))

    def count_reference_calls(self) -> int:
        notes = LabelStore(self.labels).notes() if self.labels.exists() else ()
        return sum(each.get("purpose") != "audit" for each in notes)

    def saved_steps(self, last: int) -> Iterator[str]:
        """The source of each frame of the trajectory, up to a step."""
        interval = (self.read_settings() or {})["interval"]
        with self.steps.open(encoding="utf-8") as file:
            yield from (
                row["source"] for row in islice(csv.DictReader(file), 0, last + 1, interval)
            )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


class Logs:
    """The trajectory and the step table, cut back to a checkpoint and then appended to."""

    def __init__(self, folder: RunFolder, checkpoint: Checkpoint | None) -> None:
        paths = (folder.trajectory, folder.steps)
        sizes = checkpoint.sizes if checkpoint else (0, 0)
        for path, size in zip(paths, sizes, strict=True):
            if size and (not path.exists() or path.stat().st_size < size):
                raise InputError(f"{path} is missing or shorter than at the last checkpoint")
        self._files = [path.open("ab") for path in paths]
        for file, size in zip(self._files, sizes, strict=True):
            file.truncate(size)
            file.seek(size)
        if checkpoint is None:
            self._files[1].write((",".join(_COLUMNS) + "\n").encode())

    @property
    def sizes(self) -> tuple[int, int]:
        return self._files[0].tell(), self._files[1].tell()

    def append(self, record: StepRecord, frame: str | None) -> None:
        if frame is not None:
            self._files[0].write(frame.encode())
            self._files[0].flush()  # A reader then sees whole frames only.
        self._files[1].write(record.row().encode())

    def sync(self) -> None:
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in self._files:
            file.close()
