"""Charges from the labels' dipoles and partial charges, in which they are linear."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from nnp_uq.backends.coulomb.charges import Transfers
from nnp_uq.backends.evaluator import in_batches
from nnp_uq.data.elements import has_metal
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.pairs import joined
from nnp_uq.model.coulomb import BASIS, Coulomb
from nnp_uq.training.charges.kinds import neutral_ions
from nnp_uq.training.charges.ridge import Ridge

# Partial charges depend on their scheme and basis. They settle what the dipoles leave open.
_CHARGE_WEIGHT = 0.015  # Å
# How large each sort of weight is expected to be.
_ION, _BY_DISTANCE, _BY_BOND, _BY_DENSITY, _BY_EXCESS = 10.0, 1.0, 2.0, 0.5, 2.0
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
    count: int
    dipoles: np.ndarray  # their rows
    targets: np.ndarray  # their values, for each origin that an ion's dipole may be about


def has_dipole(frame: Frame) -> bool:
    return frame.dipole is not None and not frame.atoms.pbc.any()


def fitted_to_moments(blank: Coulomb, frames: Sequence[Frame], every: Sequence[Frame]) -> Coulomb:
    """`every` label counts for which molecules are neutral."""
    elements = elements_of(every)
    ions = _ION * neutral_ions(np.eye(len(blank.ions))[elements], every)
    rows = _rows(blank, ions, frames)
    is_used = rows.gram.diagonal() + np.square(rows.dipoles).sum(0) > 1e-14
    weights, left_out, noise = _solved(rows, is_used)
    if len(ions) and not has_metal(elements):
        is_used[: len(ions)] = False
        if noise > _WORTH_IONS * (plain := _solved(rows, is_used))[2]:
            weights, left_out, _ = plain
    term = _with_weights(blank, ions, weights)
    if not len(left_out):
        return replace(term, is_determined=True, relative_error=_SCHEME_ERROR)
    error = float(np.sqrt(np.mean(left_out**2)))
    share = min(2 * error / (float(np.std(rows.targets[0])) + 1e-12), 1.0)
    return replace(term, is_determined=True, relative_error=share, dipole_error=error)


def _solved(rows: Rows, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The weights, each dipole's error had it been left out, and the noise."""
    dipoles = rows.dipoles[:, is_used]
    gram, fits = rows.gram[np.ix_(is_used, is_used)] + dipoles.T @ dipoles, []
    for target in np.unique(rows.targets, axis=0) if len(dipoles) else rows.targets[:1]:
        overlaps, squares = rows.overlaps[is_used] + target @ dipoles, target @ target
        ridge = Ridge.of(gram, overlaps, rows.squares + squares, rows.count + len(target))
        fits.append((ridge, overlaps, target))
    ridge, overlaps, target = min(fits, key=lambda fit: fit[0].cost)
    weights = np.zeros(len(is_used))
    weights[is_used] = own = ridge.solution(overlaps)
    left_out = (target - dipoles @ own) / np.maximum(1 - ridge.leverages(dipoles), 1e-6)
    return weights, left_out, ridge.noise


def _rows(blank: Coulomb, ions: np.ndarray, frames: Sequence[Frame]) -> Rows:
    gram, overlaps, squares, count, dipoles, targets = 0.0, 0.0, 0.0, 0, [], []
    for batch in in_batches(frames):
        columns, wanted = [], []
        for frame, slopes in zip(batch, _slopes(blank, ions, batch), strict=True):
            atoms, total = frame.atoms, frame.charge
            if frame.charges is not None:
                columns.append(_CHARGE_WEIGHT * slopes)
                wanted.append(_CHARGE_WEIGHT * (frame.charges - total / len(atoms)))
            if has_dipole(frame):
                centroid, weight = atoms.positions.mean(0), len(atoms) ** -0.5
                nuclear = np.average(atoms.positions, 0, atoms.numbers)
                origins = np.array([0 * centroid, atoms.get_center_of_mass(), nuclear])
                dipoles.append(weight * (atoms.positions - centroid).T @ slopes)
                targets.append(weight * (frame.dipole + total * (origins - centroid)))
        rows = np.concatenate([*columns, slopes[:0]])
        values = np.concatenate([*wanted, np.empty(0)])
        gram, overlaps = gram + rows.T @ rows, overlaps + values @ rows
        squares, count = squares + values @ values, count + len(values)
    joined_targets = np.concatenate([*targets, np.empty((3, 0))], 1)
    sums = np.asarray(gram), np.asarray(overlaps), squares, count
    return Rows(*sums, np.concatenate([*dipoles, slopes[:0]]), joined_targets)


def _slopes(blank: Coulomb, ions: np.ndarray, frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    """Of each frame's charges, by the free weights."""
    pairs = joined([frame.pairs(blank.cutoff).charged(frame.charge) for frame in frames])
    found, count = Transfers(blank, pairs), len(blank.by_bond)
    size, kinds, plain = len(pairs.numbers), found.kinds, found.densities[..., 0]
    by_distance = np.eye(count)[kinds][:, :, None, None] * plain[:, None]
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
    return np.r_[np.full(2 * kinds * BASIS, _BY_DENSITY), _BY_BOND, _BY_EXCESS]


def _with_weights(blank: Coulomb, ions: np.ndarray, weights: np.ndarray) -> Coulomb:
    count, by_distance = len(blank.by_bond), np.zeros_like(blank.by_distance)
    as_ions, upper, by_bond = np.split(weights, [len(ions), len(weights) - blank.by_bond.size])
    by_distance[np.triu_indices(count, 1)] = _BY_DISTANCE * upper.reshape(-1, BASIS)
    return replace(
        blank,
        ions=as_ions @ ions,
        by_distance=by_distance - by_distance.swapaxes(0, 1),
        by_bond=by_bond.reshape(blank.by_bond.shape) * _scales(count),
    )
