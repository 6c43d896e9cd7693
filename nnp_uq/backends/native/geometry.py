"""From an atom's edge vectors to spline weights and harmonics, and back. Lanes run over edges."""

from nnp_uq.backends.native.algebra import components
from nnp_uq.backends.native.jit import kernel
from nnp_uq.backends.native.lanes import LANES, clip, filled, floor, sqrt
from nnp_uq.backends.native.layout import KNOT, LENGTH, LENGTH_BAR, Bonds, Links, Radial
from nnp_uq.backends.native.tiles import rows


@kernel
def measure(links: Links, atom: int, sign: float, radial: Radial, bonds: Bonds) -> None:
    """A sign of −1 turns the edges round: they are then as the neighbours see them."""
    end, ladder = links.starts[atom + 1], radial.ladder
    for tile, first in enumerate(range(links.starts[atom], end, LANES)):
        for lane in range(LANES):  # Spare lanes repeat the last edge.
            for axis in range(3):
                bonds.geometry[tile, axis, lane] = links.vectors[min(first + lane, end - 1), axis]
        at = (tile, 0, 0)
        edges, basis = rows(bonds.geometry, at), rows(bonds.basis, at)
        edges[LENGTH] = sqrt(edges[0] * edges[0] + edges[1] * edges[1] + edges[2] * edges[2])
        edges[LENGTH_BAR], inverse = filled(0), sign / edges[LENGTH]
        for axis in range(3):
            edges[axis] *= inverse

        place = edges[LENGTH] * (1 / radial.spacing)
        edges[KNOT] = clip(floor(place), 0, radial.splines.shape[3] - 4)
        t = place - edges[KNOT]
        s, half_rate = 1 - t, 0.5 / radial.spacing
        basis[0], basis[3] = s * s * s * (1 / 6), t * t * t * (1 / 6)
        basis[1], basis[2] = 2 / 3 + t * t * (0.5 * t - 1), 2 / 3 + s * s * (0.5 * s - 1)
        basis[4], basis[7] = s * s * -half_rate, t * t * half_rate
        basis[5], basis[6] = t * (3 * t - 4) * half_rate, s * (4 - 3 * s) * half_rate

        harmonics, harmonics_bar = rows(bonds.harmonics, at), rows(bonds.harmonics_bar, at)
        harmonics[0] = filled(1)
        for m in range(1, (radial.degree + 1) ** 2):
            value = filled(0)
            for term in range(ladder.starts[m], ladder.starts[m + 1]):
                lower = ladder.factors[term] * harmonics[ladder.right[term]]
                value += lower * edges[ladder.left[term]]
            harmonics[m], harmonics_bar[m] = value, filled(0)


@kernel
def measure_backward(links: Links, atom: int, radial: Radial, bonds: Bonds) -> None:
    """Add to `vectors_bar`, for edges that were turned round."""
    end, ladder = links.starts[atom + 1], radial.ladder
    for tile, first in enumerate(range(links.starts[atom], end, LANES)):
        at = (tile, 0, 0)
        harmonics, harmonics_bar = rows(bonds.harmonics, at), rows(bonds.harmonics_bar, at)
        edges, gradient = rows(bonds.geometry, at), rows(bonds.basis, at)  # The basis has served.
        gradient[0] = gradient[1] = gradient[2] = filled(0)
        for degree in range(1, radial.degree + 1):
            for m in components(degree):
                bar = degree * harmonics_bar[m]
                for term in range(ladder.starts[m], ladder.starts[m + 1]):
                    lower = ladder.factors[term] * harmonics[ladder.right[term]]
                    gradient[ladder.left[term]] += bar * lower
        along = gradient[0] * edges[0] + gradient[1] * edges[1] + gradient[2] * edges[2]
        inverse = 1 / edges[LENGTH]
        for axis in range(3):
            turn = (gradient[axis] - along * edges[axis]) * inverse
            gradient[axis] = turn + edges[LENGTH_BAR] * edges[axis]
        for lane in range(min(LANES, end - first)):
            for axis in range(3):
                links.vectors_bar[first + lane, axis] -= bonds.basis[tile, axis, lane]
