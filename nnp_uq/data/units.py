"""The units that files use, as multiples of Å and eV."""

import re
from functools import lru_cache
from typing import Literal

from ase import units

from nnp_uq.errors import InputError

Quantity = Literal["length", "energy", "forces", "stress", "dipole"]
QUANTITIES: tuple[Quantity, ...] = ("length", "energy", "forces", "stress", "dipole")

_LENGTHS = {"nm": units.nm, "pm": 0.01, "bohr": units.Bohr, "a0": units.Bohr}
_LENGTHS |= dict.fromkeys(("å", "a", "ang", "angstrom", "ångström"), 1.0)
_ENERGIES = {"ev": 1.0, "mev": 1e-3, "ry": units.Ry, "rydberg": units.Ry}
_ENERGIES |= dict.fromkeys(("hartree", "ha", "eh"), units.Hartree)
_ENERGIES |= {"kcalmol": units.kcal / units.mol, "kjmol": units.kJ / units.mol}
_STRESSES = {"gpa": units.GPa, "mpa": 1e-3 * units.GPa, "pa": units.Pascal}
# The programs that print these (LAMMPS, VASP, Quantum ESPRESSO) count compression as positive.
_PRESSURES = {"bar": units.bar, "kbar": 1e3 * units.bar, "kb": 1e3 * units.bar}
_PRESSURES["atm"] = 1.01325 * units.bar
_DIPOLES = {"debye": units.Debye, "d": units.Debye} | {f"e{k}": v for k, v in _LENGTHS.items()}
_ATOMIC = dict(
    zip(QUANTITIES, ("bohr", "hartree", "hartree/bohr", "hartree/bohr3", "ebohr"), strict=True),
)
_EXAMPLES = {
    "length": "angstrom, bohr or nm",
    "energy": "eV, meV, hartree, Ry, kcal/mol or kJ/mol",
    "forces": "eV/angstrom, hartree/bohr or kcal/mol/angstrom",
    "stress": "eV/angstrom^3, GPa, kbar or bar",
    "dipole": "e*angstrom, debye or e*bohr",
}


@lru_cache(maxsize=256)
def factor(unit: str, quantity: Quantity) -> float:
    """What turns a value in `unit` into Å and eV. A leading minus turns its sign as well."""
    if unit.startswith("-") and quantity in ("forces", "stress"):
        return -factor(unit[1:], quantity)
    plain = _plain(unit)
    plain = _ATOMIC[quantity] if plain in ("au", "atomic", "atomicunit") else plain
    energy, _, length = plain.partition("/")
    try:
        match quantity:
            case "length":
                return _LENGTHS[plain]
            case "energy":
                return _ENERGIES[plain]
            case "forces":
                return _ENERGIES[energy] / _LENGTHS[length]
            case "dipole":
                return _DIPOLES[re.sub("[*·-]", "", plain)]
            case "stress" if length.endswith("3"):
                return _ENERGIES[energy] / _LENGTHS[length[:-1]] ** 3
            case _:
                return -_PRESSURES[plain] if plain in _PRESSURES else _STRESSES[plain]
    except KeyError:
        raise InputError(
            f"{unit!r} is no unit of {quantity}, such as {_EXAMPLES[quantity]}"
        ) from None


def measures(unit: str, quantity: Quantity) -> bool:
    try:
        factor(unit, quantity)
    except InputError:
        return False
    return True


def is_pressure(unit: str) -> bool:
    return _plain(unit) in _PRESSURES


@lru_cache(maxsize=256)
def unit_in_name(name: str, quantity: Quantity) -> str | None:
    """That of `energy_hartree` or `forces(kcal/mol/A)`."""
    found = re.search(r"(?:[_(\[])([^_(\[]+?)[)\]]?$", name)
    return found[1] if found and measures(found[1], quantity) else None


def _plain(unit: str) -> str:
    text = re.sub(r"[\s._^()]|\*\*", "", unit.lower().replace("³", "3"))
    text = re.sub(r"(kcal|kj)/?mole?(-1)?[*·]?/?", r"\1mol/", text).rstrip("/")
    return re.sub(r"s\b|s(?=3)", "", text)
