"""`model.core.Core` for one atom, with its gradient."""

import math

from ase import units

from nnp_uq.backends.native.jit import inlined, kernel
from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import (
    BINDING,
    CHARGE,
    LENGTH,
    LENGTH_BAR,
    RADIUS,
    SCREENING_RATE,
    Bonds,
    Elements,
    Links,
)
from nnp_uq.model.core import BOND_ORDER_LENGTH, SCREENING, WALL_RANGE

_COULOMB = units.Hartree * units.Bohr


@inlined
def _wall(length: float, reach: float, screening_rate: float) -> tuple[float, float]:
    """Screened 1/r, switched off at `reach`, and its slope."""
    screening = screening_slope = 0.0
    for weight, rate in SCREENING:
        term = weight * math.exp(-rate * screening_rate * length)
        screening += term
        screening_slope -= rate * screening_rate * term
    quartic = (length / reach) ** 4
    switch, switch_slope = (1 - quartic) ** 3, -12 * (1 - quartic) ** 2 * quartic / length
    value = screening * switch / length
    return value, (screening_slope * switch + screening * switch_slope - value) / length


@kernel
def core_energy(links: Links, atom: int, elements: Elements, bonds: Bonds) -> float:
    """It also starts the atom's `vectors_bar`."""
    first, count = links.starts[atom], links.starts[atom + 1] - links.starts[atom]
    own, cutoff = elements.constants[links.kinds[atom]], elements.cutoff
    geometry, orders = bonds.geometry, 0.0
    for edge in range(count):
        tile, lane = edge // LANES, edge % LANES
        length = geometry[tile, LENGTH, lane]
        bond = own[RADIUS] + elements.constants[links.kinds[links.neighbours[first + edge]], RADIUS]
        room = max(1 - (length / cutoff) ** 2, 0.0)
        decay = math.exp((bond - length) / BOND_ORDER_LENGTH) * room**2
        orders += decay * room
        order_slope = -decay * (room / BOND_ORDER_LENGTH + 6 * length / cutoff**2)
        geometry[tile, LENGTH_BAR, lane] = order_slope
    # Past 5 it is below 1e-21, and would soon be a slow subnormal number.
    energy = unbound = own[BINDING] * math.exp(-10 * orders) if orders < 5 else 0.0

    for edge in range(count):
        tile, lane = edge // LANES, edge % LANES
        length, slope = (
            geometry[tile, LENGTH, lane],
            -10 * unbound * geometry[tile, LENGTH_BAR, lane],
        )
        other = elements.constants[links.kinds[links.neighbours[first + edge]]]
        reach = min(WALL_RANGE * (own[RADIUS] + other[RADIUS]), cutoff)
        if length < reach:
            wall, wall_slope = _wall(length, reach, own[SCREENING_RATE] + other[SCREENING_RATE])
            half = 0.5 * _COULOMB * own[CHARGE] * other[CHARGE]
            energy += half * wall
            slope += half * wall_slope
        for axis in range(3):
            links.vectors_bar[first + edge, axis] = slope * geometry[tile, axis, lane]
    return energy
