"""`training.step.Gradient` on the kernels, which have first derivatives alone.

The loss's gradient is that of Σ a × energy + the energy's slope along a direction in which the
atoms and cells are moved. One pass gives the errors, and so a and the direction. A second, a short
way along it, gives the slope as a difference.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.backends.jit import entry
from nnp_uq.backends.native.engine import Engine
from nnp_uq.backends.native.layout import Links, Wanted
from nnp_uq.data.pairs import Pairs

if TYPE_CHECKING:
    from nnp_uq.model.potential import Potential

_FORCES, _VIRIAL = FORCES.start, VIRIAL.start
# In Å. The error of the difference grows with it, and rounding's with its inverse.
_MOVE = 0.002
_IDLE = 1e9
_THERE = Wanted(forces=True, evidence=False, weights_bar=True)
_ALONG = Wanted(forces=False, evidence=False, weights_bar=True)


class NativeGradient:
    def __init__(self, potential: "Potential", names: Sequence[str]) -> None:
        self.engine = Engine(potential, names)

    def __call__(
        self,
        weights: np.ndarray,
        pairs: Pairs,
        forces: np.ndarray,
        totals: np.ndarray,
        smoothing: float,
        sign: int,
    ) -> tuple[float, float, np.ndarray]:
        """The loss, its gradient's norm, and that at unit norm. Opposite signs err oppositely.

        A row of `totals` has a frame's size, the weights of its energy, forces and virial, and
        then its energy and virial.
        """
        engine = self.engine
        engine.load(weights)
        engine.buffer_bar[:] = 0
        links = engine.link(pairs)
        spans, table = [(0, len(links.numbers))], engine.shared.table[: len(forces)]
        engine.sweep(links, spans, _THERE, engine.phases[:-1])
        seeds = engine.shared.seeds[: len(links.numbers)]
        loss, step = _displace(links, table, forces, totals, seeds, smoothing, sign * _MOVE)
        engine.sweep(links, spans, _ALONG, engine.phases[1:-2])
        engine.splines_backward()
        gradient = engine.packing.unpacked(engine.buffer_bar)
        norm = math.sqrt(np.einsum("i,i", gradient, gradient)) + 1e-20
        if abs(step) > _IDLE:  # No label pulls, and the difference is all rounding.
            return loss, 0.0, 0 * gradient
        return loss, norm / abs(step), gradient * np.float32(-sign / norm)


@entry
def _displace(
    links: Links,
    table: np.ndarray,
    forces: np.ndarray,
    totals: np.ndarray,
    seeds: np.ndarray,
    smoothing: float,
    move: float,
) -> tuple[float, float]:
    """Move the edges and turn the seeds for the second pass. The loss, and how far that went."""
    atoms, frames = len(forces), len(totals)
    shifts, owners = np.empty((atoms, 3)), np.empty(atoms, np.int64)
    slopes, loss, end = np.zeros((frames, 10)), 0.0, 0  # by each frame's energy and virial
    for frame in range(frames):
        size, begin = totals[frame, 0], end
        end += int(size)
        for atom in range(begin, end):
            owners[atom], squared = frame, smoothing
            for axis in range(3):
                shifts[atom, axis] = forces[atom, axis] - table[atom, _FORCES + axis]
                squared += shifts[atom, axis] ** 2
            loss += totals[frame, 2] / atoms * math.sqrt(squared)
            for axis in range(3):
                shifts[atom, axis] *= totals[frame, 2] / atoms / math.sqrt(squared)
            slopes[frame, 0] += table[atom, ENERGY]
            for column in range(9):
                slopes[frame, 1 + column] += table[atom, _VIRIAL + column]
        for first, last, weight, scale in ((0, 1, 1, size), (1, 10, 3, size * size)):
            squared = smoothing
            for column in range(first, last):
                slopes[frame, column] -= totals[frame, 4 + column]
                squared += slopes[frame, column] ** 2 / scale
            loss += totals[frame, weight] / frames * math.sqrt(squared)
            for column in range(first, last):
                slopes[frame, column] *= totals[frame, weight] / frames / math.sqrt(squared) / scale

    moves, longest = np.empty((len(links.neighbours), 3)), 1e-30
    for atom in range(atoms):
        # A seed changes by a hundredth at most.
        longest = max(longest, (slopes[owners[atom], 0] * _MOVE * 100) ** 2)
        for slot in range(links.starts[atom], links.starts[atom + 1]):
            squared = 0.0
            for axis in range(3):
                part = shifts[links.neighbours[slot], axis] - shifts[atom, axis]
                for other in range(3):
                    part += links.vectors[other, slot] * slopes[owners[atom], 1 + 3 * other + axis]
                moves[slot, axis], squared = part, squared + part * part
            longest = max(longest, squared)
    step = move / math.sqrt(longest)
    for slot in range(len(moves)):
        for axis in range(3):
            links.vectors[axis, slot] += step * moves[slot, axis]
    for atom in range(atoms):
        seeds[atom] *= -1 - step * slopes[owners[atom], 0]
    return loss, step
