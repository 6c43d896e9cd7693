"""From pairs to the kernels' lists of neighbours, and from a list with a skin to pairs."""

import numpy as np

from nnp_uq.backends.inference import FORCES, VIRIAL
from nnp_uq.backends.jit import entry, inlined, kernel
from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import BOND, RADIUS, Bonds, Links, Span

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
) -> tuple[Links, int]:
    """The links, and the most neighbours of any atom. `bonds` takes note.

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
    reverses = np.empty(len(neighbours), np.uint32)
    for bond in range(bonds.known[0]):
        bonds.reach[bond, 0], bonds.reach[bond, 1] = np.inf, 0
    for pair in range(len(first)):
        i, j, x, y, z = first[pair], second[pair], *_row(vectors, pair)
        _note(bonds, numbers[i], numbers[j], x * x + y * y + z * z)
        radii = constants[numbers[i], RADIUS] + constants[numbers[j], RADIUS]
        there = free[i]
        for _ in range(ways):
            slot = free[i]
            reverses[slot], reverses[there] = there, slot
            free[i], neighbours[slot] = slot + 1, j
            directed[0, slot], directed[1, slot], directed[2, slot] = x, y, z
            directed[BOND, slot] = radii
            i, j, x, y, z = j, i, -x, -y, -z
    for row in range(4):
        for spare in range(len(neighbours), directed.shape[1]):
            directed[row, spare] = 1
    vectors_bar = np.empty((len(neighbours), 4), np.float32)
    return Links(starts, neighbours, reverses, directed, vectors_bar, numbers), most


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


@kernel
def gather_forces(span: Span, links: Links, table: np.ndarray) -> None:
    """Each atom's own, so that the order of the sums does not depend on the threads."""
    bar, vectors = links.vectors_bar, links.vectors
    for atom in range(*span):
        fx = fy = fz = xx = xy = xz = yx = yy = yz = zx = zy = zz = 0.0
        for slot in range(links.starts[atom], links.starts[atom + 1]):
            back = links.reverses[slot]
            a, b = np.float64(bar[slot, 0]) - bar[back, 0], np.float64(bar[slot, 1]) - bar[back, 1]
            c = np.float64(bar[slot, 2]) - bar[back, 2]
            x, y, z = vectors[0, slot], vectors[1, slot], vectors[2, slot]
            fx, fy, fz = fx + a, fy + b, fz + c
            xx, xy, xz = xx + x * a, xy + x * b, xz + x * c
            yx, yy, yz = yx + y * a, yy + y * b, yz + y * c
            zx, zy, zz = zx + z * a, zy + z * b, zz + z * c
        for axis, force in enumerate((fx, fy, fz)):
            table[atom, _FORCES + axis] = force
        for column, twice in enumerate((xx, xy, xz, yx, yy, yz, zx, zy, zz)):
            table[atom, _VIRIAL + column] = 0.5 * twice


@entry
def scatter_forces(links: Links, table: np.ndarray) -> None:
    """Of edges that go one way. The way back is another edge, perhaps another rank's."""
    table[:, _FORCES:_END] = 0
    for i in range(len(table)):
        for slot in range(links.starts[i], links.starts[i + 1]):
            j = links.neighbours[slot]
            for axis in range(3):
                slope = np.float64(links.vectors_bar[slot, axis])
                table[i, _FORCES + axis] += slope
                table[j, _FORCES + axis] -= slope
                for other in range(3):
                    half = 0.5 * links.vectors[other, slot] * slope
                    table[i, _VIRIAL + 3 * other + axis] += half
                    table[j, _VIRIAL + 3 * other + axis] += half


@entry
def farthest_move(positions: np.ndarray, earlier: np.ndarray) -> float:
    """Infinite if a position is not finite."""
    most = 0.0
    for atom in range(len(positions)):
        (x, y, z), (a, b, c) = _row(positions, atom), _row(earlier, atom)
        squared = (x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2
        most = max(most, squared if squared == squared else np.inf)
    return most**0.5


@entry
def select(
    candidates: np.ndarray, positions: np.ndarray, cell: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Of rows (i, j, three cell shifts), the pairs within the cutoff, and the least distance²."""
    first, second = np.empty(len(candidates), np.int64), np.empty(len(candidates), np.int64)
    vectors, count, least = np.empty((len(candidates), 3)), 0, np.inf
    for row in range(len(candidates)):
        i, j = candidates[row, 0], candidates[row, 1]
        x, y = positions[j, 0] - positions[i, 0], positions[j, 1] - positions[i, 1]
        z = positions[j, 2] - positions[i, 2]
        a, b, c = candidates[row, 2], candidates[row, 3], candidates[row, 4]
        if a | b | c:
            x += a * cell[0, 0] + b * cell[1, 0] + c * cell[2, 0]
            y += a * cell[0, 1] + b * cell[1, 1] + c * cell[2, 1]
            z += a * cell[0, 2] + b * cell[1, 2] + c * cell[2, 2]
        vectors[count, 0], vectors[count, 1], vectors[count, 2] = x, y, z
        squared = x * x + y * y + z * z
        first[count], second[count], least = i, j, min(least, squared)
        count += squared < cutoff * cutoff
    return first[:count], second[:count], vectors[:count], least
