"""A Coulomb term from a set of labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnp_uq.backends.contribution import Batch
from nnp_uq.backends.coulomb.evaluator import CoulombEvaluator
from nnp_uq.backends.coulomb.separation import FADING, hiddenness, members_of, roots_of
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.model.fragments import Fragment
from nnp_uq.training.charges.force_matching import fitted_to_forces, reaches_far
from nnp_uq.training.charges.kinds import kinds_of
from nnp_uq.training.charges.moments import fitted_to_moments, fragment_charge, has_dipole
from nnp_uq.training.split import spread

# More add nothing to so few weights.
_ATOMS_FOR_MOMENTS, _ATOMS_FOR_FORCES = 20_000, 3000


def fitted_coulomb(frames: Sequence[Frame], cutoff: float) -> Coulomb:
    """Dipoles count most, then the forces of wide structures, and partial charges least."""
    term = Coulomb.uncharged(cutoff, kinds_of(elements_of(frames)))
    if own := [frame for frame in frames if has_dipole(frame) or frame.charges is not None]:
        term = fitted_to_moments(term, _sample(own, _ATOMS_FOR_MOMENTS), frames)
    wide = [f for f in spread(frames, 2000) if reaches_far(f, cutoff)]
    if wide:
        term = fitted_to_forces(term, _sample(wide, _ATOMS_FOR_FORCES), frames)
    return with_labels(replace(term, frames=len(frames)), frames)


def _sample(frames: Sequence[Frame], atoms: int) -> list[Frame]:
    """Evenly, and with the latest: a refit is for its sake."""
    count = max(2, len(frames) * atoms // sum(map(len, frames)))
    return spread(frames[::-1], count)[::-1]


def with_labels(term: Coulomb, frames: Sequence[Frame]) -> Coulomb:
    """The same charges, now that the networks have learned these too."""
    fragments = term.fragments.including(_fragments(term, frames))
    return replace(term, fragments=fragments, largest=max([term.largest, *map(len, frames)]))


def _fragments(term: Coulomb, frames: Sequence[Frame]) -> Iterator[Fragment]:
    """A label's own charges say most. Without them, those of the fit must do."""
    evaluator = CoulombEvaluator(term)
    for frame in frames:
        numbers, total, charges = frame.atoms.numbers, frame.charge, frame.charges
        pairs = frame.pairs(term.cutoff).charged(total)
        if not (roots := roots_of(pairs, term.cutoff - FADING)).any():
            yield Fragment(numbers, total, total, True)
            continue
        fitted = evaluator.table(pairs, [frame.atoms])[1]
        hidden = hiddenness(pairs, roots, term.cutoff, len(roots))
        for own in members_of(roots):
            charge = fitted[own].sum() if charges is None else fragment_charge(charges[own])
            yield Fragment(numbers[own], total, float(charge), bool(hidden[own[0]] == 1))


def has_new_fragments(term: Coulomb, frame: Frame) -> bool:
    pairs = frame.pairs(term.cutoff).charged(frame.charge)
    (found,) = CoulombEvaluator(term).contributions(Batch(pairs, [frame.atoms]))
    return found is not None and not found.is_familiar
