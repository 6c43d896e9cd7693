"""A run's table of steps, boiled down in one pass, however long it is."""

import csv
import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple


class Step(NamedTuple):
    uncertainty: float  # first, so that the largest step is the most uncertain
    number: int
    threshold: float
    purpose: str
    error: str  # as it was written


@dataclass(frozen=True)
class StepTable:
    peaks: list[Step]  # of each stretch
    saved_peaks: list[Step]  # of each stretch, among those in the trajectory
    labelled: list[Step]
    mean_by_calls: dict[int, float]  # the uncertainty after so many reference calls


def read_steps(path: Path, last: int, interval: int, points: int, frames: int) -> StepTable:
    peaks: dict[int, Step] = {}
    saved: dict[int, Step] = {}
    labelled, sums = [], defaultdict[int, list[float]](lambda: [0.0, 0])
    with path.open(encoding="utf-8") as file:
        for number, row in enumerate(islice(csv.DictReader(file), last + 1)):
            doubt, threshold = float(row["max_epistemic"]), float(row["threshold"] or "nan")
            step = Step(doubt, number, threshold, row["purpose"], row["force_error"])
            stretch = number * points // (last + 1)
            peaks[stretch] = max(peaks.get(stretch, step), step)
            if number % interval == 0:
                stretch = number // interval * frames // (last // interval + 1)
                saved[stretch] = max(saved.get(stretch, step), step)
            if row["source"] == "reference":
                labelled.append(step)
            if math.isfinite(doubt):
                own = sums[int(row["reference_calls"])]
                own[0], own[1] = own[0] + doubt, own[1] + 1
    means = {calls: total / count for calls, (total, count) in sums.items()}
    return StepTable(list(peaks.values()), list(saved.values()), labelled, means)
