"""Bringing a structure and its labels from a file's units to Å and eV."""

import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from ase import Atoms

from nnp_uq.data.fields import BARE_KINDS, KINDS, SPELLINGS, is_prediction, results_of, set_results
from nnp_uq.data.source import Source
from nnp_uq.data.units import QUANTITIES, Quantity, factor, is_pressure, measures, unit_in_name
from nnp_uq.errors import InputError

_LENGTH_NAMES = ("length", "distance", "pos", "position", "positions", "coord", "coords")
_NAMED = KINDS | dict.fromkeys(_LENGTH_NAMES, "length")
_LAMMPS_STYLES = {"metal": "eV angstrom", "real": "kcal/mol angstrom"}


def convert_units(atoms: Atoms, source: Source) -> None:
    """A frame's own declaration comes first, then a flag, then the custom of its format."""
    flags = {q: unit for q in QUANTITIES if (unit := getattr(source.settings, f"{q}_unit"))}
    keys = _declaring_keys(tuple(atoms.info))
    if source.fixes_units:
        if flags:
            source.note("its format fixes its units, so the flags for units do not apply to it")
        return
    if not (flags or keys or source.customary_units):
        return
    units: dict[str, str] = {}
    for key, kind in keys.items():
        units |= _declared(atoms.info.pop(key), kind, source)
    declared = {q: units[q] for q in QUANTITIES if q in units and q != "length"}
    for quantity, unit in flags.items():
        if factor(own := units.setdefault(quantity, unit), quantity) != factor(unit, quantity):
            source.note(f"it declares its {quantity} in {own}, which overrules --{quantity}-unit")
    source.known_units |= {quantity for quantity in QUANTITIES if quantity in units}
    if assumed := {q: unit for q, unit in source.customary_units.items() if q not in units}:
        source.note(
            f"its format fixes no unit: assuming {' and '.join(assumed.values())}. "
            f"If that is wrong, give {' and '.join(f'--{q}-unit' for q in assumed)}"
        )
    converted = _scale(atoms, {**units, **{str(q): unit for q, unit in assumed.items()}}, source)
    for quantity, unit in declared.items():
        if quantity not in converted and factor(unit, quantity) != 1:
            source.note(
                f"it declares its {quantity} in {unit}, but no such label is found to convert: "
                f"if there is one, name it with --{quantity}-key"
            )


@lru_cache(maxsize=256)
def _declaring_keys(keys: tuple[str, ...]) -> dict[str, str | None]:
    """Each with what it is about: None for a plain `units`."""
    found: dict[str, str | None] = {}
    for key in keys:
        subject, count = re.subn(r"[-_ ]?units?$|^units?[-_]", "", str(key).lower(), count=1)
        if count and (not subject or subject in _NAMED):
            found[key] = _NAMED.get(subject)
    return found


def _declared(value: object, kind: str | None, source: Source) -> dict[str, str]:
    if kind is not None:
        return {kind: str(value)}
    if isinstance(value, Mapping):
        return {_NAMED[k.lower()]: str(v) for k, v in value.items() if k.lower() in _NAMED}
    text = _LAMMPS_STYLES.get(str(value), str(value))
    words = [word for word in re.split(r"[\s,;]+", text) if word]
    found: dict[str, str] = {q: word for word in words for q in QUANTITIES if measures(word, q)}
    if not all(word in found.values() for word in words):
        source.note(f"not all of units={value} is understood: check what `inspect` shows")
    return found


def _scale(atoms: Atoms, units: Mapping[str, str], source: Source) -> set[str]:
    """Returns the kinds that it found."""
    named = {getattr(source.settings, f"{kind}_key"): kind for kind in SPELLINGS}
    converted, results = set[str](), dict(results_of(atoms))
    for fields in (atoms.info, atoms.arrays, results):
        for name, value in fields.items():
            kind = named.get(name) or KINDS.get(name.lower())
            if kind is None or (is_prediction(atoms) and name.lower() in BARE_KINDS):
                continue
            converted.add(kind)
            is_numeric = np.asarray(value).dtype.kind in "iuf"  # If not, it is refused when used.
            if is_numeric and not unit_in_name(name, quantity_of(kind)):
                fields[name] = np.multiply(value, _factor(kind, units, source))
    length = factor(units.get("length", "Å"), "length")
    atoms.positions *= length
    atoms.cell.array[:] *= length
    set_results(atoms, results)
    return converted


def quantity_of(kind: str) -> Quantity:
    return next((quantity for quantity in QUANTITIES if quantity == kind), "energy")


def _factor(kind: str, units: Mapping[str, str], source: Source) -> float:
    energy, length = units.get("energy", "eV"), units.get("length", "Å")
    if kind in units:
        if is_pressure(units[kind]):
            source.note(
                f"a stress in {units[kind]} is taken as positive under compression, as LAMMPS and "
                f"VASP print it. If it has ASE's sign, its unit is -{units[kind]}"
            )
        return factor(units[kind], quantity_of(kind))
    if kind in ("dipole", "charges"):
        return _electric_factor(kind, length, source)
    scale = factor(energy, "energy")
    if kind in ("energy", "virial"):
        return scale
    if "length" not in units and scale in (factor("hartree", "energy"), factor("Ry", "energy")):
        raise InputError(
            f"with energies in {energy}, its {kind} may be per bohr or per Å: give --{kind}-unit"
        )
    scale /= factor(length, "length") ** (1 if kind == "forces" else 3)
    if scale != 1 and not source.customary_units:
        cube = "" if kind == "forces" else "³"
        source.note(f"assuming its {kind} in {energy}/{length}{cube}; if not, give --{kind}-unit")
    return scale


def _electric_factor(kind: str, length: str, source: Source) -> float:
    scale = factor(length, "length") if kind == "dipole" else 1.0
    if scale != 1:
        source.note(f"assuming its dipoles in e*{length}; if not, give --dipole-unit")
    return scale
