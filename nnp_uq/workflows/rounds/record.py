"""What a campaign has done and is doing, and whether that is enough."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import jsonio

from nnp_uq.data.records import Label
from nnp_uq.errors import InputError
from nnp_uq.files import write_text
from nnp_uq.runs.summary import Status

# The tolerance is met once the last rounds pass it: so many of them, with so many labels.
_CLEAN_ROUNDS, _CLEAN_LABELS = 2, 20


@dataclass
class Plan:
    """A round whose structures are chosen. It is saved before the first is labelled."""

    number: int
    structures: list[Atoms]
    conditions: dict[str, Any]
    walkers: int = 0
    steps: int = 0
    stops: dict[str, int] = field(default_factory=dict)  # walkers that ended early, by cause


@dataclass(frozen=True)
class Round:
    """Its errors are of the model before it learned the walkers' frames; None without one."""

    number: int
    labels: int
    failed: int
    reference_calls: int  # of the campaign so far
    force_rmse: float | None
    worst_error: float | None
    coverage: float | None  # share of atoms within the 90% bound
    walkers: int
    steps: int
    stops: dict[str, int]
    conditions: dict[str, Any]

    @classmethod
    def of(cls, plan: Plan, labels: Sequence[Label], failed: int, calls: int) -> "Round":
        walked = [label for label in labels if label.query.purpose != "varied"]
        misses = [label.miss for label in walked if label.miss and label.miss.free_atoms]
        rmse = worst = coverage = None
        if misses:
            table = [(miss.force_rmse, miss.covered, miss.free_atoms) for miss in misses]
            errors, shares, atoms = np.array(table, float).T
            rmse = math.sqrt(np.average(errors**2, weights=atoms))
            worst = max(miss.error for miss in misses)
            if np.isfinite(shares).all():
                coverage = float(np.average(shares, weights=atoms))
        walks = plan.walkers, plan.steps, plan.stops, plan.conditions
        return cls(plan.number, len(labels), failed, calls, rmse, worst, coverage, *walks)

    def passes(self, tolerance: float, conditions: Mapping[str, Any]) -> bool:
        is_whole = self.walkers > 0 and not self.stops and not self.failed
        is_close = self.worst_error is not None and self.worst_error <= tolerance
        return is_whole and is_close and self.conditions == conditions


@dataclass(frozen=True)
class CampaignSummary:
    status: Status
    reason: str
    converged: bool  # whether the tolerance is met
    tolerance: float
    reference_calls: int
    seconds: dict[str, float]  # total, walking, reference and training, over all invocations
    rounds: list[Round]
    calls: dict[str, int] = field(default_factory=dict)  # `reference_calls`, by purpose
    teacher_calls: int = 0


@dataclass
class Record:
    rounds: list[Round] = field(default_factory=list)
    plan: Plan | None = None
    ends: dict[str, Atoms] = field(default_factory=dict)  # of each walker's last whole walk
    failures: list[Atoms] = field(default_factory=list)  # with `round` and `cause` in their info
    consolidated: int = 0  # the store's rows at the last long training

    @property
    def next_number(self) -> int:
        """Round 0 has no walkers, and only a campaign that lacks a model needs it."""
        return self.rounds[-1].number + 1 if self.rounds else 1

    @property
    def stage(self) -> tuple[int, bool]:
        return len(self.rounds), self.plan is not None

    def meets(self, tolerance: float, conditions: Mapping[str, Any]) -> bool:
        clean = list(takewhile(lambda r: r.passes(tolerance, conditions), reversed(self.rounds)))
        return len(clean) >= _CLEAN_ROUNDS and sum(r.labels for r in clean) >= _CLEAN_LABELS

    def write(self, path: Path) -> None:
        write_text(path, jsonio.encode(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> "Record":
        if not path.exists():
            return cls()
        try:
            values = jsonio.decode(path.read_text(encoding="utf-8"), always_array=False)
            rounds, plan = [Round(**each) for each in values["rounds"]], values["plan"]
            others = values["ends"], values["failures"], values.get("consolidated", 0)
            return cls(rounds, plan and Plan(**plan), *others)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
