"""Fixed charges from the forces of structures that reach beyond the network's sight.

In a dielectric they come out screened, as the forces between its ions are.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from ase.data import covalent_radii
from scipy.optimize import minimize

from nnp_uq.backends.coulomb.evaluator import CoulombEvaluator
from nnp_uq.backends.coulomb.separation import fragments_of
from nnp_uq.backends.inference import FORCES
from nnp_uq.data.elements import ELECTRONEGATIVITIES, NON_METALS, has_metal
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.pairs import joined
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.training.charges.kinds import neutral_ions
from nnp_uq.training.charges.ridge import Ridge
from nnp_uq.training.charges.short_range import short_range_forces

# A first guess, and how far off that may be: e for each unit of electronegativity.
_ION, _BY_BOND = 1.0, 0.3
# The χ² that charges must gain, and more for each force component: what the stand-in for the
# network misses is no plain noise, and any new term picks up a little of it.
_SIGNIFICANT, _SYSTEMATIC = 25.0, 0.02
_LEAST_NOISE = 1e-3  # eV/Å


def reaches_far(frame: Frame, cutoff: float) -> bool:
    """Whether its forces can tell charges from what a network with that cutoff sees."""
    if frame.forces is None:
        return False
    fragments = fragments_of(frame, cutoff)
    return _is_wide(frame, fragments, cutoff) or (len(fragments) > 1 and frame.dipole is None)


def _is_wide(frame: Frame, fragments: list[np.ndarray], cutoff: float) -> bool:
    boxes = [np.ptp(frame.atoms.positions[own], axis=0) for own in fragments]
    return bool(frame.atoms.pbc.any() or np.linalg.norm(boxes, axis=1).max() > 2 * cutoff)


def fitted_to_forces(start: Coulomb, frames: Sequence[Frame], every: Sequence[Frame]) -> Coulomb:
    """`every` label counts for which molecules are neutral."""
    patterns, guess = _patterns(start, every)
    if not len(patterns):
        return start
    misfit = _Misfit(_force_columns(start, patterns, frames), frames, start)
    first = np.zeros(len(guess)) if start.is_determined else guess
    best = first
    for _ in range(2):  # How much is noise depends on the charges.
        misfit.weigh(best)
        best = minimize(lambda x: misfit(x) + (x - first) @ (x - first), first).x
    if (gain := misfit(0 * best) - misfit(best)) < _SIGNIFICANT + _SYSTEMATIC * misfit.rows:
        best = 0 * best
        if not start.is_determined:
            largest = min(((max(gain, 0) + 4) / misfit.signal(guess)) ** 0.25, 1) * guess
            return replace(start.with_weights(largest @ patterns), relative_error=1.0)
    term = start.with_weights(start.weights + best @ patterns)
    error = min(2 / misfit.signal(best) ** 0.5, start.relative_error or 1.0)
    return replace(term, is_determined=True, relative_error=error)


def _patterns(start: Coulomb, every: Sequence[Frame]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of weights that give fixed charges, to ions or along bonds; and a guess at their sum."""
    elements, count = elements_of(every), len(start.by_bond)
    members = np.zeros((count, len(start.ions)))
    members[start.kinds[elements], elements] = 1
    pulls = members @ ELECTRONEGATIVITIES / members.sum(1)
    blank, patterns, guess = Coulomb.uncharged(start.cutoff, start.kinds), [], []
    if has_metal(elements) or any(frame.charge for frame in every):
        for ions in neutral_ions(members, every):
            patterns.append(replace(blank, ions=_ION * ions).weights)
            guess.append(-(members @ ions / members.sum(1)) @ (pulls - pulls.mean()))
    # Not both: their difference is a function of the bond's length, and fits any bond that breaks.
    for a, b in [] if patterns else sorted(_bonded_kinds(start, every)):
        (by_bond := np.zeros_like(blank.by_bond))[a, b, -2] = _BY_BOND
        patterns.append(replace(blank, by_bond=by_bond).weights)
        guess.append(pulls[a] - pulls[b])
    return np.array(patterns), np.array(guess)


