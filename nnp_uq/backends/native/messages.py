"""One atom's share of `model.layers.Messages`, and its gradient. Lanes run over channels.

Each loop over degrees has a fixed length and a test, so that the compiler unrolls it.
"""

import numpy as np

from nnp_uq.backends.native.algebra import components
from nnp_uq.backends.native.jit import inlined, kernel
from nnp_uq.backends.native.lanes import LANES, Lanes, filled, total
from nnp_uq.backends.native.layout import ALONG_BOND, DIRECT, KNOT, LENGTH_BAR, Bonds, Links, Radial
from nnp_uq.backends.native.tiles import Column, Rows, bump, column, rows

_DEGREES = 4
Spline = tuple[Rows, Rows, Rows, Rows, Column]  # four knots' coefficients, and their weights


@inlined
def _spline(radial: Radial, kinds: tuple[int, int], group: int, bonds: Bonds, edge: int) -> Spline:
    tile, lane = edge // LANES, edge % LANES
    table, at, knot = radial.splines, (*kinds, group), int(bonds.geometry[tile, KNOT, lane])
    return (
        rows(table, (*at, knot, 0, 0)),
        rows(table, (*at, knot + 1, 0, 0)),
        rows(table, (*at, knot + 2, 0, 0)),
        rows(table, (*at, knot + 3, 0, 0)),
        column(bonds.basis, (tile, 0, lane)),
    )


@inlined
def _value(spline: Spline, row: int) -> Lanes:
    a, b, c, d, basis = spline
    return a[row] * basis[0] + b[row] * basis[1] + c[row] * basis[2] + d[row] * basis[3]


@inlined
def _slope(spline: Spline, row: int) -> Lanes:
    a, b, c, d, basis = spline
    return a[row] * basis[4] + b[row] * basis[5] + c[row] * basis[6] + d[row] * basis[7]


@inlined
def _projection(features: Rows, harmonics: Column, degree: int) -> Lanes:
    projection = filled(0)
    for m in components(degree):
        projection += features[m] * harmonics[m]
    return projection


@kernel
def receive(
    links: Links, atom: int, radial: Radial, bonds: Bonds, sent: np.ndarray, out: np.ndarray
) -> None:
    """Sum the messages to an atom."""
    first = links.starts[atom]
    for group in range(sent.shape[1]):
        sums, own = rows(out, (group, 0, 0)), rows(sent, (atom, group, 0, 0))
        for m in range(_DEGREES**2):
            sums[m] = own[m] if 0 < m < sent.shape[2] else filled(0)
        for edge in range(links.starts[atom + 1] - first):
            sender = links.neighbours[first + edge]
            spline = _spline(radial, (links.kinds[atom], links.kinds[sender]), group, bonds, edge)
            harmonics = column(bonds.harmonics, (edge // LANES, 0, edge % LANES))
            theirs = rows(sent, (sender, group, 0, 0))
            signal = theirs[0]
            for degree in range(1, _DEGREES):
                if degree <= radial.incoming:
                    projection = _projection(theirs, harmonics, degree)
                    signal += projection * _value(spline, ALONG_BOND + 2 * degree)
            for degree in range(_DEGREES):
                if degree > radial.degree:
                    continue
                weighted = signal * _value(spline, degree)
                if 0 < degree <= radial.incoming:
                    weight = _value(spline, DIRECT + 2 * degree)
                    for m in components(degree):
                        sums[m] = sums[m] + weighted * harmonics[m] + weight * theirs[m]
                else:
                    for m in components(degree):
                        sums[m] += weighted * harmonics[m]


@kernel
def send_backward(
    links: Links,
    atom: int,
    radial: Radial,
    bonds: Bonds,
    sent: np.ndarray,
    sums_bar: np.ndarray,
    out: np.ndarray,
) -> None:
    """The gradient of the messages that an atom sent. Working at the sender needs no scatter."""
    first = links.starts[atom]
    for group in range(sent.shape[1]):
        own, own_bar = rows(sent, (atom, group, 0, 0)), rows(out, (group, 0, 0))
        for m in range(sent.shape[2]):
            own_bar[m] = rows(sums_bar, (atom, group, 0, 0))[m] if m else filled(0)
        for edge in range(links.starts[atom + 1] - first):
            receiver, at = links.neighbours[first + edge], (edge // LANES, 0, edge % LANES)
            spline = _spline(radial, (links.kinds[receiver], links.kinds[atom]), group, bonds, edge)
            harmonics, harmonics_bar = column(bonds.harmonics, at), column(bonds.harmonics_bar, at)
            bar = rows(sums_bar, (receiver, group, 0, 0))

            signal, signal_slope = own[0], filled(0)
            for degree in range(1, _DEGREES):
                if degree <= radial.incoming:
                    projection = _projection(own, harmonics, degree)
                    signal += projection * _value(spline, ALONG_BOND + 2 * degree)
                    signal_slope += projection * _slope(spline, ALONG_BOND + 2 * degree)

            signal_bar = length_bar = filled(0)
            for degree in range(_DEGREES):
                if degree > radial.degree:
                    continue
                weight, projection = _value(spline, degree), _projection(bar, harmonics, degree)
                signal_bar += projection * weight
                length_bar += projection * _slope(spline, degree)
                if degree > radial.incoming:
                    weighted = weight * signal
                    for m in components(degree):
                        bump(harmonics_bar, m, total(bar[m] * weighted))
            length_bar = length_bar * signal + signal_bar * signal_slope
            own_bar[0] += signal_bar

            for degree in range(1, _DEGREES):
                if degree > radial.incoming:
                    continue
                weighted = signal * _value(spline, degree)
                projection_bar = signal_bar * _value(spline, ALONG_BOND + 2 * degree)
                weight, weight_bar = _value(spline, DIRECT + 2 * degree), filled(0)
                for m in components(degree):
                    feature, sum_bar = own[m], bar[m]
                    weight_bar += feature * sum_bar
                    bump(harmonics_bar, m, total(sum_bar * weighted + feature * projection_bar))
                    own_bar[m] = own_bar[m] + projection_bar * harmonics[m] + weight * sum_bar
                length_bar += weight_bar * _slope(spline, DIRECT + 2 * degree)
            bump(column(bonds.geometry, at), LENGTH_BAR, total(length_bar))
