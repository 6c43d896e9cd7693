"""Training a model within a budget of time or steps."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.compositions import with_states_of
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, as_paths, check_output, exclusive
from nnp_uq.model.file import is_model_file, load_model, save_model
from nnp_uq.model.model import History, Model
from nnp_uq.training.checkpoint import Checkpoint
from nnp_uq.training.comparison import Comparison
from nnp_uq.training.descent import EVIDENCE_ATOMS, Descent, Progress
from nnp_uq.training.gradients import GradientSource
from nnp_uq.training.long_range import having_learned
from nnp_uq.training.preparation import Job, prepare
from nnp_uq.training.scoring import HEAD_STEPS, calibrated, with_evidence
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.split import choose_replay, spread
from nnp_uq.training.taught import taught_job

log = logging.getLogger(__name__)

REPLAY_ATOMS = 30_000
# A shorter job would end before its compile does.
_WORTH_COMPILING = 50.0
_BASE_SHARE = 0.75  # of a taught model's time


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
    """On the data as they are. A teacher is a model, or files of labels."""
    started = time.monotonic()
    chosen, paths, output = TrainSettings.parse(settings), as_paths(data), Path(output)
    check_output(output, overwrite, *paths, *chosen.teacher, *filter(None, [chosen.start_from]))
    device = choose_device(chosen.device)
    job = prepare(paths, chosen)
    states = with_states_of([*job.training, *job.held_out], {}, "another frame")
    log.info("Training on %d frames, with %d held out", len(job.training), len(job.held_out))
    output.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(output.with_name(f".{output.name}.lock"), output):
        checkpoint = Checkpoint(output, chosen, job.training)
        if chosen.teacher:
            job, chosen = _taught(job, chosen, checkpoint.base, progress)
            started = time.monotonic()
        position = checkpoint.restore(job.model.members)
        if position.total_steps:
            log.info("Resuming from step %d", position.total_steps)
        spent = position.seconds + time.monotonic() - started
        source = GradientSource(job.model.shape, chosen.backend, device)
        if spent + _WORTH_COMPILING < chosen.seconds < float("inf"):
            source.expect_long_job()
        origin = time.monotonic() - spent  # Waiting for a compile is not charged to the budget.
        members = Descent(job, chosen, source, checkpoint, position, origin, progress).run()
        job = replace(job, model=replace(job.model, members=members))

        model, training, held_out = finish(job, chosen.replay_frames, *chosen.one_pass)
        seconds = time.monotonic() - origin
        record = {
            "data": [path.name for path in paths],
            "frames": len(job.training),
            "steps": position.total_steps,
            "seconds": round(seconds, 1),
            "settings": chosen.model_dump(
                mode="json", exclude={"start_from", "teacher"}, exclude_none=True
            ),
        }
        history = History(training=record, is_fine_tuned=model.history.is_fine_tuned)
        save_model(replace(model, history=history, states=states), output)
        checkpoint.path.unlink(missing_ok=True)
        checkpoint.base.unlink(missing_ok=True)
    return TrainingReport(position.total_steps, seconds, training, held_out)


def _taught(
    job: Job, settings: TrainSettings, kept: Path, progress: Callable[[Progress], None] | None
) -> tuple[Job, TrainSettings]:
    """Get the base, and give what is left to do: the data's job and its settings."""
    check_teachable(settings)
    minutes = settings.seconds / 60 if settings.minutes or not settings.steps else None
    if is_model_file(first := settings.teacher[0]):
        kept = first
    else:
        if not kept.exists():
            log.info("First, the teacher's labels")
            own = settings.model_dump(
                exclude={"teacher", "teaching", "estimator"}, exclude_unset=True
            )
            own["minutes"] = minutes and _BASE_SHARE * minutes
            train(settings.teacher, kept, progress=progress, **own)
        minutes = minutes and (1 - _BASE_SHARE) * minutes
    if (base := load_model(kept)).base is not None or (len(settings.teacher) > 1 and kept == first):
        raise InputError("the teacher is one model that was not taught itself, or files of labels")
    return taught_job(job, base, settings.model_copy(update={"minutes": minutes}))


def check_teachable(settings: TrainSettings) -> None:
    if settings.start_from is not None or settings.shape.estimator != "counted":
        raise InputError("a teacher goes with neither start_from, evidential nor sngp")


def finish(
    job: Job, replay_frames: int, backend: BackendName, device: str
) -> tuple[Model, Comparison, Comparison | None]:
    """Give trained weights their evidence, calibration and replay set, and measure their errors."""
    frames = _evidence_frames(job.training)
    evaluator = Evaluator(having_learned(job.model, job.held_out), backend, device)
    evaluator.use(with_evidence(evaluator, frames, HEAD_STEPS))
    evaluator.use(model := calibrated(evaluator, job.held_out, job.trials))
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
    model = replace(model, replay=replay, held_out=job.held_out, trials=list(job.trials))
    return model.with_wall([*job.training, *job.held_out], job.wall), training, held_out


def _evidence_frames(frames: Sequence[Frame]) -> list[Frame]:
    chosen = spread(frames, max(1, len(frames) * EVIDENCE_ATOMS // sum(map(len, frames))))
    missing = set(elements_of(frames)) - set(elements_of(chosen))
    return chosen + [f for f in frames if missing.intersection(f.atoms.numbers.tolist())]
