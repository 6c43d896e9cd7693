"""From pairs to the kernels' lists of neighbours, and from a list with a skin to pairs."""

import numpy as np

from nnp_uq.backends.native.jit import entry


@entry
def link(
    first: np.ndarray, second: np.ndarray, vectors: np.ndarray, atoms: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """`starts`, `neighbours` and `vectors` of `Links`, and the most neighbours of any atom."""
    starts, most = np.zeros(atoms + 1, np.int64), 0
    for pair in range(len(first)):
        starts[first[pair] + 1] += 1
        starts[second[pair] + 1] += 1
    for atom in range(atoms):
        most = max(most, starts[atom + 1])
        starts[atom + 1] += starts[atom]
    free, neighbours = starts.copy(), np.empty(2 * len(first), np.uint32)
    directed = np.empty((2 * len(first), 3), np.float32)
    for pair in range(len(first)):
        for own, other, sign in ((first[pair], second[pair], 1), (second[pair], first[pair], -1)):
            slot = free[own]
            free[own] += 1
            neighbours[slot] = other
            for axis in range(3):
                directed[slot, axis] = sign * vectors[pair, axis]
    return starts, neighbours, directed, most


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
