"""A run's table of steps."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

import numpy as np

from nnp_uq.errors import InputError


@dataclass(frozen=True)
class StepRecord:
    """One row of steps.csv. A script's has no time, temperature or total energy."""

    step: int
    time_fs: float | None
    temperature: float | None
    potential_energy: float
    total_energy: float | None
    max_epistemic: float
    threshold: float | None
    source: str
    reference_calls: int
    purpose: str | None
    force_error: float | None
    handoff_jump: float | None
    update_jump: float | None
    volume: float | None
    # Format 2 added these. A table that was begun without them goes on so.
    chance: float | None = None  # of a step that the model was trusted with: to be checked
    label_row: int | None = None

    @classmethod
    def of(
        cls, step: int, results: Mapping[str, Any], free: np.ndarray, calls: int, **dynamics: Any
    ) -> "StepRecord":
        """From a calculator's results."""
        values: dict[str, Any] = {name: results.get(name) for name in _TYPES} | {
            "step": step,
            "potential_energy": results["energy"],
            "max_epistemic": float(results["epistemic"][free].max(initial=0)),
            "source": results.get("source", "nnp"),
            "reference_calls": calls,
        }
        return cls(**values | dynamics)

    def row(self, columns: Sequence[str]) -> str:
        values = map(vars(self).__getitem__, columns)
        texts = [
            "" if v is None else f"{v:.12g}" if isinstance(v, float) else str(v) for v in values
        ]
        return ",".join(texts) + "\n"

    @classmethod
    def parse(cls, row: Mapping[str, str]) -> "StepRecord":
        values: dict[str, Any] = {k: _TYPES[k](text) if text else None for k, text in row.items()}
        return cls(**values)


COLUMNS = [column.name for column in fields(StepRecord)]
_TYPES: dict[str, Any] = {f.name: (get_args(f.type) or [f.type])[0] for f in fields(StepRecord)}


def read_records(path: Path) -> Iterator[StepRecord]:
    """All but a last row that is half written."""
    with path.open(encoding="utf-8", newline="") as file:
        try:
            whole = (line for line in file if line.endswith("\n"))
            yield from map(StepRecord.parse, csv.DictReader(whole))
        except (ValueError, KeyError, TypeError, csv.Error) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None
