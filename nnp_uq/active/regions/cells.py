"""A region as a small periodic cell (Hodapp and Shapeev, 2020).

Its vectors are the translations that best map the surroundings onto themselves, so that a crystal
has no seam but its heat's.
"""

from itertools import product

import numpy as np
from ase import Atoms
from scipy.spatial import KDTree

from nnp_uq.active.regions.matter import Matter, Surroundings
from nnp_uq.active.regions.seams import SEAM, Spacing, depths
from nnp_uq.data.records import Region

# Of the side of a cube that holds the atoms: the lengths that are tried, and their cone's cosine.
_SHORTEST, _LONGEST, _CONE = 0.7, 1.25, 0.88
_PLAIN_LENGTHS = (0.7, 0.8, 0.9, 0.95, 1.0, 1.1)
_ANCHORS, _KEPT = 3, 8
_LOST = 1.0  # Å from any like atom, at which a translated one has no match
# A cell of twice the volume is worth this much more mismatch, in Å².
_WORTH_OF_SIZE = 0.15
_MARGIN = 0.6  # Å beyond a face, from which atoms may fill a gap
_CORE_DEPTH = 2.9  # Å from every face: no bond of such an atom crosses a seam
_LEAST_SHARE = 0.1  # of an element that counts in a compound, and is no dopant


def cut_cell(
    matter: Matter, centre: int, most: int, charges: np.ndarray | None
) -> tuple[Atoms, Region]:
    """With the atoms' formal `charges` it is neutral if it can be. Without, it has the formula."""
    axes = np.linalg.qr(matter.box.cell.complete().array.T)[0].T
    nearby = matter.holding(centre, 3 * most).positions
    side = 2 * np.sort(np.abs(nearby @ axes.T).max(1))[min(most, len(nearby) - 1)]
    near = matter.around(centre, 1.6 * side)
    spacing, middles = Spacing(near), _middles(near)
    options = [
        _translations(near, axis, side, np.abs(near.positions @ axes.T).max(1)) for axis in axes
    ]
    cells = np.array([[vector for vector, _ in choice] for choice in product(*options)])
    mismatches = np.array([sum(each for _, each in choice) / 3 for choice in product(*options)])
    heights = 1 / np.linalg.norm(np.linalg.inv(cells), axis=1)
    # The narrowest way across counts most: it says how much of the centre's surroundings is whole.
    sizes = np.log2(np.abs(np.linalg.det(cells))) + 3 * np.log2(heights.min(1))
    for cell in [*cells[np.argsort(mismatches - _WORTH_OF_SIZE * sizes / 2)], 0.5 * side * axes]:
        if (depths(middles, cell) > 0).sum() <= 1.1 * most:
            kept = _filling(near, middles, cell, spacing)
            if charges is None:
                kept = _balanced(matter, near, kept)
            else:
                is_outer = depths(middles[kept], cell) < _CORE_DEPTH
                kept = kept[_neutral(near.units[kept], charges[near.indices[kept]], is_outer)]
            if len(kept) <= most:
                break
    kept = kept[np.isin(near.units[kept], near.units[kept[most:]], invert=True)]
    kept.sort()
    atoms = Atoms(near.numbers[kept], near.positions[kept], cell=cell, pbc=True)
    inner = depths(atoms.positions, cell)
    core = inner > min(_CORE_DEPTH, inner[0] - 1e-6)
    spacing.push_apart(atoms, near.units[kept], inner < SEAM)
    atoms.translate(cell.sum(0) / 2)
    return atoms, Region(near.indices[kept], core)


def _middles(near: Surroundings) -> np.ndarray:
    """Of each atom's unit. The centre's counts as the centre."""
    _, own, sizes = np.unique(near.units, return_inverse=True, return_counts=True)
    middles = np.stack([np.bincount(own, x) / sizes for x in near.positions.T], 1)[own]
    return middles * (near.units != near.units[0])[:, None]


