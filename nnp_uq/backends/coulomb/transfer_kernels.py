"""Loops over pairs and atoms for `charges.py`. Each pair is listed once, and acts on both ends."""

import math

import numpy as np

from nnp_uq.backends.inference import FORCES, VIRIAL
from nnp_uq.backends.jit import entry, inlined
from nnp_uq.model.coulomb import BASIS

_FORCES, _VIRIAL = FORCES.start, VIRIAL.start
_SHORTEST = 0.7  # Å, where the first radial function has its top
# In sums of covalent radii: a bond is whole up to the first, and gone at the second.
_WHOLE, _GONE = 1.15, 1.9
Five = tuple[float, float, float, float, float]


@inlined
def _radial(length: float, cutoff: float) -> tuple[Five, Five]:
    """And their slopes. They are Bernstein's of degree 7, less those that end too steeply."""
    rate = 1 / (cutoff - _SHORTEST)
    x = (length - _SHORTEST) * rate
    y = 1 - x
    xx, yy = x * x, y * y
    a, b, c = yy * yy * yy, 6 * x * yy * yy * y, 15 * xx * yy * yy
    d, e = 20 * xx * x * yy * y, 15 * xx * xx * yy
    values = y * a, x * a + y * b, x * b + y * c, x * c + y * d, x * d + y * e
    rate *= 7
    return values, (-rate * a, rate * (a - b), rate * (b - c), rate * (c - d), rate * (d - e))


@inlined
def _direction(vectors: np.ndarray, pair: int) -> tuple[float, float, float, float]:
    x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
    length = math.sqrt(x * x + y * y + z * z)
    return length, x / length, y / length, z / length


@inlined
def _bond(length: float, radii: float) -> tuple[float, float]:
    """From 1 to 0, and its slope."""
    rate = 1 / ((_GONE - _WHOLE) * radii)
    t = min(max((length - _WHOLE * radii) * rate, 0.0), 1.0)
    return 1 - t * t * t * (10 - 15 * t + 6 * t * t), -30 * rate * (t * (1 - t)) ** 2


