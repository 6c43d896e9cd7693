"""A network's weights, laid out for the kernels in one buffer."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from nnp_uq.backends.jit import entry
from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import (
    ALONG_BOND,
    DIRECT,
    Dense,
    Edges,
    Ends,
    Evidence,
    RadialNet,
)
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.estimators import CountedEvidence
from nnp_uq.model.network import Network

Places = tuple[np.ndarray, int]  # where an axis's values go, and its padded length


class Weights(NamedTuple):
    ends: Ends
    net: RadialNet
    layers: list[Dense]

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Weights":
        def each(part: Any) -> Any:
            return type(part)(*(change(f) if isinstance(f, np.ndarray) else f for f in part))

        return Weights(each(self.ends), each(self.net), [*map(each, self.layers)])


class Packing:
    """Between that buffer and the weights in a row, in the order of their `names`."""

    def __init__(self, shape: Architecture, names: tuple[str, ...]) -> None:
        parameters, indices, count = dict(Network(shape).named_parameters()), {}, 0
        for name in names:  # They count from 1, which leaves 0 to the padding.
            size = parameters[name].numel()
            indices[name] = np.arange(count + 1, count + size + 1).reshape(parameters[name].shape)
            count += size
        self.edges, maps = _edges(shape, indices)
        self._indices = _laid_out(shape, indices, maps)
        parts = (self._indices.ends, self._indices.net, *self._indices.layers)
        sources = np.concatenate([f.ravel() for p in parts for f in p if isinstance(f, np.ndarray)])
        # A matrix comes before its transpose, and has the gradient.
        targets = np.unique(np.append(sources, 0), return_index=True)[1][1:]
        self._sources, self._targets = sources.astype(np.uint32), targets.astype(np.uint32)

    def buffer(self) -> tuple[np.ndarray, Weights]:
        """Of zeros, with views of it."""
        buffer, end = zeros(len(self._sources)), 0

        def view(array: np.ndarray) -> np.ndarray:
            nonlocal end
            return buffer[end : (end := end + array.size)].reshape(array.shape)

        return buffer, self._indices.mapped(view)

    def pack(self, row: np.ndarray, buffer: np.ndarray) -> None:
        _gather(np.concatenate([[0], row], dtype=np.float32), self._sources, buffer)

    def unpacked(self, buffer: np.ndarray) -> np.ndarray:
        _gather(buffer, self._targets, row := np.empty(len(self._targets), np.float32))
        return row


@entry
def _gather(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(places)):
        out[index] = values[places[index]]


packing = cache(Packing)


def zeros(*shape: int) -> np.ndarray:
    """In float32, and aligned to a cache line, as NumPy's are not."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu").numpy()


def whole(count: int, step: int = LANES) -> int:
    return -(-count // step) * step


@cache
def feature_places(shape: Architecture) -> Places:
    nearest, hidden = _places(shape.channels, shape.degrees[0] + 2), _places(shape.hidden)
    return np.r_[nearest[0], nearest[1] + hidden[0]], nearest[1] + hidden[1]


def lay_out_evidence(estimator: CountedEvidence, shape: Architecture) -> Evidence:
    def floats(values: torch.Tensor, *last_axes: Places) -> np.ndarray:
        padded = _padded(values.cpu().numpy(), *last_axes)
        aligned = zeros(*padded.shape)
        aligned[...] = padded
        return aligned

    leverage, head, features = estimator.leverage, estimator.head, feature_places(shape)
    units = _places(len(head.output))
    return Evidence(
        estimator.groups.cpu().numpy().copy(),
        floats(leverage.centres, features),
        floats(leverage.whitening, features, features),
        floats(leverage.floors),
        head.level.item(),
        floats(torch.cat([head.hidden, head.output.T]), units),
        floats(head.biases, units),
        floats(head.shifts),
    )


def _places(size: int, blocks: int = 1) -> Places:
    starts = whole(size) * np.arange(blocks)
    return (starts[:, None] + np.arange(size)).ravel(), whole(size) * blocks


def _padded(values: np.ndarray, *last_axes: Places) -> np.ndarray:
    if all(len(places) == length for places, length in last_axes):
        return values
    leading = values.shape[: values.ndim - len(last_axes)]
    padded = np.zeros((*leading, *(length for _, length in last_axes)), values.dtype)
    index: Any = (..., *np.ix_(*(places for places, _ in last_axes)))
    padded[index] = values
    return padded


def _with_transpose(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return matrices, matrices.swapaxes(-1, -2)


def _laid_out(shape: Architecture, weights: dict[str, np.ndarray], maps: np.ndarray) -> Weights:
    hidden, radial = _places(shape.hidden), _places(shape.radial_hidden)
    ends = Ends(
        _padded(weights["embedding"], _places(shape.channels)),
        _padded(weights["charge_embedding"], _places(shape.channels)),
        *_with_transpose(_padded(weights["refine"], hidden, hidden)),
        _padded(weights["readout"][:, 0], hidden),
    )
    net = RadialNet(
        _padded(weights["radial.expand"], radial),
        _padded(weights["radial.centre"], radial),
        _padded(weights["radial.neighbour"], radial),
        *_with_transpose(_padded(weights["radial.mix"], radial, radial)),
        *_with_transpose(maps),
    )
    return Weights(ends, net, [_dense(shape, weights, n) for n in range(len(shape.degrees))])


def _dense(shape: Architecture, weights: dict[str, np.ndarray], layer: int) -> Dense:
    degree, hidden = shape.degrees[layer], _places(shape.hidden)
    outgoing = len(weights.get(f"layers.{layer}.many_body.outputs", ()))

    def matrices(name: str, rows: Places, columns: Places, axes: int) -> tuple:
        if (values := weights.get(f"layers.{layer}.{name}")) is None:
            return _with_transpose(np.zeros((0,) * axes, int))
        return _with_transpose(_padded(values, rows, columns))

    def blocks(count: int) -> Places:
        return _places(shape.channels, count)

    return Dense(
        degree,
        outgoing,
        (degree + 1) ** 2 * shape.channels,
        *matrices("many_body.factors", blocks(1), blocks(3), 3),
        *matrices("many_body.outputs", blocks(2), blocks(1), 3),
        *matrices("mix", blocks(2 * degree + 3), hidden, 2),
        *matrices("recall", hidden, hidden, 2),
        *matrices("send", hidden, blocks(1 + outgoing), 2),
    )


def _edges(shape: Architecture, weights: dict[str, np.ndarray]) -> tuple[list[Edges], np.ndarray]:
    """And all layers' maps from the radial network, side by side."""
    radial, channels = _places(shape.radial_hidden), _places(shape.channels)
    edges, columns = [], np.zeros((radial[1], 0), int)
    for layer, degree in enumerate(shape.degrees):
        maps = dict(enumerate(weights[f"layers.{layer}.messages.outward"]))
        for first, name in ((ALONG_BOND, "along_bond"), (DIRECT, "direct")):
            stack = weights.get(f"layers.{layer}.messages.{name}", ())
            maps |= {first + 2 * each: matrix for each, matrix in enumerate(stack, start=1)}
        own = np.zeros((radial[1], channels[1] // LANES, max(maps) + 1, LANES), int)
        for row, matrix in maps.items():
            own[:, :, row] = _padded(matrix, radial, channels).reshape(radial[1], -1, LANES)
        edges.append(Edges(degree, len(stack), columns.shape[1], max(maps) + 1))
        columns = np.hstack([columns, own.reshape(radial[1], -1)])
    return edges, columns
