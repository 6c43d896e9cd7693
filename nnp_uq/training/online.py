"""Fine-tuning a model on new labels as they come, with replay so that it does not forget."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.level import Level
from nnp_uq.model.architecture import PRESETS, Preset
from nnp_uq.model.model import Model
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.training.batches import Example, shuffled, take, to_example
from nnp_uq.training.fit import REPLAY_ATOMS
from nnp_uq.training.preparation import with_fitted_offsets
from nnp_uq.training.scoring import calibrated, for_elements, with_evidence
from nnp_uq.training.settings import OptimiserSettings
from nnp_uq.training.split import choose_replay
from nnp_uq.training.trainer import Trainer, new_potential, set_binding, training_runner
from nnp_uq.uncertainty.calibration import Score

# Older trials describe a model that no longer exists.
_TRIALS_KEPT = 20
_WARM_UP_STEPS = 10
# A frame counts as learned when its force error is within this factor of the replay set's.
_LEARNED = 3.0
_MAX_ROUNDS = 3
# Several labels at once get more steps than one, up to this many times.
_MAX_EFFORT = 10


class LearningSettings(OptimiserSettings):
    steps: int = Field(150, ge=1)  # per update
    rate: float = Field(5e-3, gt=0)
    replay_frames: int = Field(512, ge=2)
    preset: Preset = "default"  # of a model started from nothing


def untrained_model(
    frames: Sequence[Frame], settings: LearningSettings, level: Level, seed: int
) -> Model:
    elements = elements_of(frames)
    potential = for_elements(new_potential(PRESETS[settings.preset], frames, seed), elements)
    return with_fitted_offsets(Model([potential], elements, Offsets(), level=level), frames, False)


class Learner:
    """Keeps its optimisers between updates: their memory of the curvature saves many steps."""

    def __init__(
        self, evaluator: Evaluator, settings: LearningSettings, backend: BackendName, seed: int
    ) -> None:
        model = evaluator.model
        self.evaluator, self.settings, self.seed = evaluator, settings, seed
        runner = training_runner(model.shape, backend, evaluator.device)
        self.trainers = [
            Trainer(for_elements(member, model.elements), settings, runner, evaluator.device)
            for member in model.members
        ]

    def update(self, new: Sequence[Frame], trials: Sequence[Score]) -> Model:
        """Learn `new`, on which the model scored `trials`. The evaluator takes the result."""
        evaluator, before = self.evaluator, self.evaluator.model
        try:
            model = self._learned(before, new)
            frames = [*model.replay, *new]
            evaluator.use(with_evidence(evaluator, frames, head_steps=0))
            kept = [*before.trials, *trials][-_TRIALS_KEPT:]
            model = calibrated(evaluator, before.held_out, kept)
            history = before.history.model_copy(update={"updates": before.history.updates + 1})
            model = replace(model, replay=self._replay(frames), trials=kept, history=history)
        except BaseException:
            evaluator.use(before)  # Half an update would be new weights with old evidence.
            raise
        evaluator.use(model)
        return model

    def _learned(self, model: Model, new: Sequence[Frame]) -> Model:
        if any(f.energy is not None and model.offsets.doubt(f.atoms.numbers) for f in new):
            members = [for_elements(member, model.elements) for member in model.members]
            model = with_fitted_offsets(
                replace(model, members=members), [*model.replay, *new], True
            )
        fresh, old = (
            [to_example(frame, model.shape.cutoff, model.offsets.energies) for frame in frames]
            for frames in (new, model.replay)
        )
        steps = self.settings.steps * min(len(new), _MAX_EFFORT)
        random = np.random.default_rng([self.seed, model.history.updates])
        for _ in range(_MAX_ROUNDS):
            for trainer in self.trainers:
                set_binding(trainer.potential, model.offsets)
                self._train(trainer, fresh, old, steps, random)
            members = [
                self._merged(t, m) for t, m in zip(self.trainers, model.members, strict=True)
            ]
            self.evaluator.use(model := replace(model, members=members))
            if not old or self._error(new) < _LEARNED * self._error(model.replay[-20:]):
                break
        return model

    @staticmethod
    def _merged(trainer: Trainer, member: Potential) -> Potential:
        """The trained weights, with the member's own estimator."""
        merged = copy.deepcopy(member)
        merged.load_state_dict(trainer.gradient.weights | trainer.gradient.constants, strict=False)
        return merged

    def _train(
        self,
        trainer: Trainer,
        fresh: list[Example],
        old: list[Example],
        steps: int,
        random: np.random.Generator,
    ) -> None:
        newest, everything = shuffled(fresh, random), shuffled(old + fresh, random)
        atoms = self.settings.batch_atoms
        for step in range(steps):
            # A new frame in every second batch: often enough to learn it, not to be ruled by it.
            batch = [] if step % 2 else [next(newest)]
            batch += take(everything, atoms - sum(example.size for example in batch))
            rate = self.settings.rate * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
            trainer.step(batch, rate)

    def _error(self, frames: Sequence[Frame]) -> float:
        pairs = zip(frames, self.evaluator.predict_frames(frames), strict=True)
        errors = [np.abs(p.forces - f.forces).mean() for f, p in pairs if f.forces is not None]
        return float(np.mean(errors)) if errors else 0.0

    def _replay(self, frames: list[Frame]) -> list[Frame]:
        limit = self.settings.replay_frames
        if len(frames) <= limit and sum(map(len, frames)) <= REPLAY_ATOMS:
            return frames
        epistemic = [prediction.epistemic for prediction in self.evaluator.predict_frames(frames)]
        return [*choose_replay(frames[:-1], epistemic[:-1], limit - 1, REPLAY_ATOMS), frames[-1]]
