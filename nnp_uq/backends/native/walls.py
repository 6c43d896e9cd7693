"""`model.core.Core` for a quad, with its gradient. Lanes run over edges."""

import math

import numpy as np
from ase import units

from nnp_uq.backends.jit import inlined, kernel
from nnp_uq.backends.native.algebra import exp
from nnp_uq.backends.native.geometry import squared_lengths
from nnp_uq.backends.native.lanes import LANES, Lanes, below, clip, load, sqrt, store, total
from nnp_uq.backends.native.layout import BINDING, BOND, QUAD, SCREENING_RATE, Core, Links
from nnp_uq.model.core import BOND_ORDER_LENGTH, SCREENING

_COULOMB = units.Hartree * units.Bohr


@kernel
def core_energies(links: Links, start: int, core: Core, tile: np.ndarray, out: np.ndarray) -> None:
    """It also starts the atoms' `vectors_bar`."""
    for atom in range(start, start + QUAD):
        begin, end = links.starts[atom], links.starts[atom + 1]
        binding, orders, depth = core.constants[links.numbers[atom], BINDING], 0.0, 0.0
        for slot in range(begin, end):
            for axis in range(4):
                links.vectors_bar[slot, axis] = 0
        for first in range(begin, end, LANES):
            reach, is_own = core.wall * load(links.vectors, (BOND, first)), below(end - first)
            depth += total(is_own * clip(reach * reach - squared_lengths(links, first), 0, 1))
            if binding:
                orders += total(is_own * _bond_orders(links, first, core.cutoff)[0])
        # Past 3 it is below 1e-13.
        out[atom] = unbound = binding * math.exp(-10 * orders) if orders < 3 else 0.0
        for first in range(begin, end if unbound else begin, LANES):
            store(tile, (0, 0), -10 * unbound * _bond_orders(links, first, core.cutoff)[1])
            for lane in range(min(LANES, end - first)):
                _push(links, first + lane, tile[0, lane])
        for slot in range(begin, end if depth else begin):
            out[atom] += _repel(links, atom, slot, core)


@inlined
def _bond_orders(links: Links, first: int, cutoff: float) -> tuple[Lanes, Lanes]:
    """And their slopes over the lengths."""
    squared = squared_lengths(links, first)
    length, room = sqrt(squared), clip(1 - squared / cutoff**2, 0, 1)
    decay = exp((load(links.vectors, (BOND, first)) - length) / BOND_ORDER_LENGTH) * room * room
    return decay * room, 0 - decay * (room / (BOND_ORDER_LENGTH * length) + 6 / cutoff**2)


@inlined
def _push(links: Links, slot: int, slope_over_length: float) -> None:
    for axis in range(3):
        links.vectors_bar[slot, axis] += slope_over_length * links.vectors[axis, slot]


@inlined
def _repel(links: Links, atom: int, slot: int, core: Core) -> float:
    """Half of the screened 1/r, which is switched off at its reach."""
    x, y, z = links.vectors[0, slot], links.vectors[1, slot], links.vectors[2, slot]
    length = math.sqrt(float(x) * x + float(y) * y + float(z) * z)
    reach = min(core.wall * links.vectors[BOND, slot], core.cutoff)
    if length >= reach:
        return 0.0
    own, other = links.numbers[atom], links.numbers[links.neighbours[slot]]
    screening_rate = core.constants[own, SCREENING_RATE] + core.constants[other, SCREENING_RATE]
    screening = screening_slope = 0.0
    for weight, rate in SCREENING:
        term = 0.5 * _COULOMB * own * other * weight * math.exp(-rate * screening_rate * length)
        screening += term
        screening_slope -= rate * screening_rate * term
    quartic = (length / reach) ** 4
    switch, switch_slope = (1 - quartic) ** 3, -12 * (1 - quartic) ** 2 * quartic / length
    value = screening * switch / length
    _push(links, slot, (screening_slope * switch + screening * switch_slope - value) / length**2)
    return value
