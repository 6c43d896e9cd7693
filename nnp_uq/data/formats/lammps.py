"""LAMMPS data files and dumps, which need not name their elements or their units."""

import io
import re

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.lammps.unitconvert import UNITSETS
from ase.data import atomic_masses, chemical_symbols

from nnp_uq.data.fields import results_of, set_results
from nnp_uq.data.source import ELEMENTS, Source
from nnp_uq.data.units import factor
from nnp_uq.data.xyz import open_text
from nnp_uq.errors import InputError

# Tables of masses differ by less than this share, and CH₂ as one site differs from N by more.
_SAME_MASS = 1e-3
# Elements without a standard mass would be taken for their neighbours.
_WEIGHED = np.array([*range(1, 84), 90, 92, 94])


def read_data(source: Source) -> list[Atoms]:
    with open_text(source.path) as file:
        text = file.read()
    style = _style(re.match(r".*\bunits = (\w+)", text), source)
    atoms = ase.io.read(io.StringIO(text), format="lammps-data", units=style)
    assert isinstance(atoms, Atoms)
    section = re.search(r"(?m)^Atom Type Labels.*\n\s*\n((?:.*\S.*\n)+)", text)
    labels = dict(re.findall(r"(?m)^\s*(\d+)\s+(\S+)", section[1])) if section else {}
    kinds = atoms.arrays["type"]
    if labels and set(labels.values()) <= ELEMENTS and not source.types:
        atoms.symbols = [labels[str(kind)] for kind in kinds] if kinds.all() else atoms.symbols
    else:
        atoms.symbols = _elements(kinds, atoms.arrays.get("masses"), source)
    if "masses" not in atoms.arrays and "momenta" in atoms.arrays:  # ASE weighed the types.
        atoms.set_velocities(atoms.get_momenta() / atomic_masses[kinds][:, None])
    _finish(atoms, source)
    return [atoms]


def read_dump(source: Source) -> list[Atoms]:
    with open_text(source.path) as file:
        text = file.read()
    style = _style(re.search(r"ITEM: UNITS\s+(\w+)", text[:1000]), source)
    # ASE would take the element of the nearest mass, and drop the mass.
    text = re.sub(r"(?m)^(ITEM: ATOMS(?=.* (?:type|element)\b).*) mass\b", r"\1 d_mass", text)
    structures = list(ase.io.iread(io.StringIO(text), ":", "lammps-dump-text", units=style))
    has_names = bool(re.search(r"(?m)^ITEM: ATOMS.* element\b", text))
    counts = re.findall(r"ITEM: NUMBER OF ATOMS\s+(\d+)", text)
    for index, (atoms, count) in enumerate(zip(structures, counts, strict=True)):
        if len(atoms) != int(count):
            raise InputError(f"{source.origin(index)}: the file is truncated")
        velocities, masses = atoms.get_velocities(), atoms.arrays.pop("d_mass", None)
        if (kinds := atoms.arrays.get("type")) is None:
            if not has_names:
                source.note("it has no types, so each atom is the element nearest to its mass")
        # LAMMPS calls every type C until it is told otherwise.
        elif source.types or not has_names or (set(atoms.symbols) == {"C"} and np.ptp(kinds)):
            atoms.symbols = _elements(kinds, masses, source)
        if masses is not None:
            atoms.set_masses(masses)
        if "momenta" in atoms.arrays:
            atoms.set_velocities(velocities)
        # A dump has no energy, though ASE gives it one of zero.
        set_results(atoms, {k: v for k, v in results_of(atoms).items() if k == "forces"})
        _finish(atoms, source)
    return structures


def _style(declared: re.Match[str] | None, source: Source) -> str:
    if declared is None:
        return "metal"  # Which converts nothing, and so leaves that to the flags.
    if declared[1] not in UNITSETS:
        raise InputError(f"its units are {declared[1]}, which cannot be turned into Å and eV")
    source.fixes_units = True
    return declared[1]


def _finish(atoms: Atoms, source: Source) -> None:
    masses = atoms.get_masses()
    if not np.allclose(masses, atomic_masses[atoms.numbers], rtol=0.01):
        source.note("its masses are not all its elements' own, and dynamics will use them")
    if source.fixes_units or not (atoms.calc or atoms.get_momenta().any()):
        return
    unit = source.settings.energy_unit
    if unit is None:
        source.note(
            "it does not declare its units: assuming metal (eV, Å, ps). "
            "For real, give --energy-unit kcal/mol"
        )
    elif factor(unit, "energy") == factor("kcal/mol", "energy") and "momenta" in atoms.arrays:
        atoms.arrays["momenta"] *= 1000  # Those units count time in fs.


def _elements(kinds: np.ndarray, masses: np.ndarray | None, source: Source) -> list[str]:
    symbols = {}
    for kind, first in zip(*np.unique(kinds, return_index=True), strict=True):
        weighed = None if masses is None else _element_of_mass(masses[first])
        symbols[kind] = weighed if weighed and not source.types else source.element_of_type(kind)
        if weighed and weighed != symbols[kind]:
            raise InputError(
                f"--types makes type {kind} {symbols[kind]}, but it has the mass of {weighed}"
            )
    if not source.types:
        found = ", ".join(f"{kind}={symbol}" for kind, symbol in symbols.items())
        source.note(f"the elements of its types are taken from their masses: {found}")
    return [symbols[kind] for kind in kinds]


def _element_of_mass(mass: float) -> str | None:
    matches = _WEIGHED[np.abs(atomic_masses[_WEIGHED] - mass) < _SAME_MASS * mass]
    return chemical_symbols[matches[0]] if len(matches) == 1 else None
