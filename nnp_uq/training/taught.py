"""From a base that has learned a teacher to a job on the data: a correction, or the base itself."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.hardware import choose_device
from nnp_uq.model.model import Model
from nnp_uq.training.checkpoint import Position
from nnp_uq.training.descent import Descent
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.preparation import Job, as_correction, as_fine_tuning
from nnp_uq.training.scoring import HEAD_STEPS, score, with_evidence
from nnp_uq.training.settings import TrainSettings
from nnp_uq.uncertainty.calibration import Score

log = logging.getLogger(__name__)

# With fewer labels, all of them are trained on, and cross-validation calibrates.
_FEW_LABELS, _FOLDS, _STEPS_PER_LABEL = 100, 5, 200
# Of the rate. More, or any decay of the weights, and the network forgets where it has no data.
_FINE_RATE = 0.1


class Way(NamedTuple):
    name: str
    job_from: Callable[[Job, Model, TrainSettings], Job]
    settings: TrainSettings


def taught_job(job: Job, base: Model, settings: TrainSettings) -> tuple[Job, TrainSettings]:
    """And the settings for it. Those that are given have the time that is left."""
    base.check_elements(np.array(job.model.elements))
    frames, name = [*job.training, *job.held_out], settings.teaching or "correction"
    if len(frames) >= _FEW_LABELS:
        way = _way("fine-tuning" if name == "auto" else name, settings)
        return way.job_from(job, base, way.settings), way.settings
    names = ["correction", "fine-tuning"] if name == "auto" else [name]
    most = _STEPS_PER_LABEL * len(frames)
    share = settings.minutes and settings.minutes / (len(names) * _FOLDS + 1)
    budget = {"minutes": share, "steps": min(settings.steps or most, most)}
    job, ways = (
        Job(job.model, frames, []),
        [_way(n, settings.model_copy(update=budget)) for n in names],
    )
    trials, way = min(((_validated(job, base, each), each) for each in ways), key=_squared_error)
    if len(ways) > 1:
        log.info("Cross-validation chose %s", way.name)
    return way.job_from(replace(job, trials=trials), base, way.settings), way.settings


def _way(name: str, settings: TrainSettings) -> Way:
    if name == "correction":
        return Way(name, as_correction, settings)
    gentle = {"rate": _FINE_RATE * settings.rate, "weight_decay": 0.0}
    return Way(name, as_fine_tuning, settings.model_copy(update=gentle))


def _validated(job: Job, base: Model, way: Way) -> list[Score]:
    """Each frame's score, from a model that was trained without it."""
    frames, settings, trials = job.training, way.settings, []
    for fold in range(_FOLDS if len(frames) >= _FOLDS else 0):
        unseen = [frame for frame in frames[fold::_FOLDS] if frame.forces is not None]
        rest = replace(job, training=[frame for frame in frames if frame not in unseen])
        part = way.job_from(rest, base, settings)
        source = GradientSource(part.model.shape, settings.backend, choose_device(settings.device))
        members = Descent(part, settings, source, None, Position(), time.monotonic(), None).run()
        evaluator = Evaluator(replace(part.model, members=members), *settings.one_pass)
        evaluator.use(model := with_evidence(evaluator, part.training, HEAD_STEPS))
        pairs = zip(unseen, evaluator.predict_frames(unseen), strict=True)
        trials += [score(model, *pair) for pair in pairs]
    return trials


def _squared_error(validated: tuple[list[Score], Way]) -> float:
    return sum(float(trial.errors @ trial.errors) for trial in validated[0])