@entry
def survey(
    first: np.ndarray,
    second: np.ndarray,
    vectors: np.ndarray,
    kinds: np.ndarray,
    radii: np.ndarray,
    cutoff: float,
    densities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill the densities (N, K, BASIS, 4). The bonded pairs, with strength, slope and direction."""
    bonded, bonds, count = np.empty(len(first), np.int64), np.empty((len(first), 5)), 0
    for pair in range(len(first)):
        i, j = first[pair], second[pair]
        length, x, y, z = _direction(vectors, pair)
        values, _ = _radial(length, cutoff)
        a, b = kinds[i], kinds[j]
        for n in range(BASIS):
            value = values[n]
            densities[i, b, n, 0] += value
            densities[i, b, n, 1] += value * x
            densities[i, b, n, 2] += value * y
            densities[i, b, n, 3] += value * z
            densities[j, a, n, 0] += value
            densities[j, a, n, 1] -= value * x
            densities[j, a, n, 2] -= value * y
            densities[j, a, n, 3] -= value * z
        size = min(radii[i] + radii[j], cutoff / _GONE)
        if length < _GONE * size:
            bonded[count] = pair
            bonds[count, 0], bonds[count, 1] = _bond(length, size)
            bonds[count, 2], bonds[count, 3], bonds[count, 4] = x, y, z
            count += 1
    return bonded[:count].copy(), bonds[:count].copy()


@entry
def offer(
    kinds: np.ndarray, excess: np.ndarray, densities: np.ndarray, by_bond: np.ndarray
) -> np.ndarray:
    """(N, K, 4): what an atom gives a bonded one of each kind, plain and by the direction."""
    atoms, count = densities.shape[:2]
    offers, width = np.empty((atoms, count, 4)), count * BASIS
    for i in range(atoms):
        a = kinds[i]
        for b in range(count):
            plain, x, y, z = by_bond[a, b, -2] + by_bond[a, b, -1] * excess[i], 0.0, 0.0, 0.0
            for c in range(count):
                for n in range(BASIS):
                    plain += by_bond[a, b, c * BASIS + n] * densities[i, c, n, 0]
                    along = by_bond[a, b, width + c * BASIS + n]
                    x += along * densities[i, c, n, 1]
                    y += along * densities[i, c, n, 2]
                    z += along * densities[i, c, n, 3]
            offers[i, b, 0], offers[i, b, 1], offers[i, b, 2], offers[i, b, 3] = plain, x, y, z
    return offers


@entry
def read_out(kinds: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Offers, as `offer` gives them."""
    offers = np.zeros((len(kinds), weights.shape[1], 4))
    for i in range(len(kinds)):
        for b in range(weights.shape[1]):
            total = weights[kinds[i], b, -1]
            for feature in range(features.shape[1]):
                total += weights[kinds[i], b, feature] * features[i, feature]
            offers[i, b, 0] = total
    return offers


@inlined
def _flow(
    offers: np.ndarray, i: int, j: int, a: int, b: int, bonds: np.ndarray, bond: int
) -> tuple[float, float, float, float]:
    """From i to j along a whole bond, and its gradient by the direction."""
    x, y = offers[i, b, 1] + offers[j, a, 1], offers[i, b, 2] + offers[j, a, 2]
    z = offers[i, b, 3] + offers[j, a, 3]
    along = x * bonds[bond, 2] + y * bonds[bond, 3] + z * bonds[bond, 4]
    return offers[i, b, 0] - offers[j, a, 0] + along, x, y, z


@entry
def transfer(
    first: np.ndarray,
    second: np.ndarray,
    kinds: np.ndarray,
    bonded: np.ndarray,
    bonds: np.ndarray,
    offers: np.ndarray,
) -> np.ndarray:
    charges = np.zeros(len(kinds))
    for bond, pair in enumerate(bonded):
        i, j = first[pair], second[pair]
        flow = bonds[bond, 0] * _flow(offers, i, j, kinds[i], kinds[j], bonds, bond)[0]
        charges[i] -= flow
        charges[j] += flow
    return charges


@inlined
def _pull(
    table: np.ndarray,
    i: int,
    j: int,
    vectors: np.ndarray,
    pair: int,
    slope: tuple[float, float, float],
) -> None:
    for axis in range(3):
        table[i, _FORCES + axis] += slope[axis]
        table[j, _FORCES + axis] -= slope[axis]
        for other in range(3):
            half = 0.5 * vectors[pair, other] * slope[axis]
            table[i, _VIRIAL + 3 * other + axis] += half
            table[j, _VIRIAL + 3 * other + axis] += half


@entry
def transfer_backward(
    first: np.ndarray,
    second: np.ndarray,
    vectors: np.ndarray,
    kinds: np.ndarray,
    bonded: np.ndarray,
    bonds: np.ndarray,
    offers: np.ndarray,
    potentials: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Add the forces and virials at fixed offers. The offers' gradient."""
    offers_bar = np.zeros_like(offers)
    for bond, pair in enumerate(bonded):
        i, j = first[pair], second[pair]
        a, b, drop = kinds[i], kinds[j], potentials[j] - potentials[i]
        flow, u, v, w = _flow(offers, i, j, a, b, bonds, bond)
        length, x, y, z = _direction(vectors, pair)
        flow_bar = drop * bonds[bond, 0]
        offers_bar[i, b, 0] += flow_bar
        offers_bar[j, a, 0] -= flow_bar
        for axis in range(1, 4):
            offers_bar[i, b, axis] += flow_bar * bonds[bond, 1 + axis]
            offers_bar[j, a, axis] += flow_bar * bonds[bond, 1 + axis]
        turn = flow_bar / length
        stretch = drop * flow * bonds[bond, 1] - turn * (u * x + v * y + w * z)
        slope = stretch * x + turn * u, stretch * y + turn * v, stretch * z + turn * w
        _pull(table, i, j, vectors, pair, slope)
    return offers_bar


@entry
def offer_backward(
    kinds: np.ndarray,
    offers_bar: np.ndarray,
    potentials: np.ndarray,
    by_distance: np.ndarray,
    by_bond: np.ndarray,
    out: np.ndarray,
) -> None:
    """The densities' gradient."""
    atoms, count = offers_bar.shape[:2]
    for i in range(atoms):
        a = kinds[i]
        for c in range(count):
            for n in range(BASIS):
                plain, x, y, z = potentials[i] * by_distance[a, c, n], 0.0, 0.0, 0.0
                for b in range(count):
                    plain += by_bond[a, b, c * BASIS + n] * offers_bar[i, b, 0]
                    along = by_bond[a, b, (count + c) * BASIS + n]
                    x += along * offers_bar[i, b, 1]
                    y += along * offers_bar[i, b, 2]
                    z += along * offers_bar[i, b, 3]
                out[i, c, n, 0], out[i, c, n, 1], out[i, c, n, 2], out[i, c, n, 3] = plain, x, y, z


@entry
def survey_backward(
    first: np.ndarray,
    second: np.ndarray,
    vectors: np.ndarray,
    kinds: np.ndarray,
    cutoff: float,
    bar: np.ndarray,
    table: np.ndarray,
) -> None:
    """Add the forces and virials that the densities' gradient gives."""
    for pair in range(len(first)):
        i, j = first[pair], second[pair]
        length, x, y, z = _direction(vectors, pair)
        values, slopes = _radial(length, cutoff)
        a, b, stretch, u, v, w = kinds[i], kinds[j], 0.0, 0.0, 0.0, 0.0
        for n in range(BASIS):
            p, q = bar[i, b, n, 1] - bar[j, a, n, 1], bar[i, b, n, 2] - bar[j, a, n, 2]
            r = bar[i, b, n, 3] - bar[j, a, n, 3]
            stretch += slopes[n] * (bar[i, b, n, 0] + bar[j, a, n, 0] + p * x + q * y + r * z)
            u, v, w = u + values[n] * p, v + values[n] * q, w + values[n] * r
        u, v, w = u / length, v / length, w / length
        stretch -= u * x + v * y + w * z
        _pull(table, i, j, vectors, pair, (stretch * x + u, stretch * y + v, stretch * z + w))


@entry
def connect(
    first: np.ndarray, second: np.ndarray, vectors: np.ndarray, atoms: int, reach: float
) -> np.ndarray:
    """For each atom, the lowest one that pairs within the reach link it to."""
    roots = np.arange(atoms)
    for pair in range(len(first)):
        i, j = roots[first[pair]], roots[second[pair]]
        x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
        if i != j and x * x + y * y + z * z < reach * reach:
            while roots[i] != i:
                roots[i] = roots[roots[i]]
                i = roots[i]
            while roots[j] != j:
                roots[j] = roots[roots[j]]
                j = roots[j]
            roots[max(i, j)] = roots[first[pair]] = roots[second[pair]] = min(i, j)
    for atom in range(atoms):
        roots[atom] = roots[roots[atom]]
    return roots
