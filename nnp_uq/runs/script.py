"""What a script's calculator leaves beside its store, so that it can be audited like a run."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ase.io.jsonio
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.system import System
from nnp_uq.data.state import declare
from nnp_uq.data.structures import starting_point
from nnp_uq.errors import InputError
from nnp_uq.reference.naming import Reference
from nnp_uq.runs.folder import SCRIPT_SUFFIX, RunFolder, script_interval
from nnp_uq.runs.steps import COLUMNS, StepRecord
from nnp_uq.runs.trajectory import FrameFormat


class ScriptRecord:
    """Each force call is a step. Calculators that share a store append to one record in turn."""

    def __init__(self, labels: Path) -> None:
        self.folder = RunFolder(labels.with_suffix(SCRIPT_SUFFIX))
        self._bytes, self._steps = 0, -1  # of the table, as far as it has been counted
        self._format: tuple[System, FrameFormat] | None = None
        self._seconds: dict[str, float] = {}

    def begin(self, settings: Mapping[str, Any], is_new_store: bool) -> None:
        folder = self.folder
        is_new = folder.read_settings("script") is None
        if is_new and (folder.path.is_file() or any(folder.path.glob("[!.]*"))):
            raise InputError(f"{folder.path} holds other files: choose another name for the labels")
        if is_new_store:  # What is there tells of labels that are gone.
            told = folder.steps, folder.trajectory, folder.audit, folder.summary, folder.analysis
            for path in told:
                path.unlink(missing_ok=True)
        folder.write_settings("script", settings)
        if not folder.steps.exists():
            folder.steps.write_text(",".join(COLUMNS) + "\n", encoding="utf-8")

    def next_step(self) -> int:
        if (size := _size(self.folder.steps)) != self._bytes:
            if size < self._bytes:
                self._bytes, self._steps = 0, -1
            with self.folder.steps.open("ab+") as table:
                table.seek(self._bytes)
                for line in table:
                    if line.endswith(b"\n"):
                        self._bytes, self._steps = self._bytes + len(line), self._steps + 1
                    else:  # A full disk tore it.
                        table.truncate(self._bytes)
        return max(self._steps, 0)

    def append(
        self, record: StepRecord, results: Mapping[str, Any], atoms: Atoms, system: System
    ) -> None:
        if record.step % script_interval(record.step) == 0:
            if self._format is None or self._format[0] is not system:
                declare(bare := starting_point(atoms), system.state(atoms))
                self._format = system, FrameFormat(bare)
            _append(self.folder.trajectory, self._format[1].text(atoms, results, record))
        row = record.row(COLUMNS)
        _append(self.folder.steps, row)
        if _size(self.folder.steps) == self._bytes + len(row):
            self._bytes, self._steps = self._bytes + len(row), self._steps + 1

    def add_seconds(self, seconds: Mapping[str, float]) -> None:
        """Take one calculator's totals so far."""
        values = self.folder.read_summary()
        known = values.get("seconds", {})
        sums = {k: known.get(k, 0) + v - self._seconds.get(k, 0) for k, v in seconds.items()}
        self.folder.write_summary({"seconds": {k: round(v, 3) for k, v in sums.items()}})
        self._seconds = dict(seconds)


def description_of(calculator: BaseCalculator) -> Reference | None:
    """What builds it again for an audit. Only of ours is it known that their parameters do."""
    for name in ("emt", "xtb", "pbe/def2-svp"):
        named = Reference.named(name)
        module, _, kind = named.calculator.rpartition(".")
        if type(calculator) is getattr(sys.modules.get(module), kind, None):
            arguments = json.loads(ase.io.jsonio.encode(dict(calculator.parameters)))
            return named.model_copy(update={"arguments": arguments})
    return None


def _size(path: Path) -> int:
    return path.stat().st_size


def _append(path: Path, text: str) -> None:
    """In one write, so that a reader or a kill finds it whole or not at all."""
    with path.open("ab", buffering=len(text) + 1024) as file:
        file.write(text.encode())