def _bonded_kinds(term: Coulomb, frames: Sequence[Frame]) -> set[tuple[int, int]]:
    """Of non-metals."""
    found = set()
    for frame in frames[:: max(len(frames) // 100, 1)]:
        numbers, first, second, vectors, _ = frame.pairs(term.cutoff)
        ends = numbers[[first, second]]
        is_bond = np.linalg.norm(vectors, axis=1) < 1.2 * covalent_radii[ends].sum(0)
        kinds = np.sort(term.kinds[ends[:, is_bond & np.isin(ends, NON_METALS).all(0)]], 0)
        found |= {(a, b) for a, b in np.unique(kinds, axis=1).T.tolist() if a != b}
    return found


def _force_columns(start: Coulomb, patterns: np.ndarray, frames: Sequence[Frame]) -> np.ndarray:
    """The forces are quadratic in the patterns' amounts. A column for each product of (1, x)."""
    pairs = joined([frame.pairs(start.cutoff).charged(frame.charge) for frame in frames])
    evaluator, structures = CoulombEvaluator(start), [frame.atoms for frame in frames]
    steps = np.vstack([np.zeros(len(patterns)), np.eye(len(patterns))])
    trials = [a + b for a, b in combinations_with_replacement(steps, 2)]
    forces = []
    for amounts in trials:
        term = start.with_weights(start.weights + amounts @ patterns)
        evaluator.use(replace(term, is_determined=True))
        forces.append(evaluator.table(pairs, structures)[0][:, FORCES].ravel())
    return np.linalg.solve([_products(amounts) for amounts in trials], forces).T


def _products(amounts: np.ndarray) -> np.ndarray:
    return np.outer(x := np.r_[1, amounts], x)[np.triu_indices(len(x))]


class _Misfit:
    """χ² of the atoms' forces, less all that short-range forces explain, and of the fragments'."""

    def __init__(self, columns: np.ndarray, frames: Sequence[Frame], term: Coulomb) -> None:
        labels = np.concatenate([np.ravel(frame.forces) for frame in frames])  # type: ignore[arg-type]
        both = np.column_stack([labels, columns])
        own, totals, self._sums = both[:0].T @ both[:0], [both[:0]], np.zeros(())
        ends, self.rows = 3 * np.cumsum([*map(len, frames)])[:-1], 0
        # The stand-in misses a frame with close contacts by far more than the others.
        largest = np.array([np.abs(each).max() for each in np.split(labels, ends)]) + _LEAST_NOISE
        weights = np.minimum(np.median(largest) / largest, 1) ** 2
        for frame, rows, weight in zip(frames, np.split(both, ends), weights, strict=True):
            pairs, fragments = frame.pairs(term.cutoff), fragments_of(frame, term.cutoff)
            totals += [rows.reshape(len(frame), 3, -1)[each].sum(0) for each in fragments[1:]]
            if _is_wide(frame, fragments, term.cutoff):
                kinds = term.kinds[pairs.numbers]
                near = short_range_forces(pairs, kinds, len(term.by_bond), term.cutoff)
                near, rows = weight * near, weight * rows
                self._sums = self._sums + near.T @ np.hstack([near, rows])
                own, self.rows = own + rows.T @ rows, self.rows + len(rows)
        self._own, self._totals = own, np.concatenate(totals)

    def weigh(self, amounts: np.ndarray) -> None:
        """By the noise that these leave."""
        left, totals = np.r_[1, -_products(amounts)], self._totals
        noise = np.square(totals @ left).sum() / max(len(totals), 1)
        self._form = totals.T @ totals / (noise + _LEAST_NOISE**2)
        if self.rows:
            gram, overlaps = np.split(self._sums, [len(self._sums)], 1)
            sums = gram, overlaps @ left, left @ self._own @ left
            ridge = Ridge.of(*sums, self.rows, _LEAST_NOISE**2)
            explained = ridge.directions.T @ overlaps
            self._form += (self._own - explained.T @ explained) / ridge.noise

    def __call__(self, amounts: np.ndarray) -> float:
        left = np.r_[1, -_products(amounts)]
        return float(left @ self._form @ left)

    def signal(self, amounts: np.ndarray) -> float:
        """The χ² of these charges' forces themselves."""
        products = _products(amounts)
        return max(float(products @ self._form[1:, 1:] @ products), 1e-12)
