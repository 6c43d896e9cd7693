"""From data files and settings to an untrained or inherited model, with its frames split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.labels import read_frames
from nnp_uq.data.level import Level
from nnp_uq.data.peers import Peers
from nnp_uq.data.plausibility import is_charged, isolated_energies
from nnp_uq.data.rows import identity
from nnp_uq.data.state import own_state
from nnp_uq.data.store import level_of_files
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from nnp_uq.model.model import History, Model
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.wall import Wall
from nnp_uq.training.long_range import having_learned, is_refit_due, wants_coulomb, with_coulomb
from nnp_uq.training.scoring import fit_offsets, for_elements
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.split import MAX_HELD_OUT, hold_out, spread
from nnp_uq.training.trainer import new_correction, new_potential, set_binding
from nnp_uq.uncertainty.calibration import Score

log = logging.getLogger(__name__)

# A model that misses most energies by more than this, in eV per atom, is of another level.
_OTHER_LEVEL_GAP = 0.5


@dataclass(frozen=True)
class Job:
    model: Model
    training: list[Frame]
    held_out: list[Frame]
    trials: Sequence[Score] = ()  # of a cross-validation, where no frame can be spared
    wall: Wall | None = None  # of the model that it goes on from


def prepare(paths: Sequence[Path], settings: TrainSettings) -> Job:
    level = level_of_files(paths)
    frames = read_frames(paths, settings)
    isolated = isolated_energies(frames) if settings.offsets != "fitted" else {}
    for frame in frames:
        if frame.is_isolated_atom and is_charged(frame):
            log.warning("%s is a lone ion, which sets no isolated-atom energy", frame.origin)
    frames = [frame for frame in frames if not frame.is_isolated_atom]
    if not frames:
        raise InputError("the data hold isolated atoms only")
    start = None if settings.start_from is None else _starting_model(settings)
    shape = settings.shape if start is None else start.shape
    for frame in frames:
        frame.pairs(shape.cutoff)  # A bad geometry is refused now, not hours into the training.

    inherits = start is not None and settings.replay and _same_level(start, level, frames, settings)
    training, held = hold_out(frames, settings.held_out, start.replay if start else ())
    offsets = Offsets()
    if start is not None and inherits:
        given = set(map(identity, frames))
        training += [f for f in start.replay if identity(f) not in given]
        held += [f for f in start.held_out if identity(f) not in given]
        offsets = start.offsets
        level = level if level == start.level else None
    Peers(level).check([*training, *held], "the data")
    elements = elements_of(training)
    held = spread([f for f in held if set(f.atoms.numbers) <= set(elements)], MAX_HELD_OUT)
    offsets = offsets.with_isolated(_beyond(isolated, start and start.base))
    _check_isolated(offsets, elements, settings)

    if start is None:
        count = settings.members if settings.estimator == "ensemble" else 1
        members = [new_potential(shape, training, settings.seed + i) for i in range(count)]
    else:
        members = start.members
    model = Model([for_elements(m, elements) for m in members], elements, offsets, level=level)
    model = replace(model, base=start and start.base, long_range=settings.long_range)
    if start is not None and inherits and _keeps_charges(start, model, frames):
        model = having_learned(replace(model, coulomb=start.coulomb), training)
    else:
        model = with_coulomb(model, training)
    model = with_fitted_offsets(model, training, start is not None, *settings.one_pass)
    return Job(model, training, held, wall=start.wall if start and inherits else None)


def _keeps_charges(start: Model, model: Model, new: Sequence[Frame]) -> bool:
    """Few more labels are not worth making the network follow other charges."""
    start = replace(start, long_range=model.long_range, elements=model.elements)
    return start.has_charges and wants_coulomb(start) and not is_refit_due(start, new)


def as_correction(job: Job, base: Model, settings: TrainSettings) -> Job:
    """The same job, for what the base leaves of its labels."""
    model, hardware = job.model, settings.one_pass
    targets = Evaluator(base, *hardware).residuals(job.training)
    members = [
        for_elements(new_correction(base.members[0], targets, settings.seed + i), model.elements)
        for i in range(len(model.members))
    ]
    lone = {z: energy for z, energy in enumerate(model.offsets.isolated) if np.isfinite(energy)}
    offsets = Offsets().with_isolated(_beyond(lone, base))
    model = with_coulomb(replace(model, members=members, offsets=offsets, base=base), job.training)
    return replace(job, model=with_fitted_offsets(model, job.training, False, *hardware))


def as_fine_tuning(job: Job, base: Model, settings: TrainSettings) -> Job:
    """The same job, from the base's weights. Its wall stays where the teacher's labels end."""
    members = [for_elements(base.members[0], job.model.elements) for _ in job.model.members]
    # Held-out frames would tell later updates how high a rate is safe.
    model = replace(job.model, members=members, history=History(is_fine_tuned=not job.held_out))
    model = with_coulomb(model, job.training, base)
    model = with_fitted_offsets(model, job.training, True, *settings.one_pass)
    return replace(job, model=model, wall=base.wall)


def _beyond(isolated: dict[int, float], base: Model | None) -> dict[int, float]:
    if base is None:
        return isolated
    return {z: e - base.offsets.energies[z] - base.offsets.binding[z] for z, e in isolated.items()}


def with_fitted_offsets(
    model: Model,
    frames: Sequence[Frame],
    trained: bool,
    backend: BackendName = "auto",
    device: str = "auto",
) -> Model:
    """Start from offsets that leave the network only the differences between frames to learn."""
    for member in model.members:
        set_binding(member, model.offsets)
    frames = spread(frames, 2000) if trained else frames
    if model.base is not None or model.has_charges:
        frames = Evaluator(model, backend, device).targets(frames)
    learned = [0.0] * len(frames)
    if trained:
        network = replace(model, offsets=Offsets(), base=None, coulomb=None, wall=None, states=None)
        evaluator = Evaluator(network, backend, device)
        learned = [prediction.energy for prediction in evaluator.predict_frames(frames)]
    offsets = fit_offsets(model.offsets, frames, learned)
    for member in model.members:
        set_binding(member, offsets)
    return replace(model, offsets=offsets)


def _starting_model(settings: TrainSettings) -> Model:
    assert settings.start_from is not None
    start = load_model(settings.start_from)
    given = settings.model_fields_set
    estimator = "ensemble" if len(start.members) > 1 else start.shape.estimator
    # A preset's name has stood for other values of these.
    own = {"estimator", "wall", "radial_basis"} - settings.architecture.keys()
    reshaped = settings.shape.model_dump(exclude=own) != start.shape.model_dump(exclude=own)
    if (
        (given & {"preset", "architecture"} and reshaped)
        or ("estimator" in given and settings.estimator != estimator)
        or ("members" in given and settings.members != len(start.members))
    ):
        raise InputError(
            f"training from {settings.start_from} keeps its architecture, estimator and members"
        )
    return start


def _same_level(
    start: Model, level: Level | None, frames: Sequence[Frame], settings: TrainSettings
) -> bool:
    if start.level is not None and (level is not None or "fault" in start.level):
        same = start.level == level
    else:
        known = [
            frame
            for frame in frames
            if frame.energy is not None
            and set(frame.atoms.numbers) <= set(start.elements)
            and start.knows_state(frame.atoms.numbers, own_state(frame.atoms))
            and start.offsets.uncertainty(frame.atoms.numbers, frame.charge) == 0
        ]
        known = spread(known, 20)
        pairs = zip(known, Evaluator(start, *settings.one_pass).predict_frames(known), strict=True)
        gaps = [abs(p.energy - (f.energy or 0.0)) / len(f) for f, p in pairs]
        same = not gaps or bool(np.median(gaps) < _OTHER_LEVEL_GAP)
    if not same:
        log.warning("The starting model is of another level of theory: using its weights only")
    return same


def _check_isolated(offsets: Offsets, elements: Sequence[int], settings: TrainSettings) -> None:
    missing = [chemical_symbols[z] for z in elements if np.isnan(offsets.isolated[z])]
    if missing and settings.offsets == "isolated":
        raise InputError(f"the data have no isolated-atom energy for {', '.join(missing)}")
    if 0 < len(missing) < len(elements):
        log.warning("No isolated-atom energy for %s: fitting the offset", ", ".join(missing))
