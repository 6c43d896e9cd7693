"""The record of a level of theory. It is compared and shown, and never run."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ase import Atoms

from nnp_uq.errors import InputError

Level = dict[str, Any]

_SOLVENT_KEYS: dict[str | None, str] = {"pyscf": "solvent", "tblite": "solvation"}
# Valence bases that format 1 used without their core potentials, and for which atomic numbers.
_LACKED_CORES = {
    r"ccecp|bfd": range(1, 119),
    r"qavgvszp": range(3, 119),
    r"(aug|wc).*pp$|ppnr$": range(19, 119),
    r"def2mtzvp|^pob|minao|^unc.*def2|def2.*@": range(37, 119),
    r"madef2": range(58, 72),
}


def describe(level: Level | None) -> str:
    if level is None:
        return "not recorded"
    return ", ".join(f"{name}={value}" for name, value in sorted(level.items()))


def parts_of(level: Level | None) -> Iterator[Level]:
    """Itself, and the levels of all calculators inside it."""
    if level is not None:
        yield level
        for part in level.get("parts", ()):
            yield from parts_of(part)


def has_solvent(level: Level | None) -> bool:
    """Whether PySCF or xtb put the structure in a continuum."""
    return any(part.get(_SOLVENT_KEYS.get(part.get("program"), "")) for part in parts_of(level))


def check_room_for_solvent(atoms: Atoms) -> None:
    if atoms.pbc.any():
        raise InputError(
            "an implicit solvent surrounds a molecule or a cluster, and this structure is "
            "periodic: name the reference without the solvent or, for a molecule in a box, set "
            'pbc to False (pbc="F F F" in a file)'
        )


def fault_of(level: Level | None, holder: str) -> str | None:
    """What to tell the user, if an earlier version computed these labels wrongly."""
    if level is None or "fault" not in level:
        return None
    remedy = level.get("remedy", "Compute them anew")
    return f"{holder} rests on wrong labels: {level['fault']}. {remedy}"


def check_same_level(ours: Level | None, theirs: Level | None, our: str, their: str) -> None:
    if ours is not None and theirs is not None and ours != theirs:
        if fault := fault_of(ours, our) or fault_of(theirs, their):
            raise InputError(f"levels of theory cannot be mixed: {fault}")
        raise InputError(
            f"levels of theory cannot be mixed: {our} has {describe(ours)}, "
            f"but {their} has {describe(theirs)}"
        )


def from_format_1(level: Level, structures: Iterable[Atoms]) -> Level:
    """Today's record of labels of these structures. Any other record is returned as it is.

    Format 1 held the charge and spin here, and computed some settings wrongly. Such labels get a
    `fault`, which makes them a level of their own.
    """
    if level.get("program") not in ("pyscf", "tblite") or "charge" not in level:
        return level
    current = {k: v for k, v in level.items() if k not in ("charge", "spin", "multiplicity")}
    if level["program"] == "pyscf" and level.get("smearing") and _has_dispersion(level):
        return current | {"fault": "the energies lack the dispersion"}
    if (suspicion := _suspicion(level)) is not None:
        fault, is_affected = suspicion
        if any(map(is_affected, structures)):
            return current | {"fault": fault}
    return current


def _has_dispersion(level: Level) -> bool:
    return bool(level.get("dispersion") or re.search("-d[34]|[-_]3c|cf22d|coach", level["xc"]))


def _suspicion(level: Level) -> tuple[str, Callable[[Atoms], Any]] | None:
    """A fault that format 1 had at this level, and whether a structure suffered from it."""
    if level["program"] == "tblite":
        return "open directions were taken as periodic", lambda a: 0 < a.pbc.sum() < 3
    if "kpts" in level:
        if level.get("smearing") and not level.get("spin") and math.prod(level["kpts"]) % 2:
            return "smearing added an electron", lambda atoms: atoms.numbers.sum() % 2
    elif level.get("ecp") == "auto" and _may_lack_cores(level["basis"]):
        return "core potentials were left out", lambda atoms: _lacked_cores(level["basis"], atoms)
    return None


def _affected_numbers(basis: str) -> set[int]:
    name = re.sub(r"[-_ ]", "", basis.lower())
    return {
        z for family, numbers in _LACKED_CORES.items() if re.search(family, name) for z in numbers
    }


def _may_lack_cores(basis: str | dict[str, str]) -> bool:
    return any(map(_affected_numbers, [basis] if isinstance(basis, str) else basis.values()))


def _lacked_cores(basis: str | dict[str, str], atoms: Atoms) -> bool:
    names = {"default": basis} if isinstance(basis, str) else basis
    return any(
        number in _affected_numbers(names.get(symbol, names.get("default", "")))
        for symbol, number in set(zip(atoms.symbols, atoms.numbers, strict=True))
    )
