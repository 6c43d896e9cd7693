"""A run's table of steps, boiled down in one pass, however long it is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nnp_uq.runs.steps import StepRecord


class Step(NamedTuple):
    uncertainty: float  # first, so that the largest step is the most uncertain
    number: int
    threshold: float
    is_accepted: bool


@dataclass(frozen=True)
class StepTable:
    peaks: list[Step]  # of each stretch
    saved: list[Step]  # those in the trajectory
    answered: set[int]  # by the reference, whole or through regions


def boil_down(records: Iterable[StepRecord], last: int, interval: int, points: int) -> StepTable:
    peaks: dict[int, Step] = {}
    saved, answered = [], set()
    for record in records:
        threshold = math.nan if record.threshold is None else record.threshold
        step = Step(record.max_epistemic, record.step, threshold, record.source != "reference")
        stretch = step.number * points // (last + 1)
        peaks[stretch] = max(peaks.get(stretch, step), step)
        if step.number % interval == 0:
            saved.append(step)
        if not step.is_accepted or record.purpose:
            answered.add(step.number)
    return StepTable(list(peaks.values()), saved, answered)
