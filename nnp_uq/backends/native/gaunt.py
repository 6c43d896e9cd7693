"""`model.sphere.GauntProduct` on an atom's blocks, and its gradient. Lanes run over channels."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from nnp_uq.backends.jit import kernel
from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import QUAD
from nnp_uq.backends.native.tiles import rows
from nnp_uq.backends.native.unrolling import unrolled
from nnp_uq.model.sphere import quadrature

# A component has five parts in `Tape.blocks`.
_PARTS, _PAIRS, _LEFT, _RIGHT = 5, 1, 2, 3


def _terms(degree: int) -> Iterator[tuple[int, int, dict[int, float]]]:
    """The tensor is symmetric, so each two components come once, with all that they add to."""
    _, weights, harmonics = quadrature(degree)
    tensor = torch.einsum("p,pi,pj,pk->ijk", weights, *[harmonics] * 3).numpy() / (degree + 1)
    for i, j in zip(*np.triu_indices(len(tensor)), strict=True):
        if factors := {m: f for m, f in enumerate(tensor[i, j]) if abs(f) > 1e-9}:
            yield int(i), int(j), factors


def _part(blocks: Any, part: int, degree: int) -> list[Any]:
    return [blocks[_PARTS * m + part] for m in range((degree + 1) ** 2)]


def _product(degree: int, blocks: Any, out: Any) -> None:
    left, right = _part(blocks, _LEFT, degree), _part(blocks, _RIGHT, degree)
    pairs: list[Any] = [0] * len(left)
    for i, j, factors in _terms(degree):
        both = left[i] * right[i] if i == j else left[i] * right[j] + left[j] * right[i]
        for m, factor in factors.items():
            pairs[m] += both * factor
    for m, value in enumerate(pairs):
        out[_PARTS * m + _PAIRS] = value


def _product_backward(degree: int, blocks: Any, bar: Any) -> None:
    pairs_bar = _part(bar, _PAIRS, degree)
    for own, other in ((_LEFT, _RIGHT), (_RIGHT, _LEFT)):  # In turn, they fit the registers.
        factor, own_bar = _part(blocks, other, degree), _part(bar, own, degree)
        for i, j, factors in _terms(degree):
            both_bar = sum(pairs_bar[m] * f for m, f in factors.items())
            own_bar[i] += both_bar * factor[j]
            if i != j:
                own_bar[j] += both_bar * factor[i]
        for m, value in enumerate(own_bar):
            bar[_PARTS * m + own] = value


_ONE, _TWO, _THREE, _ONE_BACK, _TWO_BACK, _THREE_BACK = (
    unrolled(partial(way, degree)) for way in (_product, _product_backward) for degree in (1, 2, 3)
)


@kernel
def gaunt(degree: int, blocks: np.ndarray, out: np.ndarray, goes_back: bool) -> None:
    """Of a quad: the pairs into `out`; or, with their gradient there, add to the factors'."""
    width = blocks.shape[2] // _PARTS
    for atom in range(QUAD):
        for lane in range(0, width, LANES):
            own, result = rows(blocks, (atom, 0, lane)), rows(out, (atom, 0, lane))
            if degree == 1:
                _ONE_BACK(own, result, width) if goes_back else _ONE(own, result, width)
            elif degree == 2:
                _TWO_BACK(own, result, width) if goes_back else _TWO(own, result, width)
            else:
                _THREE_BACK(own, result, width) if goes_back else _THREE(own, result, width)
