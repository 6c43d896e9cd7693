"""Training a model within a budget of time or steps."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnp_uq.backends.evaluator import Evaluator, in_batches
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.compositions import with_states_of
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.files import PathLike, as_paths, check_output, exclusive
from nnp_uq.model.file import save_model
from nnp_uq.model.model import History, Model
from nnp_uq.model.potential import Potential
from nnp_uq.training.averaging import Keeper
from nnp_uq.training.batches import shuffled, take, to_examples
from nnp_uq.training.checkpoint import Checkpoint, Position
from nnp_uq.training.comparison import Comparison
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.preparation import Job, prepare
from nnp_uq.training.sampling import SAMPLERS, Drawing
from nnp_uq.training.scoring import calibrated, for_elements, with_evidence
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.split import choose_replay, spread
from nnp_uq.training.trainer import Trainer

log = logging.getLogger(__name__)

REPLAY_ATOMS = 30_000
_EVIDENCE_ATOMS = 100_000
_HEAD_STEPS = 300
_WARM_UP_STEPS = 50
_CHECKPOINT_SECONDS = 15.0
# A shorter job would end before its compile does.
_WORTH_COMPILING = 50.0
# Of the rate, for weights that are already good.
_INHERITED_RATE = 0.3


class Progress(NamedTuple):
    done: float  # from 0 to 1
    step: int
    loss: float


@dataclass(frozen=True)
class TrainingReport:
    steps: int
    seconds: float
    training: Comparison
    held_out: Comparison | None


def train(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> TrainingReport:
    """Train, calibrate and save a model. `TrainSettings` lists the keywords.

    Called again after an interruption, it goes on from its checkpoint.
    """
    started = time.monotonic()
    chosen, paths, output = TrainSettings.parse(settings), as_paths(data), Path(output)
    check_output(output, overwrite, *paths, *filter(None, [chosen.start_from]))
    device = choose_device(chosen.device)
    job = prepare(paths, chosen)
    states = with_states_of([*job.training, *job.held_out], {}, "another frame")
    log.info("Training on %d frames, with %d held out", len(job.training), len(job.held_out))
    output.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(output.with_name(f".{output.name}.lock"), output):
        checkpoint = Checkpoint(output, chosen, job.training)
        position = checkpoint.restore(job.model.members)
        if position.total_steps:
            log.info("Resuming from step %d", position.total_steps)
        spent = position.seconds + time.monotonic() - started
        source = GradientSource(job.model.shape, chosen.backend, device)
        if spent + _WORTH_COMPILING < chosen.seconds < float("inf"):
            source.expect_long_job()
        origin = time.monotonic() - spent  # Waiting for a compile is not charged to the budget.
        members = _Loop(job, chosen, source, checkpoint, position, origin, progress).run()
        job = replace(job, model=replace(job.model, members=members))

        model, training, held_out = finish(job, chosen.replay_frames, *chosen.one_pass)
        seconds = time.monotonic() - origin
        record = {
            "data": [path.name for path in paths],
            "frames": len(job.training),
            "steps": position.total_steps,
            "seconds": round(seconds, 1),
            "settings": chosen.model_dump(mode="json", exclude={"start_from"}, exclude_none=True),
        }
        save_model(replace(model, history=History(training=record), states=states), output)
        checkpoint.path.unlink(missing_ok=True)
    return TrainingReport(position.total_steps, seconds, training, held_out)


def finish(
    job: Job, replay_frames: int, backend: BackendName, device: str
) -> tuple[Model, Comparison, Comparison | None]:
    """Give trained weights their evidence, calibration and replay set, and measure their errors."""
    frames = _evidence_frames(job.training)
    evaluator = Evaluator(job.model, backend, device)
    evaluator.use(with_evidence(evaluator, frames, _HEAD_STEPS))
    evaluator.use(model := calibrated(evaluator, job.held_out))
    if not model.calibration.is_established:
        log.warning("Too few frames with forces to hold any out: the model is not calibrated")
    predictions = list(evaluator.predict_frames(frames))
    epistemic = [prediction.epistemic for prediction in predictions]
    replay = choose_replay(frames, epistemic, replay_frames, REPLAY_ATOMS)
    held_out = None
    if job.held_out:
        unseen = evaluator.predict_frames(job.held_out)
        held_out = Comparison.of(job.held_out, unseen, model.calibration)
    training = Comparison.of(frames, predictions, model.calibration)
    return replace(model, replay=replay, held_out=job.held_out), training, held_out


def _evidence_frames(frames: Sequence[Frame]) -> list[Frame]:
    chosen = spread(frames, max(1, len(frames) * _EVIDENCE_ATOMS // sum(map(len, frames))))
    missing = set(elements_of(frames)) - set(elements_of(chosen))
    return chosen + [f for f in frames if missing.intersection(f.atoms.numbers.tolist())]


@dataclass
class _Loop:
    job: Job
    settings: TrainSettings
    source: GradientSource
    checkpoint: Checkpoint
    position: Position
    origin: float
    progress: Callable[[Progress], None] | None

    def run(self) -> list[Potential]:
        """The trained members, or those drawn from the one that was trained."""
        model, position, seconds = self.job.model, self.position, self.settings.seconds
        evaluator = Evaluator(model, *self.settings.one_pass)
        self.examples, self.held_out = (
            to_examples(evaluator.less_base(frames), model.shape.cutoff, model.offsets.energies)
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
        atoms = min(sum(map(len, self.job.training)), _EVIDENCE_ATOMS)
        atoms += sum(map(len, self.job.held_out))
        draws = self.settings.members if self.settings.estimator in SAMPLERS else 1
        return draws * (3 * per_atom * atoms + 2.0 * len(self.job.model.members))

    def _trained_member(self) -> Trainer:
        settings, position, members = self.settings, self.position, self.job.model.members
        trainer, seed = Trainer(members[position.member], settings, self.source), settings.seed
        if sampler := SAMPLERS.get(settings.estimator):
            atoms = sum(example.size for example in self.examples)
            trainer.sampler = sampler(trainer.weights, trainer.parts, atoms, seed)
        keeper = Keeper(trainer, () if sampler else self.held_out)
        parts = {"optimiser": trainer.optimiser, "sampler": trainer.sampler, "keeper": keeper}
        memory = {f"{k}/{name}": t for k, part in parts.items() for name, t in part.state().items()}  # type: ignore[attr-defined]
        stream = shuffled(self.examples, np.random.default_rng(seed + position.member))
        if position.step:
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
            if done >= 1 and position.step:
                keeper.finish()
                return trainer
            if time.monotonic() - self.saved > _CHECKPOINT_SECONDS:
                self.checkpoint.save(members, memory, position)
                self.saved = time.monotonic()
            keeper.follow(done, position.step)
            share = trainer.sampler.follow(done, position.step)
            rate = peak * min((position.step + 1) / _WARM_UP_STEPS, share)
            loss = trainer.step(take(stream, settings.batch_atoms), rate)
            position.step += 1
            position.total_steps += 1
            if self.progress is not None:
                overall = (position.member + min(done, 1)) / len(members)
                self.progress(Progress(overall, position.total_steps, loss))
