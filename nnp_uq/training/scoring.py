"""Bringing a model's offsets, evidence and calibration in line with its weights."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from nnp_uq.backends.evaluator import Evaluator, in_batches
from nnp_uq.backends.hardware import threads_for
from nnp_uq.backends.inference import ENERGY, FORCES
from nnp_uq.backends.prediction import Prediction
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import joined
from nnp_uq.data.records import Region
from nnp_uq.data.store import fingerprint
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.estimators import CountedEvidence, Observation
from nnp_uq.model.model import Model
from nnp_uq.model.offsets import Offsets, composition, misfit_of
from nnp_uq.model.potential import Potential
from nnp_uq.training.long_range import with_dipoles
from nnp_uq.training.trainer import set_binding
from nnp_uq.uncertainty.calibration import Calibration, Score, evened

HEAD_STEPS = 300  # at the end of a training
# A taught network errs little where its few labels leave a direction open. Without this prior,
# leverages fall much faster than errors as labels come, and the calibration lags behind, too sure.
_TAUGHT_PRIOR = 0.2


def fit_offsets(offsets: Offsets, frames: Sequence[Frame], learned: Iterable[float]) -> Offsets:
    """Make the offsets take up what is left of each label after the network's `learned` share."""
    known = [
        (f.atoms.numbers, f.charge, f.energy - share)
        for f, share in zip(frames, learned, strict=True)
        if f.energy is not None
    ]
    misses = [left - offsets.total(numbers, charge) for numbers, charge, left in known]
    return offsets.corrected([composition(*each[:2]) for each in known], misses)


def for_elements(potential: Potential, elements: Sequence[int]) -> Potential:
    """A copy on the CPU with the same weights, and with no evidence yet."""
    copy = Potential(potential.network.shape, elements)
    state = potential.state_dict()
    evidence = ("estimator.leverage.", "estimator.groups")
    copy.load_state_dict({k: v for k, v in state.items() if not k.startswith(evidence)}, False)
    return copy


def with_evidence(evaluator: Evaluator, frames: Sequence[Frame], head_steps: int) -> Model:
    """The evaluator's model, with evidence, offsets and dipoles from frames that it has learned."""
    model = with_dipoles(evaluator, frames)
    observations: list[list[Observation]] = [[] for _ in model.members]
    learned: list[float] = []
    frames = evaluator.targets(frames)
    for batch in in_batches(frames):
        pairs = joined([frame.pairs(model.shape.cutoff).charged(frame.charge) for frame in batch])
        labels = [np.full((len(f), 3), np.nan) if f.forces is None else f.forces for f in batch]
        forces = torch.from_numpy(np.concatenate(labels)).float()
        responses = evaluator.observe([pairs])
        for own, (table, features) in zip(observations, responses, strict=True):
            predicted = torch.from_numpy(table[:, FORCES]).float()
            own.append(
                Observation(pairs, torch.tensor(features).float(), predicted, predicted - forces)
            )
        energies = np.mean([table[:, ENERGY] for table, _ in responses], 0)
        learned += np.add.reduceat(energies, np.cumsum([0, *map(len, batch[:-1])])).tolist()

    offsets = fit_offsets(model.offsets, frames, learned)
    members = [for_elements(member, model.elements) for member in model.members]
    for member, own in zip(members, observations, strict=True):
        set_binding(member, offsets)
        if isinstance(member.estimator, CountedEvidence) and (
            model.base or model.history.is_fine_tuned
        ):
            member.estimator.leverage.prior = _TAUGHT_PRIOR
        with threads_for(0):  # Many small operations.
            member.estimator.fit(member.network, own, head_steps)
    return replace(model, members=members, offsets=offsets)


def score(
    model: Model, frame: Frame, prediction: Prediction, region: Region | None = None
) -> Score:
    assert frame.forces is not None
    numbers = frame.atoms.numbers
    has_total = frame.energy is not None and model.offsets.uncertainty(numbers, frame.charge) == 0
    whole = Score(
        numbers,
        prediction.uncalibrated,
        np.linalg.norm(prediction.forces - frame.forces, axis=1),
        prediction.energy - (frame.energy or 0.0) if has_total else np.nan,
        name_of(frame),
        prediction.drift,
    )
    return whole if region is None else whole.of_items(region.core)


def name_of(frame: Frame) -> int:
    return int(fingerprint(frame.atoms)[-15:], 16) + frame.charge


def calibrated(
    evaluator: Evaluator, held_out: Sequence[Frame], trials: Sequence[Score] = ()
) -> Model:
    """The evaluator's model, calibrated on frames that it has not learned."""
    model = evaluator.model
    frames = [frame for frame in held_out if frame.forces is not None]
    predictions = evaluator.predict_frames(frames)
    scores = [score(model, *pair) for pair in zip(frames, predictions, strict=True)]
    return replace(model, calibration=Calibration.fit([*scores, *evened(trials)], ELEMENT_ROWS))


def with_energy_bar(model: Model, backend: BackendName, device: str) -> Model:
    """A model of format 1 or 2 has only its frames to say which structures are familiar."""
    if model.calibration.familiar_deviation or not model.calibration.is_established:
        return model
    if not (own := [frame for frame in model.replay if frame.energy is not None]):
        return model
    evaluator = Evaluator(model, backend, device)
    found = calibrated(evaluator, model.held_out, model.trials).calibration
    limits = {name: getattr(found, name) for name in ("familiar_deviation", "familiar_drift")}
    errors = np.array([frame.energy for frame in evaluator.residuals(own)])
    return replace(
        model,
        calibration=replace(model.calibration, **limits),
        offsets=replace(model.offsets, misfit=misfit_of(errors, np.array([*map(len, own)]))),
        base=model.base and with_energy_bar(model.base, backend, device),
    )
