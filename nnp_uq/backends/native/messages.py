"""One atom's share of `model.layers.Messages`, and its gradient. Lanes run over channels.

A spline's functions are, in order: `outward` from degree 0, then `along_bond` and `direct` from 1.
Each loop over degrees has a fixed length and a test, so that the compiler unrolls it.
"""

import numpy as np

from nnp_uq.backends.native.algebra import components
from nnp_uq.backends.native.jit import inlined, kernel
from nnp_uq.backends.native.lanes import LANES, Lanes, add, filled, load, spread, store, total
from nnp_uq.backends.native.layout import Bonds, Links, Radial

_DEGREES = 4


@inlined
def _value(knots: np.ndarray, function: int, lane: int, bonds: Bonds, edge: int) -> Lanes:
    value = load(knots, (0, function, lane)) * spread(bonds.basis, (0, edge))
    for knot in range(1, 4):
        value += load(knots, (knot, function, lane)) * spread(bonds.basis, (knot, edge))
    return value


@inlined
def _slope(knots: np.ndarray, function: int, lane: int, bonds: Bonds, edge: int) -> Lanes:
    slope = load(knots, (0, function, lane)) * spread(bonds.basis, (4, edge))
    for knot in range(1, 4):
        slope += load(knots, (knot, function, lane)) * spread(bonds.basis, (4 + knot, edge))
    return slope


@inlined
def _projection(features: np.ndarray, degree: int, lane: int, bonds: Bonds, edge: int) -> Lanes:
    projection = filled(0)
    for m in components(degree):
        projection += load(features, (m, lane)) * spread(bonds.harmonics, (m, edge))
    return projection


@kernel
def receive(
    links: Links, atom: int, radial: Radial, bonds: Bonds, sent: np.ndarray, out: np.ndarray
) -> None:
    """Sum the messages to an atom in the first C columns of `out`."""
    first, splines = links.starts[atom], radial.splines[links.kinds[atom]]
    along_bond, direct = radial.degree, radial.degree + radial.incoming
    for lane in range(0, sent.shape[2], LANES):
        for m in range(out.shape[0]):
            store(
                out, (m, lane), load(sent, (atom, m, lane)) if 0 < m < sent.shape[1] else filled(0)
            )
        for edge in range(links.starts[atom + 1] - first):
            sender = links.neighbours[first + edge]
            theirs, knot = sent[sender], int(bonds.knots[edge])
            knots = splines[links.kinds[sender], knot:]
            signal = load(theirs, (0, lane))
            for degree in range(1, _DEGREES):
                if degree <= radial.incoming:
                    weight = _value(knots, along_bond + degree, lane, bonds, edge)
                    signal += weight * _projection(theirs, degree, lane, bonds, edge)
            for degree in range(_DEGREES):
                if degree > radial.degree:
                    continue
                weighted = signal * _value(knots, degree, lane, bonds, edge)
                if 0 < degree <= radial.incoming:
                    weight = _value(knots, direct + degree, lane, bonds, edge)
                    for m in components(degree):
                        message = weighted * spread(bonds.harmonics, (m, edge))
                        add(out, (m, lane), message + weight * load(theirs, (m, lane)))
                else:
                    for m in components(degree):
                        add(out, (m, lane), weighted * spread(bonds.harmonics, (m, edge)))


@kernel
def send_backward(
    links: Links,
    atom: int,
    radial: Radial,
    bonds: Bonds,
    own: np.ndarray,
    own_bar: np.ndarray,
    sums_bar: np.ndarray,
) -> None:
    """The gradient of the messages that an atom sent. Working at the sender needs no scatter."""
    first, kind = links.starts[atom], links.kinds[atom]
    along_bond, direct = radial.degree, radial.degree + radial.incoming
    for lane in range(0, own.shape[1], LANES):
        for m in range(1, own.shape[0]):
            store(own_bar, (m, lane), load(sums_bar, (atom, m, lane)))
        for edge in range(links.starts[atom + 1] - first):
            receiver = links.neighbours[first + edge]
            bar, knot = sums_bar[receiver], int(bonds.knots[edge])
            knots = radial.splines[links.kinds[receiver], kind, knot:]

            signal, signal_slope = load(own, (0, lane)), filled(0)
            for degree in range(1, _DEGREES):
                if degree <= radial.incoming:
                    projection = _projection(own, degree, lane, bonds, edge)
                    signal += projection * _value(knots, along_bond + degree, lane, bonds, edge)
                    slope = _slope(knots, along_bond + degree, lane, bonds, edge)
                    signal_slope += projection * slope

            signal_bar = length_bar = filled(0)
            for degree in range(_DEGREES):
                if degree > radial.degree:
                    continue
                weight = _value(knots, degree, lane, bonds, edge)
                projection = _projection(bar, degree, lane, bonds, edge)
                signal_bar += projection * weight
                length_bar += projection * _slope(knots, degree, lane, bonds, edge)
                if degree > radial.incoming:
                    weighted = weight * signal
                    for m in components(degree):
                        bonds.harmonics_bar[m, edge] += total(load(bar, (m, lane)) * weighted)
            length_bar = length_bar * signal + signal_bar * signal_slope
            add(own_bar, (0, lane), signal_bar)

            for degree in range(1, _DEGREES):
                if degree > radial.incoming:
                    continue
                weighted = signal * _value(knots, degree, lane, bonds, edge)
                projection_bar = signal_bar * _value(knots, along_bond + degree, lane, bonds, edge)
                weight, weight_bar = _value(knots, direct + degree, lane, bonds, edge), filled(0)
                for m in components(degree):
                    feature, sum_bar = load(own, (m, lane)), load(bar, (m, lane))
                    weight_bar += feature * sum_bar
                    harmonic_bar = sum_bar * weighted + feature * projection_bar
                    bonds.harmonics_bar[m, edge] += total(harmonic_bar)
                    projected = projection_bar * spread(bonds.harmonics, (m, edge))
                    add(own_bar, (m, lane), projected + weight * sum_bar)
                length_bar += weight_bar * _slope(knots, direct + degree, lane, bonds, edge)
            bonds.lengths_bar[edge] += total(length_bar)
