"""Charges from the labels' dipoles and partial charges, in which they are linear.

Three numbers a frame cannot say how each charge moves with each bond, and the forces depend on just
that. So in the energy, partial charges give the movement and dipoles the fixed part.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from nnp_uq.backends.coulomb.charges import Transfers
from nnp_uq.backends.coulomb.separation import fragments_of
from nnp_uq.backends.evaluator import in_batches
from nnp_uq.data.elements import has_metal
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.pairs import joined
from nnp_uq.model.coulomb import BASIS, Coulomb
from nnp_uq.training.charges.kinds import neutral_ions
from nnp_uq.training.charges.ridge import Ridge

# Partial charges depend on their scheme and basis. They settle what the dipoles leave open.
_CHARGE_WEIGHT = 0.015  # Å
_LEVER = 3.0  # 1/Å: the noise of a fragment's charge, in that of a dipole
_SMEARED = 0.15  # e
_WHOLE_WEIGHT = 3.0  # Å, of a fragment's whole charge: 0.03 e is 2 kcal/mol at 5 Å
_LEAST_CHARGE_NOISE = 0.005  # e
LEAST_DIPOLE_NOISE = 0.002  # e Å over the root of the atoms: the charges do not follow a field
# How large each sort of weight may be, in e. Those of a farther neighbour are smaller.
_ION, _BY_DISTANCE, _BY_BOND, _BY_DENSITY, _BY_EXCESS = 3.0, 0.5, 0.5, 0.25, 0.5
_BY_RANGE = np.array([1, 1, 0.5, 0.25, 0.12])
# Non-metals are ions only if that leaves less than this share of the squared misfit. Otherwise any
# two neutral molecules stay neutral.
_WORTH_IONS = 0.25
# Of the forces, where no dipole says how far the partial charges are from the truth.
_SCHEME_ERROR = 0.5


class Rows(NamedTuple):
    """Weighted, with a column for each free weight."""

    gram: np.ndarray  # of the partial charges' rows
    overlaps: np.ndarray
    squares: float
    size: int
    dipoles: np.ndarray  # their rows
    targets: np.ndarray  # their values, for each origin that an ion's dipole may be about

    def less(self, weights: np.ndarray) -> "Rows":
        """What these leave to be fitted."""
        overlaps = self.overlaps - self.gram @ weights
        squares = self.squares - (self.overlaps + overlaps) @ weights
        targets = self.targets - self.dipoles @ weights
        return self._replace(overlaps=overlaps, squares=squares, targets=targets)


def has_dipole(frame: Frame) -> bool:
    return frame.dipole is not None and not frame.atoms.pbc.any()


def fragment_charge(charges: np.ndarray) -> float:
    """A little smearing is no charge: across a gap it would look like a large dipole."""
    total = float(charges.sum())
    return round(total) if abs(total - round(total)) < _SMEARED else total


def fitted_to_moments(blank: Coulomb, frames: Sequence[Frame], every: Sequence[Frame]) -> Coulomb:
    """`every` label counts for which molecules are neutral."""
    elements = elements_of(every)
    ions = _ION * neutral_ions(np.eye(len(blank.ions))[elements], every)
    rows = _rows(blank, ions, frames)
    is_used = rows.gram.diagonal() + np.square(rows.dipoles).sum(0) > 1e-14
    best, left_out, noise = _solved(rows, is_used)
    if len(ions) and not has_metal(elements):
        is_plain = is_used & (np.arange(len(is_used)) >= len(ions))
        if noise > _WORTH_IONS * (plain := _solved(rows, is_plain))[2]:
            (best, left_out, _), is_used = plain, is_plain
    if not len(left_out):
        term = _with_weights(blank, ions, best)
        return replace(term, is_determined=True, relative_error=_SCHEME_ERROR)
    weights, is_fixed = np.zeros(len(best)), np.arange(len(best)) < len(ions)
    if rows.size:
        of_charges = rows._replace(dipoles=rows.dipoles[:0], targets=rows.targets[:, :0])
        weights = _solved(of_charges, is_used)[0]
    is_fixed[-blank.by_bond.size :].reshape(blank.by_bond.shape)[..., -2:] = True
    change, misses, _ = _solved(rows.less(weights), is_used & is_fixed)
    return replace(
        _with_weights(blank, ions, weights + change),
        is_determined=True,
        relative_error=min(2 * _rms(misses) / _rms(rows.dipoles @ best), 1.0),
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2))) + 1e-12


def _solved(rows: Rows, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The weights, each dipole's error had it been left out, and the noise."""
    dipoles = rows.dipoles[:, is_used]
    gram, fits = rows.gram[np.ix_(is_used, is_used)] + dipoles.T @ dipoles, []
    for target in np.unique(rows.targets, axis=0) if len(dipoles) else rows.targets[:1]:
        overlaps, squares = rows.overlaps[is_used] + target @ dipoles, target @ target
        sums = gram, overlaps, rows.squares + squares, rows.size + len(target)
        least = LEAST_DIPOLE_NOISE if len(target) else _CHARGE_WEIGHT * _LEAST_CHARGE_NOISE
        ridge = Ridge.of(*sums, least**2, widest=1.0)
        fits.append((ridge, overlaps, target))
    ridge, overlaps, target = min(fits, key=lambda fit: fit[0].cost)
    weights = np.zeros(len(is_used))
    weights[is_used] = own = ridge.solution(overlaps)
    left_out = (target - dipoles @ own) / np.maximum(1 - ridge.leverages(dipoles), 1e-6)
    return weights, left_out, ridge.noise


