"""Which steps of a run sample one equilibrium, with one potential."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nnp_uq.analysis.series import BLOCKS, drifts, equilibrated_from
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from nnp_uq.runs.folder import RunFolder
from nnp_uq.workflows.analysis.conditions import Conditions
from nnp_uq.workflows.analysis.remedies import Remedies

_LEAST_FRAMES = 3 * BLOCKS
_STILL_LEARNING = 0.2  # of the model's labels, if hand-offs added more than that within the stretch
_WATCHED = ("potential_energy", "volume", "temperature")


class Stretch(NamedTuple):
    steps: range  # of its frames
    why: str  # the steps before it were left out
    labelled: list[int]  # the steps at which the reference was asked
    is_references: bool  # The reference took all of its steps.


def stretch_of(
    folder: RunFolder,
    run: Mapping[str, Any],
    conditions: Conditions,
    skip: int | None,
    remedies: Remedies,
) -> Stretch:
    steady, name = conditions.steps, folder.path
    if not steady or (skip is not None and skip < steady.start and conditions.ramp):
        remedy = f"Skip {steady.start} steps" if steady else remedies.longer(2, "Go on at its end")
        raise InputError(f"{name} has no average, since {conditions.ramp}. {remedy}")
    table = _Table(folder, steady[-1])
    interval = folder.interval(folder.read_tally().last_step)

    def frames_from(step: int) -> range:
        steps = range(-(-step // interval) * interval, steady.stop, interval)
        if len(steps) < _LEAST_FRAMES:
            factor = (step + 10 * _LEAST_FRAMES * interval) / steady.stop
            raise InputError(
                f"{name} has {len(steps)} frames from step {step} on, and an error takes "
                f"{_LEAST_FRAMES}. {remedies.longer(factor)}"
            )
        return steps

    first, why = max(skip or 0, steady.start), "as asked"
    if first > (skip or 0):
        why = conditions.ramp or "the script did other things there"
    steps = frames_from(first)
    is_references = table.last_of_model < first
    if run.get("learn", True) and not is_references:
        settled = _settled_from(folder, table.handoffs)
        if settled > (first if skip is not None else (first + steady.stop) // 2):
            raise InputError(
                f"the model of {name} was still learning until step {settled} of {steady[-1]}, so "
                "no one potential made an average. "
                f"{remedies.longer(3 * settled / steady.stop + 1, 'Skip those, or run for longer')}"
            )
        if settled > first:
            steps, why = frames_from(settled), "the model was still learning"
    if skip is None:
        start = max(equilibrated_from(each) for each in table.series(steps).values())
        if start:
            steps, why = frames_from(steps[start]), "the run was not yet in equilibrium"
    for what, series in table.series(steps).items():
        if drifts(series):
            raise InputError(
                f"{name} has no average from step {steps[0]} on, since its "
                f"{what.replace('_', ' ')} still drifts. {remedies.longer(3)}"
            )
    return Stretch(steps, why, table.labelled, is_references)


class _Table:
    def __init__(self, folder: RunFolder, last: int) -> None:
        self.handoffs, self.labelled, self.last_of_model = list[int](), list[int](), -1
        self._interval, rows = folder.interval(folder.read_tally().last_step), []
        for record in folder.records(last):
            if record.step % self._interval == 0:
                rows.append([getattr(record, name) for name in _WATCHED])
            if record.purpose or record.source == "reference":
                self.labelled.append(record.step)
            if record.purpose not in (None, "spot"):
                self.handoffs.append(record.step)
            if record.source != "reference":
                self.last_of_model = record.step
        self._columns = np.array(rows, float).T

    def series(self, steps: range) -> dict[str, np.ndarray]:
        own = self._columns[:, np.array(steps) // self._interval]
        return {k: v for k, v in zip(_WATCHED, own, strict=True) if np.isfinite(v).all()}


def _settled_from(folder: RunFolder, handoffs: list[int]) -> int:
    if not handoffs or not folder.model.exists():
        return 0
    labels = max(len(load_model(folder.model).replay), len(folder.entries()))
    early = handoffs[: max(len(handoffs) - int(_STILL_LEARNING * labels), 0)]
    return early[-1] + 1 if early else 0
