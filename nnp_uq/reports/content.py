"""What a report shows, whatever it is a report of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nnp_uq.reports.charts import Chart
from nnp_uq.reports.shots import Shot
from nnp_uq.runs.resuming import Advice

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
    command: str  # empty if there is none to give

    @classmethod
    def of(cls, advice: Advice) -> "NextStep":
        return cls(advice.why + (":" if advice.command else "."), advice.command)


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
    handoffs: Table | None = None  # that led up to an early end
    reason: str = ""  # why it ended, as far as the headline does not say
    bound: str = ""  # shown to those who ask
    is_finished: bool = True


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
    opening: Opening | None  # None without a frame
    charts: list[Chart]  # the timeline first
    dropped: list[str]


def two_digits(value: float) -> str:
    return np.format_float_positional(round(value, 4), 2, fractional=False, trim="-")
