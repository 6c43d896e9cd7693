"""Taking a job's steps, within its budget."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnp_uq.backends.evaluator import Evaluator, in_batches
from nnp_uq.model.potential import Potential
from nnp_uq.training.batches import shuffled, take, to_examples
from nnp_uq.training.checkpoint import Checkpoint, Position
from nnp_uq.training.cycles import Cycles
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.preparation import Job
from nnp_uq.training.sampling import SAMPLERS, Drawing
from nnp_uq.training.scoring import for_elements
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.split import spread
from nnp_uq.training.trainer import Trainer

EVIDENCE_ATOMS = 100_000
_WARM_UP_STEPS = 50
_CHECKPOINT_SECONDS = 15.0
# Of the rate, for weights that are already good.
_INHERITED_RATE = 0.3


class Progress(NamedTuple):
    done: float  # from 0 to 1
    step: int
    loss: float


@dataclass
class Descent:
    job: Job
    settings: TrainSettings
    source: GradientSource
    checkpoint: Checkpoint | None
    position: Position
    origin: float
    progress: Callable[[Progress], None] | None

    def run(self) -> list[Potential]:
        """The trained members, or those drawn from the one that was trained."""
        model, position, seconds = self.job.model, self.position, self.settings.seconds
        evaluator = Evaluator(model, *self.settings.one_pass)
        self.examples, self.held_out = (
            to_examples(evaluator.targets(frames), model.shape.cutoff, model.offsets)
            for frames in (self.job.training, self.job.held_out)
        )
        self.deadline = seconds - min(self._finishing_seconds(evaluator), 0.3 * seconds)
        self.saved = time.monotonic()
        for index in range(position.member, len(model.members)):
            if index > position.member or position.step == 0:
                position.member, position.step = index, 0
                position.member_start = time.monotonic() - self.origin
            trainer = self._trained_member()
        if not isinstance(trainer.sampler, Drawing):
            return model.members
        members = []
        for drawn in [trainer.sampler.draw() for _ in range(self.settings.members)]:
            trainer.weights.copy_(drawn)
            members.append(for_elements(trainer.potential, model.elements))
        return members

    def _finishing_seconds(self, evaluator: Evaluator) -> float:
        """Two passes over the frames, timed on a few, and a head to fit for each member."""
        if self.settings.seconds == float("inf"):
            return 0.0
        sample = next(in_batches(spread(self.job.training, 20)))
        list(evaluator.predict_frames(sample[:1]))
        started = time.monotonic()
        list(evaluator.predict_frames(sample))
        per_atom = (time.monotonic() - started) / sum(map(len, sample))
        atoms = min(sum(map(len, self.job.training)), EVIDENCE_ATOMS)
        atoms += sum(map(len, self.job.held_out))
        draws = self.settings.members if self.settings.estimator in SAMPLERS else 1
        return draws * (3 * per_atom * atoms + 2.0 * len(self.job.model.members))

    def _trained_member(self) -> Trainer:
        settings, position, members = self.settings, self.position, self.job.model.members
        trainer, seed = Trainer(members[position.member], settings, self.source), settings.seed
        if sampler := SAMPLERS.get(settings.estimator):
            atoms = sum(example.size for example in self.examples)
            trainer.sampler = sampler(trainer.weights, trainer.parts, atoms, seed)
        cycles = Cycles(trainer, () if sampler else self.held_out)
        parts = {"optimiser": trainer.optimiser, "sampler": trainer.sampler, "cycles": cycles}
        memory = {f"{k}/{name}": t for k, part in parts.items() for name, t in part.state().items()}  # type: ignore[attr-defined]
        stream = shuffled(self.examples, np.random.default_rng(seed + position.member))
        if position.step and self.checkpoint:
            self.checkpoint.restore_memory(memory)
            trainer.optimiser.steps = position.step
            for _ in range(position.step):
                take(stream, settings.batch_atoms)
        allowed = (self.deadline - position.member_start) / (len(members) - position.member)
        peak = settings.rate * (1 if settings.start_from is None else _INHERITED_RATE)
        while True:
            position.seconds = time.monotonic() - self.origin
            done = max(
                (position.seconds - position.member_start) / max(allowed, 1e-3),
                position.step / (settings.steps or float("inf")),
            )
            if (of_cycle := cycles.follow(done, position.step)) >= 1 and position.step:
                return trainer
            if self.checkpoint and time.monotonic() - self.saved > _CHECKPOINT_SECONDS:
                self.checkpoint.save(members, memory, position)
                self.saved = time.monotonic()
            share = trainer.sampler.follow(of_cycle, position.step)
            rate = peak * min((position.step + 1) / _WARM_UP_STEPS, share)
            loss = trainer.step(take(stream, settings.batch_atoms), rate)
            position.step += 1
            position.total_steps += 1
            if self.progress is not None:
                overall = (position.member + min(done, 1)) / len(members)
                self.progress(Progress(overall, position.total_steps, loss))
