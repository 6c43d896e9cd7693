"""A structure's charge and spin: what it declares, and what a label was computed in."""

import math
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.errors import InputError

# Keys of `atoms.info`, each with what its value exceeds the number of unpaired electrons by.
_CHARGE_KEYS = ("charge", "total_charge", "tot_charge", "net_charge", "chrg")
_SPIN_KEYS = dict.fromkeys(("spin", "unpaired_electrons", "uhf"), 0)
_SPIN_KEYS |= dict.fromkeys(("total_spin", "multiplicity", "spin_multiplicity", "mult"), 1)
STATE_KEYS = (*_CHARGE_KEYS, *_SPIN_KEYS)
# A total that was summed from printed atomic charges is this far from whole.
_ROUNDING = 1e-3


class State(NamedTuple):
    """Spin is N↑ − N↓. None is a value that nobody has given."""

    charge: int | None = None
    spin: int | None = None

    def otherwise(self, fallback: "State") -> "State":
        return State(*(b if a is None else a for a, b in zip(self, fallback, strict=True)))

    def __str__(self) -> str:
        given = [f"{name} {value}" for name, value in self._asdict().items() if value is not None]
        return " and ".join(given) or "no charge or spin"


def declared_state(atoms: Atoms) -> State:
    """What `atoms.info` says."""
    info = atoms.info
    charges = {key: _whole(key, info[key]) for key in _CHARGE_KEYS if key in info}
    spins = {key: _whole(key, info[key]) - n for key, n in _SPIN_KEYS.items() if key in info}
    for key, spin in spins.items():
        if spin < 0 and _SPIN_KEYS[key]:
            raise InputError(f"the structure's {key} is a multiplicity, so it must be 1 or more")
    return State(_agreed(charges), _agreed(spins))


def implied_state(atoms: Atoms) -> State:
    """What the atoms' initial charges and moments add up to, where that is not zero.

    A crystal's moments are a first guess, and fix no spin.
    """
    charge = spin = 0
    if "initial_charges" in atoms.arrays:
        charge = round(atoms.get_initial_charges().sum())
    if "initial_magmoms" in atoms.arrays and not atoms.pbc.any():
        spin = round(np.linalg.norm(atoms.get_initial_magnetic_moments().sum(0)))
    return State(charge or None, spin or None)


def own_state(atoms: Atoms) -> State:
    return declared_state(atoms).otherwise(implied_state(atoms))


def declare(atoms: Atoms, state: State) -> None:
    """Overrule what the structure says with those values that `state` has."""
    state = state.otherwise(declared_state(atoms))
    for key in STATE_KEYS:
        atoms.info.pop(key, None)
    atoms.info.update({name: v for name, v in state._asdict().items() if v is not None})


def _whole(key: str, value: Any) -> int:
    is_number = isinstance(value, int | float | np.integer | np.floating) and math.isfinite(value)
    if not is_number or isinstance(value, bool) or abs(math.remainder(value, 1)) > _ROUNDING:
        raise InputError(f"the structure's {key} must be a whole number, not {value}")
    return round(float(value))


def _agreed(values: dict[str, int]) -> int | None:
    if len(set(values.values())) > 1:
        raise InputError(f"the structure's {' and '.join(values)} contradict each other")
    return next(iter(values.values()), None)
