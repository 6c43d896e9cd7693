"""From an atom's edge vectors to spline weights and harmonics, and back. Lanes run over edges."""

from nnp_uq.backends.native.algebra import components
from nnp_uq.backends.native.jit import kernel
from nnp_uq.backends.native.lanes import LANES, add, clip, filled, floor, load, sqrt, store
from nnp_uq.backends.native.layout import Bonds, Links, Radial


@kernel
def measure(links: Links, atom: int, sign: float, radial: Radial, bonds: Bonds) -> None:
    """A sign of −1 turns the edges round: they are then as the neighbours see them."""
    first, count = links.starts[atom], links.starts[atom + 1] - links.starts[atom]
    units, harmonics, basis, ladder = bonds.units, bonds.harmonics, bonds.basis, radial.ladder
    for edge in range(count):
        for axis in range(3):
            units[axis, edge] = links.vectors[first + edge, axis]
    for lane in range(0, count, LANES):
        x, y, z = load(units, (0, lane)), load(units, (1, lane)), load(units, (2, lane))
        length = clip(sqrt(x * x + y * y + z * z), 1e-6, 1e6)  # Spare lanes may hold zeros.
        store(bonds.lengths, (lane,), length)
        for axis in range(3):
            store(units, (axis, lane), load(units, (axis, lane)) * (sign / length))

        place = length * (1 / radial.spacing)
        knot = clip(floor(place), 0, radial.splines.shape[2] - 4)
        store(bonds.knots, (lane,), knot)
        t = place - knot
        s, half_rate = 1 - t, 0.5 / radial.spacing
        store(basis, (0, lane), s * s * s * (1 / 6))
        store(basis, (1, lane), 2 / 3 + t * t * (0.5 * t - 1))
        store(basis, (2, lane), 2 / 3 + s * s * (0.5 * s - 1))
        store(basis, (3, lane), t * t * t * (1 / 6))
        store(basis, (4, lane), s * s * -half_rate)
        store(basis, (5, lane), t * (3 * t - 4) * half_rate)
        store(basis, (6, lane), s * (4 - 3 * s) * half_rate)
        store(basis, (7, lane), t * t * half_rate)

        store(harmonics, (0, lane), 1)
        store(bonds.lengths_bar, (lane,), 0)
        for m in range(1, (radial.degree + 1) ** 2):
            value = filled(0)
            for term in range(ladder.starts[m], ladder.starts[m + 1]):
                lower = ladder.factors[term] * load(harmonics, (ladder.right[term], lane))
                value += lower * load(units, (ladder.left[term], lane))
            store(harmonics, (m, lane), value)
            store(bonds.harmonics_bar, (m, lane), 0)


@kernel
def measure_backward(links: Links, atom: int, radial: Radial, bonds: Bonds) -> None:
    """Add to `vectors_bar`, for edges that were turned round."""
    first, count = links.starts[atom], links.starts[atom + 1] - links.starts[atom]
    units, ladder = bonds.units, radial.ladder
    gradient = bonds.basis  # The spline weights have served.
    for lane in range(0, count, LANES):
        for axis in range(3):
            store(gradient, (axis, lane), 0)
        for degree in range(1, radial.degree + 1):
            for m in components(degree):
                bar = degree * load(bonds.harmonics_bar, (m, lane))
                for term in range(ladder.starts[m], ladder.starts[m + 1]):
                    lower = ladder.factors[term] * load(bonds.harmonics, (ladder.right[term], lane))
                    add(gradient, (ladder.left[term], lane), bar * lower)
        inverse, along = 1 / load(bonds.lengths, (lane,)), filled(0)
        for axis in range(3):
            along += load(gradient, (axis, lane)) * load(units, (axis, lane))
        stretch = load(bonds.lengths_bar, (lane,)) - along * inverse
        for axis in range(3):
            turn = load(gradient, (axis, lane)) * inverse
            store(gradient, (axis, lane), turn + stretch * load(units, (axis, lane)))
    for edge in range(count):
        for axis in range(3):
            links.vectors_bar[first + edge, axis] -= gradient[axis, edge]