def _translations(
    near: Surroundings, axis: np.ndarray, side: float, extents: np.ndarray
) -> list[tuple[np.ndarray, float]]:
    """Vectors along about that axis, each with how ill the two sides of its seam would fit."""
    # Unlike atoms are far apart in a fourth dimension.
    points = np.c_[near.positions, 10 * _LOST * near.numbers]
    is_probe = (extents < side / 2) & (near.positions @ axis < -side / 6)
    vectors = [length * side * axis for length in _PLAIN_LENGTHS]
    if not is_probe.any():  # The seam lies in a vacuum.
        return [(vector, 0.0) for vector in vectors]
    for anchor in np.flatnonzero(is_probe)[:_ANCHORS]:
        steps = near.positions[near.numbers == near.numbers[anchor]] - near.positions[anchor]
        lengths = np.linalg.norm(steps, axis=1)
        is_fit = (lengths > _SHORTEST * side) & (lengths < _LONGEST * side)
        vectors += [*steps[is_fit & (steps @ axis > _CONE * lengths)]]
    tree, shifts = KDTree(points), np.c_[vectors, np.zeros(len(vectors))]
    moved = points[is_probe] + shifts[:, None]
    distances, matches = tree.query(moved, distance_upper_bound=_LOST)
    is_matched = np.isfinite(distances)[..., None]
    gaps = (points[matches % len(points)] - moved) * is_matched
    means = gaps.sum(1) / np.maximum(is_matched.sum(1), 1)  # the anchor's own displacement
    squares = np.where(is_matched[..., 0], np.square(gaps - means[:, None]).sum(2), _LOST**2)
    mismatches, refined = squares.mean(1), (shifts + means)[:, :3]
    chosen: list[int] = []
    for index in np.argsort(mismatches, kind="stable"):
        if all(np.linalg.norm(refined[index] - refined[other]) > _LOST / 2 for other in chosen):
            chosen.append(index)
    chosen = [*chosen[:_KEPT], *(n for n in range(len(_PLAIN_LENGTHS)) if n not in chosen[:_KEPT])]
    return [(refined[index], mismatches[index]) for index in chosen]


def _filling(
    near: Surroundings, middles: np.ndarray, cell: np.ndarray, spacing: Spacing
) -> np.ndarray:
    """Units from the inside out, without those that would run into another's image."""
    inner = depths(middles, cell)
    candidates = np.flatnonzero(inner > -_MARGIN)
    candidates = candidates[np.argsort(-inner[candidates], kind="stable")]
    clashes = spacing.clashes(near.positions[candidates], near.numbers[candidates], cell)
    units, is_kept = near.units[candidates], np.zeros(len(candidates), bool)
    for unit in dict.fromkeys(units.tolist()):
        own = units == unit
        is_kept[own] = not clashes[own][:, is_kept].any()
    return candidates[is_kept]


def _neutral(units: np.ndarray, charges: np.ndarray, is_outer: np.ndarray) -> np.ndarray:
    """A mask of atoms, which come from the inside out: without outer ions that make up for a
    defect's charge, or a cut's. All, if no such ions do."""
    is_kept, excess = np.ones(len(units), bool), charges.sum()
    outer = dict.fromkeys(units[is_outer & (units != units[0])][::-1].tolist())
    ions = {unit: charges[units == unit].sum() for unit in outer}
    while excess:
        if not (alike := [unit for unit, charge in ions.items() if charge * excess > 0]):
            return np.ones(len(units), bool)
        unit = next((each for each in alike if abs(ions[each]) <= abs(excess)), alike[0])
        is_kept[units == unit], excess = False, excess - ions.pop(unit)
    return is_kept


def _balanced(matter: Matter, near: Surroundings, kept: np.ndarray) -> np.ndarray:
    """Without the outermost atoms that a compound has too many of."""
    numbers = matter.box.numbers[matter.sizes == 1]
    counts = np.bincount(numbers)
    elements = np.flatnonzero(counts >= max(_LEAST_SHARE * counts.sum(), 1))
    if len(elements) < 2 or not matter.is_covalent[np.isin(matter.box.numbers, elements)].any():
        return kept  # An alloy may have any composition.
    shares = counts[elements] / counts[elements].min()
    multiple = min(
        range(1, 7), key=lambda n: round(np.abs(n * shares - np.round(n * shares)).max() / n, 1)
    )
    formula = np.round(multiple * shares).astype(int)
    lone = matter.sizes[near.indices[kept]] == 1
    own = [np.flatnonzero(lone & (near.numbers[kept] == element)) for element in elements]
    whole = min(len(places) // count for places, count in zip(own, formula, strict=True))
    spare = [places[max(whole * count, 1) :] for places, count in zip(own, formula, strict=True)]
    return np.delete(kept, np.concatenate(spare))
