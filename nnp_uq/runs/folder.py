"""The files of a run: of a command, or of a script's calculator."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nnp_uq.data.records import Label
from nnp_uq.data.rows import Entry
from nnp_uq.data.store import LabelStore, teachers_file
from nnp_uq.data.xyz import split_xyz
from nnp_uq.errors import InputError
from nnp_uq.files import SCRATCH_PREFIX, PathLike, exclusive, replacing, write_text
from nnp_uq.formats import FORMAT_VERSION, Format
from nnp_uq.runs import migrations
from nnp_uq.runs.checkpoint import Checkpoint
from nnp_uq.runs.steps import StepRecord, read_records
from nnp_uq.runs.tally import Audit, Check, Tally
from nnp_uq.settings import as_yaml, read_yaml
from nnp_uq.task_table import TASKS

SCRIPT_SUFFIX = ".run"
STEPPED = ("md", "script", "lammps")  # the commands whose runs are a table of steps
_LOCK = ".lock"
_STEP = re.compile(r"\n.*? step=(\d+) ")

Parsed = TypeVar("Parsed")


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.settings = self.path / "run.yaml"
        self.trajectory = self.path / "trajectory.xyz"
        self.steps = self.path / "steps.csv"
        self.summary = self.path / "summary.json"
        self.checkpoint = self.path / "checkpoint.json"
        self.audit = self.path / "audit.json"
        self.analysis = self.path / "analysed.json"
        self.stopped = self.path / "stopped.xyz"
        self.band = self.path / "band.xyz"
        self.rounds = self.path / "rounds.json"
        self.failed = self.path / "failed.xyz"

    @classmethod
    def of(cls, path: PathLike) -> "RunFolder | None":
        """The run that a folder is, that a store belongs to, or that a script left in a folder."""
        path = Path(path)
        if path.is_dir():
            scripts = list(path.glob(f"*{SCRIPT_SUFFIX}"))
            places = [path, *scripts] if len(scripts) == 1 else [path]
        else:
            places = [path.with_suffix(SCRIPT_SUFFIX), path.parent] if path.is_file() else []
        for folder in map(cls, places):
            is_meant = path.is_dir() or folder.labels.resolve() == path.resolve()
            if is_meant and folder.settings.exists():
                return folder
        return None

    @cached_property
    def labels(self) -> Path:
        return self._own_or_named("labels", "labels.db")

    @cached_property
    def model(self) -> Path:
        return self._own_or_named("output", "model.nnp")

    def _own_or_named(self, setting: str, name: str) -> Path:
        """A script chooses where its store and its model lie."""
        values = self.read_settings() if self.path.suffix == SCRIPT_SUFFIX else None
        is_script = values is not None and values["command"] == "script"
        return self.path.parent / values[setting] if values and is_script else self.path / name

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

    def read_settings(self, *commands: str) -> dict[str, Any] | None:
        """With `commands`, the folder of any other is refused."""
        if not self.settings.exists():
            return None
        values = read_yaml(self.settings)
        if not isinstance(version := values.get("format_version"), int):
            raise InputError(f"{self.path} holds other files and is no run: choose a new folder")
        values, _ = migrations.SETTINGS.upgraded((values, self.path), version, self.path)
        if (own := values.setdefault("command", "md")) not in (commands or [own]):
            raise InputError(f"{self.path} is a run of `{own}`, not of `{commands[0]}`")
        return values

    def write_settings(self, command: str, values: Mapping[str, Any]) -> None:
        values = {"format_version": FORMAT_VERSION, "command": command, **values}
        write_text(self.settings, as_yaml(values))

    def adopt(self, model: Path | None) -> None:
        """Keep a copy of the model that the run starts from, unless it has one already."""
        if model is not None and not self.model.exists():
            with replacing(self.model) as scratch:
                shutil.copyfile(model, scratch)

    def withdraw_results(self) -> None:
        """Set aside a task's files that no longer stand."""
        task = TASKS.get((self.read_settings() or {})["command"])
        for path in [e for e in self.path.iterdir() if task and e.stem in task.result_files]:
            (aside := self.path / "withdrawn").mkdir(exist_ok=True)
            path.replace(aside / path.name)

    def read_checkpoint(self) -> Checkpoint | None:
        return self._read(self.checkpoint, migrations.CHECKPOINT, Checkpoint.parse)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._write(self.checkpoint, asdict(checkpoint))

    def read_summary(self) -> dict[str, Any]:
        """As it was last written. `runs.summary.current_summary` is never out of date."""
        return self._read(self.summary, migrations.SUMMARY, dict) or {}

    def write_summary(self, values: Mapping[str, Any]) -> None:
        self._write(self.summary, values, indent=2)

    def read_audit(self) -> Audit:
        def parse(values: dict[str, Any]) -> Audit:
            checks = tuple(each and Check.parse(each) for each in values["checks"])
            return Audit(**{**values, "checks": checks})

        return self._read(self.audit, migrations.AUDIT, parse) or Audit()

    def write_audit(self, audit: Audit) -> None:
        self._write(self.audit, asdict(audit))

    def read_analysis(self) -> dict[str, Any] | None:
        return self._read(self.analysis, migrations.ANALYSIS, dict)

    def write_analysis(self, record: Mapping[str, Any]) -> None:
        self._write(self.analysis, record)

    def entries(self) -> list[Entry]:
        return LabelStore(self.labels).entries() if self.labels.exists() else []

    def teacher_calls(self) -> int:
        return len(LabelStore(path)) if (path := teachers_file(self.labels)).exists() else 0

    def read_tally(self) -> Tally:
        """Of the steps that a resume would keep. A script has no checkpoint, and keeps all."""
        if (checkpoint := self.read_checkpoint()) is not None:
            return checkpoint.tally
        settings = self.read_settings() or {}
        tally = Tally(per_atom=bool(settings.get("region_atoms")))
        if settings.get("command") == "script" and self.steps.exists():
            records = read_records(self.steps)
            entries = {entry.row: entry for entry in self.entries()}
            for record in records:
                tally.add(record, entries.get(record.label_row or 0))
        return tally

    def records(self, last: int) -> Iterator[StepRecord]:
        return islice(read_records(self.steps), last + 1)

    def saved_frames(self, last: int) -> Iterator[tuple[int, str]]:
        """The step and the text of each frame up to that step. What follows may be half written."""
        frames, interval = split_xyz(self.trajectory), self.interval(last)
        for text in frames if last >= 0 else ():
            if (step := int(_STEP.search(text)[1])) <= last:  # type: ignore[index]
                yield step, text
            if step + interval > last and step % interval == 0:
                return

    def interval(self, last: int) -> int:
        """Of the frames that were saved all along, up to that step."""
        return (self.read_settings() or {}).get("interval") or script_interval(last)

    def read_labels(self) -> list[Label]:
        """All rows of the store. Format 1 kept a label's step in the table of steps alone."""
        labels = LabelStore(self.labels).labels() if self.labels.exists() else []
        unplaced = ("handoff", "spot")
        if self.steps.exists() and any(
            each.query.purpose in unplaced and each.query.step is None for each in labels
        ):
            counted = [i for i, each in enumerate(labels) if each.query.purpose != "audit"]
            for record in read_records(self.steps):
                if record.purpose in unplaced and 0 < record.reference_calls <= len(counted):
                    label = labels[index := counted[record.reference_calls - 1]]
                    if label.query.step is None and label.query.purpose == record.purpose:
                        labels[index] = replace(label, query=replace(label.query, step=record.step))
        return labels

    def _read(
        self, path: Path, form: Format[migrations.Content], parse: Callable[..., Parsed]
    ) -> Parsed | None:
        if not path.exists():
            return None
        try:
            values = json.loads(path.read_bytes())
            version = values.pop("format_version", 1)
            return parse(form.upgraded((values, self.path), version, path)[0])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None

    def _write(self, path: Path, values: Mapping[str, Any], indent: int | None = None) -> None:
        values = {"format_version": FORMAT_VERSION, **values}
        write_text(
            path, json.dumps(values, indent=indent, default=lambda v: np.asarray(v).tolist())
        )


def script_interval(step: int) -> int:
    """It doubles as the run does, so that about a thousand frames are spread evenly over it."""
    return 2 ** max(step.bit_length() - 10, 0)
