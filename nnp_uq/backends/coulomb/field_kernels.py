"""Loops for `field.py` and `mesh.py`: over all pairs, and between atoms and a mesh."""

import math

import numpy as np
from ase import units

from nnp_uq.backends.inference import FORCES, VIRIAL
from nnp_uq.backends.jit import entry, inlined

COULOMB = units.Hartree * units.Bohr
WIDTH = 1.0  # Å, the standard deviation of each Gaussian charge
ORDER = 8  # of the B-splines that lay a charge on the mesh
_POINT_LIKE = 12 * WIDTH
_FORCES, _VIRIAL = FORCES.start, VIRIAL.start


@entry
def sum_pairs(
    positions: np.ndarray, charges: np.ndarray, start: int, table: np.ndarray
) -> np.ndarray:
    """The potentials of the atoms from `start` on that the table has rows for. It gets the rest."""
    potentials, peak = np.empty(len(table)), 1 / (math.sqrt(math.pi) * WIDTH)
    for row in range(len(table)):
        i = start + row
        potential = peak * charges[i]
        for j in range(len(charges)):
            if j == i:
                continue
            x, y = positions[j, 0] - positions[i, 0], positions[j, 1] - positions[i, 1]
            z = positions[j, 2] - positions[i, 2]
            squared = x * x + y * y + z * z
            length = math.sqrt(squared)
            value, tail = 1 / length, 0.0
            if length < _POINT_LIKE:
                value *= math.erf(length / (2 * WIDTH))
                tail = peak * math.exp(-squared / (2 * WIDTH) ** 2)
            potential += value * charges[j]
            slope, vector = COULOMB * charges[i] * charges[j] * (tail - value) / squared, (x, y, z)
            for axis in range(3):
                table[row, _FORCES + axis] += slope * vector[axis]
                for other in range(3):
                    table[row, _VIRIAL + 3 * axis + other] += (
                        0.5 * slope * vector[axis] * vector[other]
                    )
        potentials[row] = COULOMB * potential
    return potentials


@inlined
def _weigh(place: float, size: int, weights: np.ndarray, slopes: np.ndarray) -> int:
    """Of the mesh points from the one that it returns, by Cox and de Boor's recursion."""
    corner = math.floor(place)
    t = place - corner
    weights[0] = 1.0
    for degree in range(1, ORDER):
        weights[degree] = 0.0
        if degree == ORDER - 1:
            slopes[0] = -weights[0]
            for n in range(1, ORDER):
                slopes[n] = weights[n - 1] - weights[n]
        scale = 1 / degree
        for n in range(degree, 0, -1):
            weights[n] = scale * ((t + degree - n) * weights[n - 1] + (n + 1 - t) * weights[n])
        weights[0] *= scale * (1 - t)
    return int(corner) % size


@entry
def spread(places: np.ndarray, charges: np.ndarray, mesh: np.ndarray) -> None:
    """`places` are in mesh points. The last axis has ORDER spare ones, which wrap round."""
    rows, columns, size = mesh.shape[0], mesh.shape[1], mesh.shape[2] - ORDER
    u, v, w, unused = np.empty(ORDER), np.empty(ORDER), np.empty(ORDER), np.empty(ORDER)
    flat = mesh.reshape(-1)
    for atom in range(len(charges)):
        i, j = _weigh(places[atom, 0], rows, u, unused), _weigh(places[atom, 1], columns, v, unused)
        k = _weigh(places[atom, 2], size, w, unused)
        line = (w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])
        for a in range(ORDER):
            row = i + a - rows * (i + a >= rows)
            for b in range(ORDER):
                column = j + b - columns * (j + b >= columns)
                at = np.uint64((row * columns + column) * (size + ORDER) + k)
                share = charges[atom] * u[a] * v[b]
                for c in range(ORDER):
                    flat[at + np.uint64(c)] += share * line[c]


@entry
def gather(places: np.ndarray, mesh: np.ndarray) -> np.ndarray:
    """(N, 4): the mesh's value at each place, and its gradient by that."""
    rows, columns, size = mesh.shape[0], mesh.shape[1], mesh.shape[2] - ORDER
    u, v, w = np.empty(ORDER), np.empty(ORDER), np.empty(ORDER)
    du, dv, dw = np.empty(ORDER), np.empty(ORDER), np.empty(ORDER)
    found, lines, flat = np.empty((len(places), 4)), np.empty((3, ORDER)), mesh.reshape(-1)
    for atom in range(len(places)):
        i, j = _weigh(places[atom, 0], rows, u, du), _weigh(places[atom, 1], columns, v, dv)
        k = _weigh(places[atom, 2], size, w, dw)
        lines[:] = 0
        for a in range(ORDER):
            row = i + a - rows * (i + a >= rows)
            for b in range(ORDER):
                column = j + b - columns * (j + b >= columns)
                at = np.uint64((row * columns + column) * (size + ORDER) + k)
                plain, by_row, by_column = u[a] * v[b], du[a] * v[b], u[a] * dv[b]
                for c in range(ORDER):
                    value = flat[at + np.uint64(c)]
                    lines[0, c] += plain * value
                    lines[1, c] += by_row * value
                    lines[2, c] += by_column * value
        value = x = y = z = 0.0
        for c in range(ORDER):
            value, z = value + w[c] * lines[0, c], z + dw[c] * lines[0, c]
            x, y = x + w[c] * lines[1, c], y + w[c] * lines[2, c]
        found[atom, 0], found[atom, 1], found[atom, 2], found[atom, 3] = value, x, y, z
    return found
