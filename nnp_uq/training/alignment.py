"""Reconciling a model's labels of unrecorded level with a reference that disagrees in energy."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame
from nnp_uq.errors import InputError
from nnp_uq.model.model import Model
from nnp_uq.model.offsets import Offsets, composition
from nnp_uq.training.preparation import OTHER_LEVEL_GAP

log = logging.getLogger(__name__)

# RMS, in eV/Å. Two codes at one level of theory agree far better; two levels seldom do.
_SAME_FORCES = 0.1


def is_misaligned(evaluator: Evaluator, frame: Frame) -> bool:
    model = evaluator.model
    if model.level is not None or model.history.updates or not model.offsets.fitted.size:
        return False
    prediction = evaluator.predict(frame.atoms)
    gap = abs((frame.energy or 0.0) - prediction.energy)
    return gap > OTHER_LEVEL_GAP * len(frame) + model.offsets.doubt(frame.atoms.numbers)


def aligned(model: Model, label: Callable[[Atoms], Frame]) -> Model:
    """Label a few of the model's own frames again, and move its zero of energy to match."""
    ours = _one_per_composition(model.replay)
    theirs = [label(frame.atoms) for frame in ours]
    gaps = []
    for old, new in zip(ours, theirs, strict=True):
        assert old.energy is not None and new.energy is not None
        gaps.append(new.energy - old.energy)
        if old.forces is None or new.forces is None:
            continue
        if (miss := np.sqrt(np.mean((old.forces - new.forces) ** 2))) > _SAME_FORCES:
            raise InputError(
                f"levels of theory cannot be mixed: the reference's forces are {miss:.2f} eV/Å "
                "from the model's own labels. Train on the reference's labels with --start-from"
            )
    shift = Offsets().corrected([frame.atoms.numbers for frame in ours], gaps).energies
    log.warning("Shifting the model's offsets by up to %.3g eV per atom", np.abs(shift).max())

    def shifted(frames: list[Frame]) -> list[Frame]:
        return [
            f if f.energy is None else replace(f, energy=f.energy + shift[f.atoms.numbers].sum())
            for f in frames
        ]

    old_offsets = model.offsets
    offsets = replace(
        old_offsets, energies=old_offsets.energies + shift, isolated=old_offsets.isolated + shift
    )
    return replace(
        model, offsets=offsets, replay=shifted(model.replay), held_out=shifted(model.held_out)
    )


def _one_per_composition(frames: list[Frame]) -> list[Frame]:
    """The fewest and smallest frames whose compositions span all the others."""
    chosen: list[Frame] = []
    for frame in sorted((frame for frame in frames if frame.energy is not None), key=len):
        counts = np.array([composition(each.atoms.numbers) for each in (*chosen, frame)])
        if np.linalg.matrix_rank(counts) > len(chosen):
            chosen.append(frame)
    return chosen
