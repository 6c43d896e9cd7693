"""From 16 edges' vectors to spline weights and harmonics, with gradients. Lanes run over edges."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch

from nnp_uq.backends.jit import inlined
from nnp_uq.backends.native.lanes import LANES, Lanes, clip, filled, floor, load, sqrt
from nnp_uq.backends.native.layout import BASIS, HARMONICS, KNOT, TURNS, Links, Splines
from nnp_uq.backends.native.tiles import Rows
from nnp_uq.backends.native.unrolling import unrolled
from nnp_uq.model.sphere import quadrature


@cache
def _ladder(degree: int) -> np.ndarray:
    """(m, axis, m′): a harmonic polynomial's derivative, in those one degree lower."""
    directions, weights, harmonics = quadrature(degree)
    own, lower = harmonics[:, degree**2 :], harmonics[:, (degree - 1) ** 2 : degree**2]
    overlaps = torch.einsum("p,pi,pa,pj->iaj", weights, own, directions, lower)
    return (2 * degree + 1) * overlaps.numpy()


def _climb(degree: int, with_turns: bool, tile: Any, inverse_length: Any) -> None:
    unit = [tile[axis] for axis in range(3)]
    lower = [tile[HARMONICS + m] for m in range((degree - 1) ** 2, degree**2)]
    for m, rungs in enumerate(_ladder(degree), start=degree**2):
        gradient: list[Any] = [
            sum(
                each * factor for each, factor in zip(lower, row, strict=True) if abs(factor) > 1e-9
            )
            for row in rungs
        ]
        # Euler's theorem. What is along the edge does not turn it.
        along = sum(a * slope for a, slope in zip(unit, gradient, strict=True) if slope)
        tile[HARMONICS + m] = along * (1 / degree)
        for axis in range(3 * with_turns):
            turn = (unit[axis] * along * -1 + gradient[axis]) * inverse_length
            tile[TURNS + 3 * m + axis] = turn


_FIRST, _SECOND, _THIRD, _FIRST_TURNS, _SECOND_TURNS, _THIRD_TURNS = (
    unrolled(partial(_climb, degree, turns)) for turns in (False, True) for degree in (1, 2, 3)
)


@inlined
def squared_lengths(links: Links, first: int) -> Lanes:
    x, y = load(links.vectors, (0, first)), load(links.vectors, (1, first))
    z = load(links.vectors, (2, first))
    return x * x + y * y + z * z


@inlined
def _place(links: Links, first: int, sign: float, splines: Splines, tile: Rows) -> tuple[Any, Any]:
    """The inverse lengths, and how far each is past its knot."""
    length = sqrt(squared_lengths(links, first))
    inverse, place = 1 / length, length * (1 / splines.spacing)
    for axis in range(3):
        tile[axis] = load(links.vectors, (axis, first)) * inverse * sign
    tile[KNOT] = clip(floor(place), 0, splines.table.shape[1] - 4)
    t = place - tile[KNOT]
    s = 1 - t
    tile[BASIS], tile[BASIS + 3] = s * s * s * (1 / 6), t * t * t * (1 / 6)
    tile[BASIS + 1] = 2 / 3 + t * t * (0.5 * t - 1)
    tile[BASIS + 2] = 2 / 3 + s * s * (0.5 * s - 1)
    tile[HARMONICS] = filled(1)
    return inverse, t


@inlined
def measure(links: Links, first: int, degree: int, splines: Splines, tile: Rows) -> None:
    """Of the slots from `first` on. Spare lanes hold the next atom's edges."""
    inverse, _ = _place(links, first, 1.0, splines, tile)
    _FIRST(tile, inverse, LANES)
    if degree >= 2:
        _SECOND(tile, inverse, LANES)
    if degree >= 3:
        _THIRD(tile, inverse, LANES)


@inlined
def measure_with_slopes(
    links: Links, first: int, sign: float, degree: int, splines: Splines, tile: Rows
) -> None:
    """A sign of −1 turns the edges round: they are then as the neighbours see them."""
    inverse, t = _place(links, first, sign, splines, tile)
    s, half_rate = 1 - t, 0.5 / splines.spacing
    tile[BASIS + 4], tile[BASIS + 7] = s * s * -half_rate, t * t * half_rate
    tile[BASIS + 5], tile[BASIS + 6] = t * (3 * t - 4) * half_rate, s * (4 - 3 * s) * half_rate
    _FIRST_TURNS(tile, inverse, LANES)
    if degree >= 2:
        _SECOND_TURNS(tile, inverse, LANES)
    if degree >= 3:
        _THIRD_TURNS(tile, inverse, LANES)
