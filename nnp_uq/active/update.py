"""Fine-tuning a model on new labels as they come, with replay so that it does not forget."""

import copy
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnp_uq.active.settings import LearningSettings
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.records import Region
from nnp_uq.errors import TrainingError
from nnp_uq.model.model import Model
from nnp_uq.model.potential import Potential
from nnp_uq.model.spacing import Spacing
from nnp_uq.training.batches import Example, shuffled, take, to_examples
from nnp_uq.training.fit import REPLAY_ATOMS
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.long_range import having_learned, is_refit_due, with_coulomb
from nnp_uq.training.preparation import with_fitted_offsets
from nnp_uq.training.scoring import calibrated, for_elements, name_of, score, with_evidence
from nnp_uq.training.split import choose_replay, spread
from nnp_uq.training.trainer import Trainer
from nnp_uq.uncertainty.calibration import Score

log = logging.getLogger(__name__)

# Older trials describe a model that no longer exists.
TRIALS_KEPT = 20
_WARM_UP_STEPS = 10
# With more frames than this the rate falls: a short update cannot settle what a high one stirs up.
_FEW = 12
_TRAINING_SHARE = 0.8  # of the time, where that is limited
# A great surprise takes more rounds: until its error is within this factor of the replay set's,
# and what it stirred up has settled.
_LEARNED, _MOST_ROUNDS = 3.0, 3
_ENERGY_TRIFLE = 0.003  # eV, over the root of the atoms
# Several labels at once get more steps than one, up to this many times.
_MAX_EFFORT = 10
# A frame that overfills a batch teaches more in a step, and gets fewer, down to this share.
_LEAST_EFFORT = 0.5
# An update is judged on this many replayed frames, and as many held-out ones.
_WATCHED = 16
# The replayed frames' error may grow by this factor, plus this share of the gain on the new
# frames; but not to double, unless by a trifle in eV/Å. A few frames are fitted almost exactly.
_NOISE, _PRICE, _TRIFLE = 1.1, 0.2, 0.015
# The held-out frames' error is the true one, and may grow by this factor at most.
_FORGETTING = 1.2
# The rate's factors after an attempt that made the model worse, and after one that did not.
_ATTEMPTS, _CAUTION, _RECOVERY = 3, 0.3, 1.3
# The full rate would undo a long training. Such a model starts at this share of it, and goes
# back towards it while its held-out error is above the lowest so far.
_GENTLE = 0.1


def trusting(evaluator: Evaluator, frames: Sequence[Frame]) -> Model:
    """The evaluator's model, which counts these structures as evidence, though it has no label."""
    model = evaluator.model
    elements = sorted({*model.elements, *elements_of(frames)})
    members = [for_elements(member, elements) for member in model.members]
    evaluator.use(replace(model, members=members, elements=elements, spacing=None, wall=None))
    own = [Frame(f.atoms, forces=evaluator.predict_known(f.atoms, f.charge).forces) for f in frames]
    return replace(_with_evidence(evaluator, [*model.replay, *own]), wall=model.wall)


def _with_evidence(evaluator: Evaluator, frames: Sequence[Frame]) -> Model:
    model = with_evidence(evaluator, frames, head_steps=0)
    structures = [frame.pairs(model.shape.cutoff) for frame in frames]
    return replace(model, spacing=Spacing.fit(structures, model.elements, model.shape.cutoff))


class Errors(NamedTuple):
    """Mean over frames of the RMS force error, in eV/Å."""

    old: float
    held_out: float
    new: float

    def is_worse_than(self, before: "Errors") -> bool:
        """A little may be lost on what was known, in return for a larger gain on what is new."""
        price = min(_PRICE * (before.new - self.new), max(before.old, _TRIFLE))
        return not (
            self.old <= _NOISE * before.old + price
            and self.held_out <= _FORGETTING * before.held_out
        )


