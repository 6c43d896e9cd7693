"""A potential's weights, laid out for the kernels and for some of its elements."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.ndimage import spline_filter1d
from torch import Tensor

from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import (
    ALONG_BOND,
    DIRECT,
    Dense,
    Elements,
    Radial,
    Readout,
    Sparse,
)
from nnp_uq.data.graph import Graph
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.estimators import CountedEvidence
from nnp_uq.model.layers import Layer
from nnp_uq.model.network import Network
from nnp_uq.model.potential import Potential
from nnp_uq.model.sphere import quadrature

_INTERVALS_PER_BASIS_FUNCTION = 48
# Knots sampled beyond either end. The spline forgets its boundary by 0.27 for each.
_MARGIN = 12


class Weights(NamedTuple):
    embedding: np.ndarray  # (kinds, G, 16)
    layers: list[tuple[Radial, Dense]]
    readout: Readout
    elements: Elements
    real_features: np.ndarray  # the columns that are not padding


def zeros(*shape: int) -> np.ndarray:
    """In float32, and aligned to a cache line, as NumPy's are not."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


def whole(count: int, step: int = LANES) -> int:
    return -(-count // step) * step


def spline_bytes(shape: Architecture, kinds: int) -> int:
    functions = len(shape.degrees) * (4 + 2 * shape.message_degree)
    return 4 * kinds**2 * _intervals(shape) * functions * whole(shape.channels)


@torch.no_grad()
def lay_out(exact: Potential, numbers: list[int]) -> Weights:
    """Of a potential in float64 on the CPU."""
    network, estimator = exact.network, exact.estimator
    assert isinstance(estimator, CountedEvidence)
    shape, leverage, head = network.shape, estimator.leverage, estimator.head
    channels, hidden = _places(shape.channels), _places(shape.hidden)
    nearest = _places(shape.channels, shape.degrees[0] + 2)
    features = (np.r_[nearest[0], nearest[1] + hidden[0]], nearest[1] + hidden[1])
    groups = estimator.groups[numbers]
    readout = Readout(
        *_with_transpose(_padded(network.refine, hidden, hidden)),
        _padded(network.readout[:, 0] * network.energy_scale, hidden),
        _padded(leverage.centres[groups], features),
        _padded(leverage.whitening[groups], features, features),
        _padded(leverage.floors[groups]),
    )
    charges = torch.arange(len(network.binding), dtype=torch.float64)
    constants = torch.stack([charges, network.core.radii, network.core.screening, network.binding])
    tables = (constants.T[numbers], head.hidden, head.biases[numbers], head.output)
    elements = Elements(
        float(shape.cutoff),
        head.level.item(),
        *(each.contiguous().numpy() for each in (*tables, head.shifts[numbers])),
    )
    splines = _radial_splines(network, numbers)
    layers = [
        (_radial(layer, shape, splines), _dense(layer, shape))
        for layer in network.layers
        if isinstance(layer, Layer)
    ]
    embedding = _padded(network.embedding[numbers], channels).reshape(len(numbers), -1, LANES)
    return Weights(embedding, layers, readout, elements, features[0])


Places = tuple[np.ndarray, int]  # where an axis's values go, and its padded length


def _places(size: int, blocks: int = 1) -> Places:
    starts = whole(size) * np.arange(blocks)
    return (starts[:, None] + np.arange(size)).ravel(), whole(size) * blocks


def _padded(values: Tensor, *last_axes: Places) -> np.ndarray:
    leading = values.shape[: values.dim() - len(last_axes)]
    padded = zeros(*leading, *(length for _, length in last_axes))
    index: Any = (..., *np.ix_(*(places for places, _ in last_axes)))
    padded[index] = values.detach().numpy()
    return padded


def _with_transpose(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return matrices, _padded(torch.from_numpy(matrices).mT)


def _dense(layer: Layer, shape: Architecture) -> Dense:
    body, hidden = layer.many_body, _places(shape.hidden)
    degree, outgoing = len(body.factors) - 1, 0 if body.outputs is None else len(body.outputs)

    def matrices(weights: Tensor | None, rows: Places, columns: Places, *absent: int) -> tuple:
        return _with_transpose(
            zeros(*absent) if weights is None else _padded(weights, rows, columns)
        )

    def blocks(count: int) -> Places:
        return _places(shape.channels, count)

    return Dense(
        degree,
        outgoing,
        (degree + 1) ** 2 * shape.channels,
        gaunt_terms(degree),
        *matrices(body.factors, blocks(1), blocks(3)),
        *matrices(body.outputs, blocks(2), blocks(1), 0, 0, 0),
        *matrices(layer.mix, blocks(2 * degree + 3), hidden),
        *matrices(layer.recall, hidden, hidden, 0, 0),
        *matrices(layer.send, hidden, blocks(1 + outgoing), 0, 0),
    )


def _intervals(shape: Architecture) -> int:
    return _INTERVALS_PER_BASIS_FUNCTION * max(shape.radial_basis, 8)


def _radial_splines(network: Network, numbers: list[int]) -> Tensor:
    """Cubic B-spline coefficients (receiver, sender, knot, hidden), from one knot below zero."""
    intervals = _intervals(network.shape)
    reduced = torch.arange(-1 - _MARGIN, intervals + 2 + _MARGIN, dtype=torch.float64) / intervals
    envelope = ((1 - reduced.square()) ** 3 * network.message_scale)[:, None]
    kinds, values = torch.tensor(numbers), []
    for sender in range(len(numbers)):
        senders = torch.full((len(numbers), len(reduced)), sender)
        graph = Graph(kinds, reduced, senders, senders)
        values.append(network.radial(graph, reduced.expand(senders.shape)) * envelope)
    coefficients = spline_filter1d(torch.stack(values, 1).numpy(), axis=2)
    return torch.from_numpy(coefficients[:, :, _MARGIN:-_MARGIN])


def _radial(layer: Layer, shape: Architecture, splines: Tensor) -> Radial:
    messages = layer.messages
    degree, incoming = len(messages.outward) - 1, 0
    maps = dict(enumerate(messages.outward))
    if messages.along_bond is not None and messages.direct is not None:
        incoming = len(messages.direct)
        for first, stack in ((ALONG_BOND, messages.along_bond), (DIRECT, messages.direct)):
            maps |= {first + 2 * each: matrix for each, matrix in enumerate(stack, start=1)}
    kinds, _, knots, _ = splines.shape
    channels = _places(shape.channels)
    table = zeros(kinds, kinds, channels[1] // LANES, knots, max(maps) + 1, LANES)
    for row, matrix in maps.items():
        values = _padded(splines @ matrix, channels).reshape(kinds, kinds, knots, -1, LANES)
        table[..., row, :] = values.swapaxes(2, 3)
    return Radial(degree, incoming, shape.cutoff / _intervals(shape), table, _ladder(degree))


def _sparse(tensor: Tensor) -> Sparse:
    rows, left, right = np.nonzero(tensor.abs().numpy() > 1e-9)
    starts = np.searchsorted(rows, np.arange(len(tensor) + 1))
    factors = tensor.numpy()[rows, left, right].astype(np.float32)
    return Sparse(
        starts.astype(np.uint32), left.astype(np.uint32), right.astype(np.uint32), factors
    )


@cache
def gaunt_terms(degree: int) -> Sparse:
    _, weights, harmonics = quadrature(degree)
    return _sparse(torch.einsum("p,pi,pj,pk->ijk", weights, *[harmonics] * 3) / (degree + 1))


@cache
def _ladder(degree: int) -> Sparse:
    directions, weights, harmonics = quadrature(degree)
    overlaps = torch.einsum("p,pi,pa,pj->iaj", weights, harmonics, directions, harmonics)
    degrees = torch.arange(harmonics.shape[1], dtype=torch.float64).sqrt().floor()
    upper = degrees[:, None, None]
    return _sparse(overlaps * (degrees == upper - 1) * (2 * upper + 1) / upper.clamp(min=1))
