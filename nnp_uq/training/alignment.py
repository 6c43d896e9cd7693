"""Checking labels of unrecorded level against the reference, which may have other offsets."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from ase import Atoms

from nnp_uq.data.frames import Frame
from nnp_uq.errors import InputError
from nnp_uq.model.model import Model
from nnp_uq.model.offsets import Offsets, composition

log = logging.getLogger(__name__)

# The reference's label, or None for a structure that it does not treat at the run's level.
Relabel = Callable[[Atoms], Frame | None]

# Two codes at one level of theory agree far better; two levels seldom do.
_SAME_FORCES = 0.05  # RMS, eV/Å
_SAME_ENERGIES = 0.01  # eV per atom


def offset_shift(frames: Sequence[Frame], relabel: Relabel, source: str) -> Offsets:
    """What takes the frames' energies to the reference's. Any other difference is refused."""
    log.info("Testing the level of theory of %s on a few of its frames", source)
    pairs = _checked_pairs(frames, relabel)
    if not pairs:
        raise _mixed(f"the reference treats no frame of {source} as it does this structure")
    for old, new in pairs:
        if old.forces is not None and new.forces is not None:
            miss = np.sqrt(np.mean((old.forces - new.forces) ** 2))
            if miss > _SAME_FORCES:
                raise _mixed(f"the reference's forces are {miss:.2f} eV/Å from those of {source}")
    gaps = [
        (composition(new.atoms.numbers, old.charge), new.energy - old.energy, len(old))
        for old, new in pairs
        if old.energy is not None and new.energy is not None
    ]
    shift = Offsets().corrected([counts for counts, _, _ in gaps], [gap for _, gap, _ in gaps])
    miss = max((abs(gap - shift.energies @ counts) / n for counts, gap, n in gaps), default=0.0)
    if miss > _SAME_ENERGIES:
        raise _mixed(
            f"offsets aside, the reference's energies are {miss:.3f} eV/atom from those of {source}"
        )
    if _is_large(shift):
        log.warning(
            "Shifting the offsets of %s by up to %.3g eV", source, abs(shift.energies).max()
        )
    return shift


def shifted_frames(frames: Sequence[Frame], shift: Offsets) -> list[Frame]:
    def energy(frame: Frame) -> float | None:
        numbers, charge = frame.atoms.numbers, frame.charge
        if frame.energy is None or (_is_large(shift) and shift.uncertainty(numbers, charge)):
            return None  # No check reached this composition. Its forces still count.
        return frame.energy + shift.total(numbers, charge)

    return [replace(frame, energy=energy(frame)) for frame in frames]


def shifted_model(model: Model, shift: Offsets) -> Model:
    old = model.offsets
    offsets = Offsets(
        old.energies + shift.energies,
        old.isolated + shift.energies,
        shift.fitted if _is_large(shift) else old.fitted,
    )
    replay, held_out = (shifted_frames(frames, shift) for frames in (model.replay, model.held_out))
    return replace(model, offsets=offsets, replay=replay, held_out=held_out)


def _is_large(shift: Offsets) -> bool:
    return bool(np.abs(shift.energies).max() > _SAME_ENERGIES)


def _mixed(cause: str) -> InputError:
    return InputError(
        f"levels of theory cannot be mixed: {cause}. "
        "A model can still give the first weights: pass it as --start-from"
    )


def _checked_pairs(frames: Sequence[Frame], relabel: Relabel) -> list[tuple[Frame, Frame]]:
    """The smallest frames whose compositions span the others, and one that tests their offsets."""
    # A perfect crystal has no forces at any level, so it comes last.
    ordered = sorted(frames, key=lambda f: (f.energy is None, _is_at_rest(f), len(f)))
    pairs: list[tuple[Frame, Frame]] = []
    spare = []
    for frame in ordered:
        chosen = (*(old for old, _ in pairs), frame)
        counts = [composition(each.atoms.numbers, each.charge) for each in chosen]
        if np.linalg.matrix_rank(counts) == len(pairs):
            spare.append(frame)
        elif (label := relabel(frame.atoms)) is not None:
            pairs.append((frame, label))
    middle = len(spare) // 4  # Still small, and no neighbour in a trajectory of the first.
    for frame in chain(spare[middle:], spare[:middle]):
        if (label := relabel(frame.atoms)) is not None:
            return [*pairs, (frame, label)]
    return pairs


def _is_at_rest(frame: Frame) -> bool:
    return frame.forces is None or bool(np.sqrt(np.mean(frame.forces**2)) < 2 * _SAME_FORCES)
