"""A quad's share of `model.layers.Messages`, and its gradient. Lanes run over channels.

Each loop over degrees has a fixed length and a test, so that the compiler unrolls it.
"""

import numpy as np

from nnp_uq.backends.jit import inlined, kernel
from nnp_uq.backends.native.algebra import components
from nnp_uq.backends.native.geometry import measure, measure_with_slopes
from nnp_uq.backends.native.lanes import LANES, Lanes, add, add_totals, filled
from nnp_uq.backends.native.layout import (
    ALONG_BOND,
    BASIS,
    DIRECT,
    HARMONICS,
    KNOT,
    QUAD,
    TURNS,
    Edges,
    Ends,
    Links,
    Splines,
    Wanted,
)
from nnp_uq.backends.native.tiles import Column, Rows, column, rows

_DEGREES = 4
Spline = tuple[Rows, Rows, Rows, Rows, Column]  # four knots' coefficients, and their edge
Vector = tuple[Lanes, Lanes, Lanes]


@inlined
def _spline(table: np.ndarray, bond: int, first: int, tile: np.ndarray, lane: int) -> Spline:
    knot = int(tile[KNOT, lane])
    return (
        rows(table, (bond, knot, first)),
        rows(table, (bond, knot + 1, first)),
        rows(table, (bond, knot + 2, first)),
        rows(table, (bond, knot + 3, first)),
        column(tile, (0, lane)),
    )


@inlined
def _weighed(spline: Spline, row: int, by: int) -> Lanes:
    a, b, c, d, edge = spline
    return a[row] * edge[by] + b[row] * edge[by + 1] + c[row] * edge[by + 2] + d[row] * edge[by + 3]


@inlined
def _value(spline: Spline, row: int) -> Lanes:
    return _weighed(spline, row, BASIS)


@inlined
def _slope(spline: Spline, row: int) -> Lanes:
    return _weighed(spline, row, BASIS + 4)


@inlined
def _value_backward(spline_bar: Spline, row: int, value_bar: Lanes) -> None:
    a, b, c, d, edge = spline_bar
    a[row] += value_bar * edge[BASIS]
    b[row] += value_bar * edge[BASIS + 1]
    c[row] += value_bar * edge[BASIS + 2]
    d[row] += value_bar * edge[BASIS + 3]


@inlined
def _projection(features: Rows, edge: Column, degree: int) -> Lanes:
    if degree == 0:
        return features[0]
    projection = filled(0)
    for m in components(degree):
        projection += features[m] * edge[HARMONICS + m]
    return projection


@inlined
def _turned(pull: Vector, edge: Column, m: int, harmonic_bar: Lanes) -> Vector:
    return (
        pull[0] + harmonic_bar * edge[TURNS + 3 * m],
        pull[1] + harmonic_bar * edge[TURNS + 3 * m + 1],
        pull[2] + harmonic_bar * edge[TURNS + 3 * m + 2],
    )


@inlined
def _no_pull() -> Vector:
    return filled(0), filled(0), filled(0)


@inlined
def _pull(
    links: Links, slot: int, pull: Vector, edge: Column, length_bar: Lanes, by: Lanes
) -> None:
    x, y = pull[0] + length_bar * edge[0], pull[1] + length_bar * edge[1]
    add_totals(links.vectors_bar, (slot, 0), x * by, y * by, (pull[2] + length_bar * edge[2]) * by)


