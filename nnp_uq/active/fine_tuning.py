"""The other way to use a teacher: its base, trained on at a low rate on the reference's labels.

A correction does better where the two methods are akin, and worse where they are not.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from nnp_uq.active.settings import LearningSettings
from nnp_uq.active.update import Updater
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.records import Label
from nnp_uq.model.model import History, Model
from nnp_uq.model.offsets import Offsets
from nnp_uq.training.long_range import with_coulomb
from nnp_uq.training.preparation import with_fitted_offsets
from nnp_uq.training.scoring import for_elements
from nnp_uq.uncertainty.calibration import MIN_FRAMES

# The two ways are compared at these numbers of labels.
_CONTESTS = (10, 20, 40, 80)
_CLEARLY = 0.8  # of the correction's squared error, since there is no way back


def is_contest_due(before: Model | None, after: Model) -> bool:
    earlier = len(before.replay) if before else 0
    return after.base is not None and any(earlier < n <= len(after.replay) for n in _CONTESTS)


def better_fine_tuned(
    taught: Model,
    labels: Sequence[Label],
    settings: LearningSettings,
    seed: int,
    hardware: tuple[BackendName, str],
) -> Model | None:
    """If that misses the latest labels by less than the correction did, before learning each."""
    batches = [list(each) for _, each in groupby(labels, _occasion)]
    tests: list[list[Label]] = []
    while len(batches) > 1 and sum(map(len, tests)) < MIN_FRAMES:
        tests.insert(0, batches.pop())
    first = [each.frame for each in chain(*batches)]
    model = _base_for(taught, first, hardware)
    updater = Updater(Evaluator(model, *hardware), settings, hardware[0], seed)
    model = updater.update(model, first, [])
    for batch in tests:
        fair = {each.frame: each.query.region for each in batch if not each.query.is_shaken}
        model = updater.update(model, [each.frame for each in batch], updater.scores(model, fair))
    theirs = {trial.frame: trial.errors @ trial.errors for trial in taught.trials}
    ratios = [t.errors @ t.errors / theirs[t.frame] for t in model.trials if t.frame in theirs]
    if not (ratios and model.calibration.is_established):
        return None
    if np.exp(np.log(ratios).mean()) > _CLEARLY:
        return None
    history = taught.history.model_copy(update={"is_fine_tuned": True})
    return replace(model, history=history, states=taught.states)


def _occasion(label: Label) -> object:
    """Labels that share it were learned together."""
    query = label.query
    is_batch = query.round is not None or (query.region is not None and query.step is not None)
    return (query.round, query.step) if is_batch else label.row


def _base_for(taught: Model, frames: Sequence[Frame], hardware: tuple[BackendName, str]) -> Model:
    base, elements = taught.base, elements_of(frames)
    assert base is not None
    model = Model(
        [for_elements(member, elements) for member in base.members],
        elements,
        Offsets(),
        level=taught.level,
        history=History(is_fine_tuned=True),
        wall=base.wall,
        long_range=taught.long_range,
    )
    return with_fitted_offsets(with_coulomb(model, frames, base), frames, True, *hardware)