class Updater:
    """It takes a model and gives a better one. The evaluator is its own, for the models between.

    It keeps its optimisers between updates: their memory of the curvature saves many steps.
    """

    def __init__(
        self, evaluator: Evaluator, settings: LearningSettings, backend: BackendName, seed: int
    ) -> None:
        self._most_rate = settings.rate
        if evaluator.model.history.is_fine_tuned:
            self._most_rate *= _GENTLE
            settings = settings.model_copy(update={"weight_decay": 0.0})
        self.evaluator, self.settings, self.seed = evaluator, settings, seed
        self._source = GradientSource(evaluator.model.shape, backend, evaluator.device)
        self._backend: BackendName = backend
        self._trainers: list[Trainer] = []
        self._rate = _GENTLE * settings.rate if evaluator.model.held_out else self._most_rate
        self._least_held_out = self._deadline = math.inf

    def scores(self, model: Model, tests: Mapping[Frame, Region | None]) -> list[Score]:
        """Of the networks, on frames that they have not learned yet."""
        self.evaluator.use(replace(model, wall=None))
        known = [frame for frame in tests if model.knows(frame.atoms.numbers)]
        pairs = zip(known, self.evaluator.predict_frames(known), strict=True)
        return [score(model, frame, said, tests[frame]) for frame, said in pairs]

    def update(
        self,
        before: Model,
        new: Sequence[Frame],
        trials: Sequence[Score],
        seconds: float = math.inf,
    ) -> Model:
        """Learn `new`, on which the model scored `trials`, within that time."""
        evaluator, self._deadline = self.evaluator, time.monotonic() + seconds
        evaluator.use(replace(before, wall=None))
        start, frames = self._with_elements_of(new), [*before.replay, *new]
        is_adopted = self._improve(start, new)
        # Frames that were not learned are no evidence. Later updates replay them.
        learned = having_learned(_with_evidence(evaluator, frames), new) if is_adopted else start
        evaluator.use(learned)
        kept = [*before.trials, *trials][-TRIALS_KEPT:]
        model = calibrated(evaluator, before.held_out, kept)
        counts = {
            "updates": before.history.updates + 1,
            "rejected_updates": before.history.rejected_updates + (not is_adopted),
        }
        history = before.history.model_copy(update=counts)
        model = replace(model, replay=self._replay(frames), trials=kept, history=history)
        return (
            model.with_wall(frames, before.wall) if is_adopted else replace(model, wall=before.wall)
        )

    def relearned(self, model: Model, wrong: Sequence[Frame]) -> Model:
        """Without these frames, and with the others learned anew."""
        model = replace(model, held_out=[f for f in model.held_out if f not in wrong])
        kept, names = [f for f in model.replay if f not in wrong], set(map(name_of, wrong))
        trials = [trial for trial in model.trials if trial.frame not in names]
        self.evaluator.use(model)
        model = _with_evidence(self.evaluator, kept)  # The offsets too have followed them.
        self._trainers = []
        return self.update(replace(model, replay=[], trials=trials, wall=None), kept, [])

    def adopt(self, model: Model) -> None:
        """Go on from what another has made of the model, with the optimisers' memory."""
        for trainer, member in zip(self._trainers, model.members, strict=False):
            trainer.potential.network.load_state_dict(member.network.state_dict())

    def _with_elements_of(self, new: Sequence[Frame]) -> Model:
        model = self.evaluator.model
        elements = sorted({*model.elements, *elements_of(new)})
        if elements != model.elements:
            members = [for_elements(member, elements) for member in model.members]
            self.evaluator.use(replace(model, members=members, elements=elements))
            self.evaluator.use(_with_evidence(self.evaluator, model.replay))
        return self.evaluator.model

    def _improve(self, start: Model, new: Sequence[Frame]) -> bool:
        """Leave a model that is no worse in the evaluator, trying ever lower rates."""
        before, known = self._errors(start, new), start.replay or start.held_out
        if is_refit := is_refit_due(start, new):
            start = with_coulomb(start, [*start.replay, *new])
        totals = [frame for frame in new if frame.energy is not None]
        if is_refit or any(start.offsets.uncertainty(f.atoms.numbers, f.charge) for f in totals):
            members = [for_elements(member, start.elements) for member in start.members]
            frames, hardware = [*start.replay, *new], (self._backend, str(self.evaluator.device))
            start = with_fitted_offsets(replace(start, members=members), frames, True, *hardware)
        # New charges unsettle the network. A lower rate would only mend less of that.
        self.evaluator.use(start)
        unmended = self._errors(start, new) if is_refit else before
        random = np.random.default_rng([self.seed, start.history.updates])
        for _ in range(_ATTEMPTS):
            try:
                after = self._learn(start, new, before, random, is_refit)
            except TrainingError:
                if not known:
                    raise
            else:
                if not (known and after.is_worse_than(before) and after.is_worse_than(unmended)):
                    self._adjust_rate(before, after)
                    return True
            self._trainers = []
            self._rate = max(self._rate * _CAUTION, self.settings.rate * _CAUTION**_ATTEMPTS)
        log.warning("An update made the model worse: keeping the earlier weights")
        return False

    def _adjust_rate(self, before: Errors, after: Errors) -> None:
        self._least_held_out = min(self._least_held_out, before.held_out)
        full = self.settings.rate
        if after.held_out <= self._least_held_out:
            self._rate = min(self._rate * _RECOVERY, self._most_rate)
        else:
            self._rate = min(max(self._rate / _RECOVERY, _GENTLE * full), self._rate * _RECOVERY)

    def _learn(
        self,
        model: Model,
        new: Sequence[Frame],
        before: Errors,
        random: np.random.Generator,
        is_refit: bool,
    ) -> Errors:
        self.evaluator.use(model)
        self._trainers = self._ready(model)
        fresh, old = self._examples(model, new), self._examples(model, model.replay)
        for _ in range(_MOST_ROUNDS):
            errors = self._round(model, new, fresh, old, random)
            is_learned = errors.new < _LEARNED * max(errors.old, errors.held_out)
            if not old or (is_learned and not errors.is_worse_than(before)):
                break
        if is_refit and old and not errors.is_worse_than(before) and self._lacks_energy(model, new):
            fresh, old = ([each.for_energy() for each in part] for part in (fresh, old))
            learned = self.evaluator.model
            if not (after := self._round(model, new, fresh, old, random)).is_worse_than(before):
                return after
            self.evaluator.use(learned)
            self.adopt(learned)
        return errors

    def _round(
        self,
        model: Model,
        new: Sequence[Frame],
        fresh: list[Example],
        old: list[Example],
        random: np.random.Generator,
    ) -> Errors:
        for trainer in self._trainers:
            self._train(trainer, fresh, old, self._steps([*map(len, new)]), random)
        pairs = zip(self._trainers, model.members, strict=True)
        self.evaluator.use(replace(model, members=[_merged(*pair) for pair in pairs]))
        return self._errors(model, new)

    def _lacks_energy(self, model: Model, new: Sequence[Frame]) -> bool:
        """Forces cannot tell the energy across a gap in the labels, as to a distant fragment."""
        old, own = (
            [
                f.energy / len(f) ** 0.5
                for f in self.evaluator.residuals(part)
                if f.energy is not None
            ]
            for part in (spread(model.replay, _WATCHED), new)
        )
        if not (old and own):
            return False
        usual = np.median(np.abs(old - (centre := np.median(old))))
        return bool(np.abs(own - centre).max() > _LEARNED * usual + _ENERGY_TRIFLE)

    def _ready(self, model: Model) -> list[Trainer]:
        trainers = self._trainers or [
            Trainer(for_elements(member, model.elements), self.settings, self._source)
            for member in model.members
        ]
        for trainer in trainers:
            trainer.set_binding(model.offsets)
        return trainers

    def _examples(self, model: Model, frames: Sequence[Frame]) -> list[Example]:
        targets = self.evaluator.targets(frames)
        return to_examples(targets, model.shape.cutoff, model.offsets)

    def _steps(self, sizes: Sequence[int]) -> int:
        share = np.clip(self.settings.batch_atoms / np.mean(sizes), _LEAST_EFFORT, 1)
        return math.ceil(self.settings.steps * share) * min(len(sizes), _MAX_EFFORT)

    def _train(
        self,
        trainer: Trainer,
        fresh: list[Example],
        old: list[Example],
        steps: int,
        random: np.random.Generator,
    ) -> None:
        newest, everything = shuffled(fresh, random), shuffled(old + fresh, random)
        rate = min(self._rate, self.settings.rate * (_FEW / max(len(old), _FEW)) ** (1 / 3))
        started = time.monotonic()
        # A share is left for the evidence, and the rate falls to zero by the end of the rest.
        allowed = _TRAINING_SHARE * (self._deadline - started) / len(self._trainers)
        for step in range(steps):
            if (done := max(step / steps, (time.monotonic() - started) / max(allowed, 1e-9))) >= 1:
                break
            # A new frame in every second batch: often enough to learn it, not to be ruled by it.
            batch = [next(newest)] if step % 2 == 0 else []
            if (room := self.settings.batch_atoms - sum(example.size for example in batch)) > 0:
                batch += take(everything, room)
            trainer.step(batch, rate * min((step + 1) / _WARM_UP_STEPS, 1 - done))

    def _errors(self, model: Model, new: Sequence[Frame]) -> Errors:
        watched = (spread(model.replay, _WATCHED), spread(model.held_out, _WATCHED), new)
        return Errors(*map(self._error, watched))

    def _error(self, frames: Sequence[Frame]) -> float:
        pairs = zip(frames, self.evaluator.predict_frames(frames), strict=True)
        squares = [np.mean((p.forces - f.forces) ** 2) for f, p in pairs if f.forces is not None]
        return float(np.mean(np.sqrt(squares))) if squares else 0.0

    def _replay(self, frames: list[Frame]) -> list[Frame]:
        limit = self.settings.replay_frames
        if len(frames) <= limit and sum(map(len, frames)) <= REPLAY_ATOMS:
            return frames
        epistemic = [prediction.epistemic for prediction in self.evaluator.predict_frames(frames)]
        return [*choose_replay(frames[:-1], epistemic[:-1], limit - 1, REPLAY_ATOMS), frames[-1]]


def _merged(trainer: Trainer, member: Potential) -> Potential:
    """The trained weights, with the member's own evidence."""
    (merged := copy.deepcopy(member)).load_state_dict(trainer.parts, strict=False)
    return merged