@kernel
def receive(
    links: Links,
    start: int,
    edges: Edges,
    splines: Splines,
    sent: np.ndarray,
    tile: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the messages to each atom."""
    for atom in range(start, start + QUAD):
        end, bonds = links.starts[atom + 1], splines.bonds.rows[links.numbers[atom]]
        for group in range(sent.shape[1]):
            sums, own = rows(out, (atom - start, group, 0, 0)), rows(sent, (atom, group, 0, 0))
            for m in range(_DEGREES**2):
                sums[m] = own[m] if 0 < m < sent.shape[2] else filled(0)
        for first in range(links.starts[atom], end, LANES):
            measure(links, first, edges.degree, splines, rows(tile, (0, 0)))
            for group in range(sent.shape[1]):
                sums = rows(out, (atom - start, group, 0, 0))
                columns = edges.column + group * edges.functions * LANES
                for lane in range(min(LANES, end - first)):
                    sender = links.neighbours[first + lane]
                    bond = bonds[links.numbers[sender]]
                    spline = _spline(splines.table, bond, columns, tile, lane)
                    _add_message(sums, rows(sent, (sender, group, 0, 0)), spline, edges)


@inlined
def _add_message(sums: Rows, theirs: Rows, spline: Spline, edges: Edges) -> None:
    edge, signal = spline[4], theirs[0]
    for degree in range(1, _DEGREES):
        if degree <= edges.incoming:
            signal += _projection(theirs, edge, degree) * _value(spline, ALONG_BOND + 2 * degree)
    sums[0] += signal * _value(spline, 0)
    for degree in range(1, _DEGREES):
        if degree > edges.degree:
            continue
        weighted = signal * _value(spline, degree)
        if degree <= edges.incoming:
            weight = _value(spline, DIRECT + 2 * degree)
            for m in components(degree):
                sums[m] = sums[m] + weighted * edge[HARMONICS + m] + weight * theirs[m]
        else:
            for m in components(degree):
                sums[m] += weighted * edge[HARMONICS + m]


@kernel
def receive_backward(
    links: Links,
    start: int,
    edges: Edges,
    splines: Splines,
    sent: np.ndarray,
    excess: np.ndarray,
    ends_bar: Ends,
    tile: np.ndarray,
    sums_bar: np.ndarray,
    wanted: Wanted,
) -> None:
    """The gradient of the first layer's messages. They carry no features, so it needs no sweep."""
    for atom in range(start, start + QUAD):
        end, bonds = links.starts[atom + 1], splines.bonds.rows[links.numbers[atom]]
        for first in range(links.starts[atom], end, LANES):
            measure_with_slopes(links, first, 1.0, edges.degree, splines, rows(tile, (0, 0)))
            for group in range(sums_bar.shape[1]):
                bar = rows(sums_bar, (atom - start, group, 0, 0))
                columns = edges.column + group * edges.functions * LANES
                for lane in range(min(LANES, end - first)):
                    sender = links.neighbours[first + lane]
                    number = links.numbers[sender]
                    spline = _spline(splines.table, bonds[number], columns, tile, lane)
                    signal = rows(sent, (sender, group, 0, 0))[0]
                    if wanted.forces:
                        pull, length_bar = _outward_pull(bar, spline, edges.degree)
                        _pull(links, first + lane, pull, spline[4], length_bar, signal)
                    if wanted.weights_bar:
                        spline_bar = _spline(splines.table_bar, bonds[number], columns, tile, lane)
                        signal_bar = _outward_backward(
                            bar, spline, spline_bar, signal, edges.degree
                        )
                        embed_backward(ends_bar, number, group * LANES, excess[atom], signal_bar)


@inlined
def embed_backward(bar: Ends, number: int, lane: int, excess: float, scalars_bar: Lanes) -> None:
    add(bar.embedding, (number, lane), scalars_bar)
    if excess:
        add(bar.charge_embedding, (number, lane), scalars_bar * excess)


@inlined
def _outward_pull(bar: Rows, spline: Spline, highest: int) -> tuple[Vector, Lanes]:
    """For a signal of 1."""
    edge, pull, length_bar = spline[4], _no_pull(), bar[0] * _slope(spline, 0)
    for degree in range(1, _DEGREES):
        if degree > highest:
            continue
        length_bar += _projection(bar, edge, degree) * _slope(spline, degree)
        weight, turn = _value(spline, degree), _no_pull()
        for m in components(degree):
            turn = _turned(turn, edge, m, bar[m])
        pull = pull[0] + weight * turn[0], pull[1] + weight * turn[1], pull[2] + weight * turn[2]
    return pull, length_bar


@inlined
def _outward_backward(
    bar: Rows, spline: Spline, spline_bar: Spline, signal: Lanes, highest: int
) -> Lanes:
    signal_bar = filled(0)
    for degree in range(_DEGREES):
        if degree <= highest:
            projection = _projection(bar, spline[4], degree)
            signal_bar += projection * _value(spline, degree)
            _value_backward(spline_bar, degree, projection * signal)
    return signal_bar


@kernel
def send_backward(
    links: Links,
    start: int,
    edges: Edges,
    splines: Splines,
    sent: np.ndarray,
    sums_bar: np.ndarray,
    tile: np.ndarray,
    out: np.ndarray,
    wanted: Wanted,
) -> None:
    """The gradient of the messages that each atom sent. Working at the sender needs no scatter."""
    for atom in range(start, start + QUAD):
        end, bonds = links.starts[atom + 1], splines.bonds.rows[:, links.numbers[atom]]
        for group in range(sent.shape[1]):
            own_bar = rows(out, (atom - start, group, 0, 0))
            for m in range(sent.shape[2]):
                own_bar[m] = rows(sums_bar, (atom, group, 0, 0))[m] if m else filled(0)
        for first in range(links.starts[atom], end, LANES):
            measure_with_slopes(links, first, -1.0, edges.degree, splines, rows(tile, (0, 0)))
            for group in range(sent.shape[1]):
                own = rows(sent, (atom, group, 0, 0))
                own_bar = rows(out, (atom - start, group, 0, 0))
                columns = edges.column + group * edges.functions * LANES
                for lane in range(min(LANES, end - first)):
                    receiver = links.neighbours[first + lane]
                    bond, bar = (
                        bonds[links.numbers[receiver]],
                        rows(sums_bar, (receiver, group, 0, 0)),
                    )
                    spline = _spline(splines.table, bond, columns, tile, lane)
                    pull, length_bar = _message_backward(bar, own, own_bar, spline, edges)
                    _pull(links, first + lane, pull, spline[4], length_bar, filled(-1))
                    if wanted.weights_bar:
                        spline_bar = _spline(splines.table_bar, bond, columns, tile, lane)
                        _splines_backward(bar, own, spline, spline_bar, edges)


@inlined
def _message_backward(
    bar: Rows, own: Rows, own_bar: Rows, spline: Spline, edges: Edges
) -> tuple[Vector, Lanes]:
    edge, pull = spline[4], _no_pull()
    signal_bar, length_bar = bar[0] * _value(spline, 0), bar[0] * _slope(spline, 0)
    for degree in range(1, _DEGREES):
        if degree <= edges.degree:
            projection = _projection(bar, edge, degree)
            signal_bar += projection * _value(spline, degree)
            length_bar += projection * _slope(spline, degree)
    signal, signal_slope = own[0], filled(0)
    for degree in range(1, _DEGREES):
        if degree <= edges.incoming:
            projection = _projection(own, edge, degree)
            signal += projection * _value(spline, ALONG_BOND + 2 * degree)
            signal_slope += projection * _slope(spline, ALONG_BOND + 2 * degree)
    length_bar = length_bar * signal + signal_bar * signal_slope

    for degree in range(1, _DEGREES):
        if degree > edges.degree:
            continue
        weighted = signal * _value(spline, degree)
        if degree > edges.incoming:
            for m in components(degree):
                pull = _turned(pull, edge, m, bar[m] * weighted)
            continue
        projection_bar = signal_bar * _value(spline, ALONG_BOND + 2 * degree)
        weight, weight_bar = _value(spline, DIRECT + 2 * degree), filled(0)
        for m in components(degree):
            feature, sum_bar = own[m], bar[m]
            weight_bar += feature * sum_bar
            pull = _turned(pull, edge, m, sum_bar * weighted + feature * projection_bar)
            own_bar[m] = own_bar[m] + projection_bar * edge[HARMONICS + m] + weight * sum_bar
        length_bar += weight_bar * _slope(spline, DIRECT + 2 * degree)
    own_bar[0] += signal_bar
    return pull, length_bar


@inlined
def _splines_backward(
    bar: Rows, own: Rows, spline: Spline, spline_bar: Spline, edges: Edges
) -> None:
    edge, signal = spline[4], own[0]
    for degree in range(1, _DEGREES):
        if degree <= edges.incoming:
            signal += _projection(own, edge, degree) * _value(spline, ALONG_BOND + 2 * degree)
    signal_bar = _outward_backward(bar, spline, spline_bar, signal, edges.degree)
    for degree in range(1, _DEGREES):
        if degree > edges.incoming:
            continue
        weight_bar = filled(0)
        for m in components(degree):
            weight_bar += own[m] * bar[m]
        _value_backward(spline_bar, DIRECT + 2 * degree, weight_bar)
        along_bar = signal_bar * _projection(own, edge, degree)
        _value_backward(spline_bar, ALONG_BOND + 2 * degree, along_bar)
