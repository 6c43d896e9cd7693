"""A long training on the labels that a model has learned by short updates."""

import time
from collections.abc import Callable, Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnp_uq.active.settings import LearningSettings
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.rows import fingerprint
from nnp_uq.model.architecture import Architecture, finer
from nnp_uq.model.model import History, Model
from nnp_uq.model.offsets import Offsets
from nnp_uq.training.checkpoint import Position
from nnp_uq.training.descent import Descent
from nnp_uq.training.fit import finish
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.long_range import with_coulomb
from nnp_uq.training.preparation import Job, as_correction, with_fitted_offsets
from nnp_uq.training.scoring import for_elements
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.split import MAX_HELD_OUT, hold_out, spread
from nnp_uq.training.trainer import new_potential

_UPDATES = 50  # that it has the steps of, from new weights
_LATER_STEPS, _LATER_RATE = 0.5, 0.3  # shares of those, and of the rate, for weights that are good
_EMPHASIS = 3
# A crystal's numbers are differences of energies and stresses, mostly of small cells. These weights
# cost the forces a third of their accuracy, so they are for a model that has missed those numbers.
_FINE_WEIGHTS, _FINE_ATOMS = {"energy_weight": 2.0, "stress_weight": 1.0}, 64


class Emphasis(NamedTuple):
    geometries: Container[str] = ()
    is_fine: bool = False  # They are to be fitted closely, at some cost to all else.

    def repeats(self, frame: Frame) -> int:
        return max(_EMPHASIS, self.is_fine * _FINE_ATOMS // len(frame))


def consolidated(
    model: Model,
    emphasis: Emphasis,
    learning: LearningSettings,
    seed: int,
    hardware: tuple[BackendName, str],
    check_time: Callable[[], None],
) -> Model:
    """The first starts from new weights, so that the frames which it holds out are new to it."""
    settings = TrainSettings(
        steps=_UPDATES * learning.steps, seed=seed, backend=hardware[0], device=hardware[1]
    ).model_copy(update=_FINE_WEIGHTS if emphasis.is_fine else {})
    special = [frame for frame in model.replay if fingerprint(frame.atoms) in emphasis.geometries]
    held_out = model.held_out or hold_out([f for f in model.replay if f not in special], 0.05)[1]
    training = [frame for frame in model.replay if frame not in held_out]
    history = model.history.model_copy(update={"updates": 0, "rejected_updates": 0})
    start = replace(model, wall=None, spacing=None, history=history)
    shape = finer(model.shape) if emphasis.is_fine and model.base is None else model.shape
    if (model.held_out and shape == model.shape) or model.history.is_fine_tuned or not held_out:
        later = {
            "steps": _LATER_STEPS * _UPDATES * learning.steps,
            "rate": _LATER_RATE * settings.rate,
        }
        settings = settings.model_copy(update=later)
        start = replace(start, members=[for_elements(e, model.elements) for e in model.members])
        start = with_fitted_offsets(start, training, True, *settings.one_pass)
        job = Job(start, training, held_out, () if model.held_out else model.trials, model.wall)
    else:
        job = Job(start, training, held_out, (), model.wall)
        job = _from_new_weights(job, shape, model.base, settings)
    most = max(map(emphasis.repeats, special), default=0)
    repeated = [f for turn in range(1, most) for f in special if turn < emphasis.repeats(f)]
    return _trained(job, repeated, settings, learning, check_time)


def resampled(
    model: Model,
    base: Model | None,
    learning: LearningSettings,
    seed: int,
    hardware: tuple[BackendName, str],
) -> Model:
    """From new weights, on as many of the model's labels as it has, drawn with replacement."""
    frames, random = model.replay, np.random.default_rng(seed)
    drawn = [frames[index] for index in random.integers(len(frames), size=len(frames))]
    known = set(elements_of(drawn))
    drawn += [frame for frame in frames if not known.issuperset(frame.atoms.numbers)]
    unseen = spread([frame for frame in frames if frame not in drawn], MAX_HELD_OUT)
    steps = min(_UPDATES, len(frames)) * learning.steps
    settings = TrainSettings(steps=steps, seed=seed, backend=hardware[0], device=hardware[1])
    start = replace(model, members=model.members[:1], wall=None, spacing=None, history=History())
    job = _from_new_weights(Job(start, drawn, unseen, (), model.wall), model.shape, base, settings)
    return _trained(job, [], settings, learning, lambda: None)


def _from_new_weights(
    job: Job, shape: Architecture, base: Model | None, settings: TrainSettings
) -> Job:
    """A correction has its base's shape."""
    if base is not None:
        return as_correction(job, base, settings)
    model, frames = job.model, job.training
    fresh = for_elements(new_potential(shape, frames, settings.seed), model.elements)
    model = with_coulomb(replace(model, members=[fresh], offsets=Offsets()), frames)
    return replace(job, model=with_fitted_offsets(model, frames, False, *settings.one_pass))


def _trained(
    job: Job,
    repeated: list[Frame],
    settings: TrainSettings,
    learning: LearningSettings,
    check_time: Callable[[], None],
) -> Model:
    weighted = replace(job, training=job.training + repeated)
    source = GradientSource(job.model.shape, settings.backend, choose_device(settings.device))
    members = Descent(
        weighted, settings, source, None, Position(), time.monotonic(), lambda _: check_time()
    ).run()
    job = replace(job, model=replace(job.model, members=members))
    return finish(job, learning.replay_frames, *settings.one_pass)[0]
