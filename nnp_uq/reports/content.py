"""What a report shows, whatever it is a report of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nnp_uq.reports.charts import Chart
from nnp_uq.reports.shots import Shot

Tone = Literal["good", "bad", "open"]


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    meaning: str


@dataclass(frozen=True)
class Calls:
    count: int
    name: str
    meaning: str
    is_total: bool = False


@dataclass(frozen=True)
class NextStep:
    why: str
    command: str


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    shot: str  # the name of the frame that a click shows, if any


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Row]
    title: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Result:
    tone: Tone
    headline: str
    figures: Sequence[Figure]
    details: Sequence[str]
    calls: Sequence[Calls] = ()
    next_step: NextStep | None = None
    terms: str = ""  # what the words above mean
    table: Table | None = None


class Opening(NamedTuple):
    """The frame that the page names, and opens on."""

    shot: Shot
    reason: str  # as in "The most uncertain frame"
    quantity: Literal["epistemic", "error"] = "epistemic"


@dataclass(frozen=True)
class Content:
    title: str
    result: Result
    shots: list[Shot]
    opening: Opening
    charts: list[Chart]  # the timeline first
    dropped: list[str]


def two_digits(value: float) -> str:
    return np.format_float_positional(round(value, 4), 2, fractional=False, trim="-")


def state_of(status: str, reason: str) -> str:
    if status == "running":
        return "The run is still going, or was killed."
    verb = "has" if status == "failed" else "is"
    return f"The run {verb} {status}" + (f": {reason}." if reason else ".")
