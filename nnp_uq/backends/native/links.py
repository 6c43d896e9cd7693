"""From pairs to the kernels' lists of neighbours, and from a list with a skin to pairs."""

import numpy as np

from nnp_uq.backends.inference import FORCES, VIRIAL
from nnp_uq.backends.jit import entry, inlined
from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import BOND, RADIUS, Bonds, Links

_FORCES, _VIRIAL, _END = FORCES.start, VIRIAL.start, VIRIAL.stop
_NO_KNOTS = 2**30


@entry
def link(
    first: np.ndarray,
    second: np.ndarray,
    vectors: np.ndarray,
    numbers: np.ndarray,
    constants: np.ndarray,
    bonds: Bonds,
    ways: int,
) -> tuple[Links, np.ndarray, int]:
    """The links, each pair's slots, and the most neighbours of any atom. `bonds` takes note.

    With two `ways` a pair is listed once. With one it is an edge of its first atom alone.
    """
    starts, most = np.zeros(len(numbers) + 1, np.int64), 0
    for pair in range(len(first)):
        starts[first[pair] + 1] += 1
        starts[second[pair] + 1] += ways - 1
    for atom in range(len(numbers)):
        most = max(most, starts[atom + 1])
        starts[atom + 1] += starts[atom]
    free, neighbours = starts.copy(), np.empty(ways * len(first), np.uint32)
    directed = np.empty((4, len(neighbours) + LANES), np.float32)
    slots = np.empty((len(first), 2), np.int64)
    for bond in range(bonds.known[0]):
        bonds.reach[bond, 0], bonds.reach[bond, 1] = np.inf, 0
    for pair in range(len(first)):
        i, j, x, y, z = first[pair], second[pair], *_row(vectors, pair)
        _note(bonds, numbers[i], numbers[j], x * x + y * y + z * z)
        radii = constants[numbers[i], RADIUS] + constants[numbers[j], RADIUS]
        for way in range(ways):
            slots[pair, way] = slot = free[i]
            free[i], neighbours[slot] = slot + 1, j
            directed[0, slot], directed[1, slot], directed[2, slot] = x, y, z
            directed[BOND, slot] = radii
            i, j, x, y, z = j, i, -x, -y, -z
    for row in range(4):
        for spare in range(len(neighbours), directed.shape[1]):
            directed[row, spare] = 1
    vectors_bar = np.empty((len(neighbours), 4), np.float32)
    return Links(starts, neighbours, directed, vectors_bar, numbers), slots, most


@inlined
def _row(vectors: np.ndarray, row: int) -> tuple[float, float, float]:
    return vectors[row, 0], vectors[row, 1], vectors[row, 2]


@inlined
def _note(bonds: Bonds, one: int, other: int, squared: float) -> None:
    if bonds.rows[one, other] < 0:
        for receiver, sender in ((one, other), (other, one)):
            if bonds.rows[receiver, sender] < 0:
                bonds.rows[receiver, sender] = bond = bonds.known[0]
                bonds.known[0] += 1
                bonds.elements[bond, 0], bonds.elements[bond, 1] = receiver, sender
                bonds.reach[bond, 0], bonds.reach[bond, 1] = np.inf, 0
                bonds.filled[bond, 0], bonds.filled[bond, 1] = _NO_KNOTS, 0
    bond = bonds.rows[one, other]
    bonds.reach[bond, 0] = min(bonds.reach[bond, 0], squared)
    bonds.reach[bond, 1] = max(bonds.reach[bond, 1], squared)


@entry
def sum_forces(
    first: np.ndarray,
    second: np.ndarray,
    vectors: np.ndarray,
    slots: np.ndarray,
    vectors_bar: np.ndarray,
    table: np.ndarray,
) -> None:
    """For all atoms at once, so that the order of the sums does not depend on the threads."""
    for atom in range(len(table)):
        for column in range(_FORCES, _END):
            table[atom, column] = 0
    for pair in range(len(first)):
        i, j, vector = first[pair], second[pair], _row(vectors, pair)
        for axis in range(3):
            slope = float(vectors_bar[slots[pair, 0], axis]) - vectors_bar[slots[pair, 1], axis]
            table[i, _FORCES + axis] += slope
            table[j, _FORCES + axis] -= slope
            for other in range(3):
                half = 0.5 * vector[other] * slope
                table[i, _VIRIAL + 3 * other + axis] += half
                table[j, _VIRIAL + 3 * other + axis] += half


@entry
def select(
    candidates: np.ndarray, positions: np.ndarray, cell: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Of rows (i, j, three cell shifts), the pairs within the cutoff, and the least distance²."""
    first, second = np.empty(len(candidates), np.int64), np.empty(len(candidates), np.int64)
    vectors, count, least = np.empty((len(candidates), 3)), 0, np.inf
    for row in range(len(candidates)):
        i, j, squared = candidates[row, 0], candidates[row, 1], 0.0
        for axis in range(3):
            part = positions[j, axis] - positions[i, axis]
            for side in range(3):
                part += candidates[row, 2 + side] * cell[side, axis]
            vectors[count, axis] = part
            squared += part * part
        first[count], second[count], least = i, j, min(least, squared)
        count += squared < cutoff * cutoff
    return first[:count], second[:count], vectors[:count], least