def _rows(blank: Coulomb, ions: np.ndarray, frames: Sequence[Frame]) -> Rows:
    gram = overlaps = np.zeros(())
    squares, count, dipoles, targets = 0.0, 0, [], []
    for batch in in_batches(frames):
        columns, wanted = [], []
        for frame, slopes in zip(batch, _slopes(blank, ions, batch), strict=True):
            atoms, total = frame.atoms, frame.charge
            if frame.charges is not None:
                columns.append(_CHARGE_WEIGHT * slopes)
                wanted.append(_CHARGE_WEIGHT * (frame.charges - total / len(atoms)))
                for own in fragments_of(frame, blank.cutoff)[1:]:
                    charge = fragment_charge(frame.charges[own])
                    weight = _WHOLE_WEIGHT if charge == round(charge) else 1 / _LEVER
                    columns.append(weight * slopes[own].sum(0, keepdims=True))
                    wanted.append(weight * np.array([charge - total * len(own) / len(atoms)]))
            if has_dipole(frame):
                arms, target = dipole_rows(frame, blank.cutoff)
                dipoles.append(arms @ slopes)
                targets.append(target)
        rows = np.concatenate([*columns, slopes[:0]])
        values = np.concatenate([*wanted, np.empty(0)])
        gram, overlaps = gram + rows.T @ rows, overlaps + values @ rows
        squares, count = squares + float(values @ values), count + len(values)
    joined_targets = np.concatenate([*targets, np.empty((3, 0))], 1)
    sums = gram, overlaps, squares, count
    return Rows(*sums, np.concatenate([*dipoles, slopes[:0]]), joined_targets)


def dipole_rows(frame: Frame, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """What each atom's charge adds to the dipole, and the dipole for each origin; both weighted.

    Between distant fragments, a hundredth of an electron outweighs their own dipoles.
    """
    assert frame.dipole is not None
    atoms, total = frame.atoms, frame.charge
    nuclear = np.average(atoms.positions, 0, atoms.numbers)
    dipoles = frame.dipole + total * np.array([0 * nuclear, atoms.get_center_of_mass(), nuclear])
    fragments, centres = fragments_of(frame, cutoff), 0 * atoms.positions
    for own in fragments:
        centres[own] = atoms.positions[own].mean(0)
    if frame.charges is not None and len(fragments) > 1:
        arms, weight = atoms.positions - centres, len(atoms) ** -0.5
        return weight * arms.T, weight * (dipoles - frame.charges @ centres)
    centroid = atoms.positions.mean(0)
    levers = centres[[own[0] for own in fragments]] - centroid
    noise = np.linalg.cholesky(len(atoms) * np.eye(3) + _LEVER**2 * levers.T @ levers)
    arms, weights = atoms.positions - centroid, np.linalg.inv(noise)
    return weights @ arms.T, (dipoles - total * centroid) @ weights.T


def _slopes(blank: Coulomb, ions: np.ndarray, frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    """Of each frame's charges, by the free weights."""
    pairs = joined([frame.pairs(blank.cutoff).charged(frame.charge) for frame in frames])
    found, count = Transfers(blank, pairs), len(blank.by_bond)
    size, kinds, plain = len(pairs.numbers), found.kinds, found.densities[..., 0]
    by_distance = np.eye(count)[kinds][:, :, None, None] * (_BY_RANGE * plain)[:, None]
    by_distance = (by_distance - by_distance.swapaxes(1, 2))[:, *np.triu_indices(count, 1)]

    first, second = pairs.first[found.bonded], pairs.second[found.bonded]
    givers, takers = np.r_[first, second], np.r_[second, first]
    directions = np.r_[found.bonds[:, 2:], -found.bonds[:, 2:]]
    along = np.einsum("bknx,bx->bkn", found.densities[givers, :, :, 1:], directions)
    offers = np.column_stack(
        [
            *(each.reshape(len(givers), count * BASIS) for each in (plain[givers], along)),
            np.ones(len(givers)),
            pairs.excess_charges[givers],
        ]
    )
    blocks, strengths = kinds[givers] * count + kinds[takers], np.tile(found.bonds[:, 0], 2)
    places = np.r_[takers * count**2 + blocks, givers * count**2 + blocks]
    entries = np.r_[strengths, -strengths], (places, np.tile(np.arange(len(givers)), 2))
    by_bond = coo_array(entries, (size * count**2, len(givers))) @ (offers * _scales(count))
    transfers = np.hstack([_BY_DISTANCE * by_distance.reshape(size, -1), by_bond.reshape(size, -1)])
    ends = np.cumsum([*map(len, frames)])[:-1]
    for frame, own in zip(frames, np.split(transfers, ends), strict=True):
        as_ions = ions.T[frame.atoms.numbers]
        yield np.hstack([as_ions - as_ions.mean(0), own])


def _scales(kinds: int) -> np.ndarray:
    return np.r_[np.tile(_BY_DENSITY * _BY_RANGE, 2 * kinds), _BY_BOND, _BY_EXCESS]


def _with_weights(blank: Coulomb, ions: np.ndarray, weights: np.ndarray) -> Coulomb:
    count, by_distance = len(blank.by_bond), np.zeros_like(blank.by_distance)
    as_ions, upper, by_bond = np.split(weights, [len(ions), len(weights) - blank.by_bond.size])
    by_distance[np.triu_indices(count, 1)] = _BY_DISTANCE * _BY_RANGE * upper.reshape(-1, BASIS)
    return replace(
        blank,
        ions=as_ions @ ions,
        by_distance=by_distance - by_distance.swapaxes(0, 1),
        by_bond=by_bond.reshape(blank.by_bond.shape) * _scales(count),
    )
