"""The values that a structure carries, and the names that people give its labels."""

from collections.abc import Mapping
from typing import Any

from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

PREFIXES = ("ref_", "dft_", "qm_")
_SCHEMES = ("mbis", "hirshfeld", "lowdin", "mulliken", "bader")
# Best first: forces belong to the free energy.
SPELLINGS = {
    "energy": ("free_energy", "energy", "total_energy", "totenergy", "energies"),
    "forces": ("forces", "force"),
    "stress": ("stress", "stresses"),
    "virial": ("virial", "virials"),
    "dipole": ("dipole", "dipoles", "dipole_moment"),
    "charges": ("charges", "partial_charges", *(f"{scheme}_charges" for scheme in _SCHEMES)),
}
BARE_KINDS = {name: kind for kind, names in SPELLINGS.items() for name in names}
KINDS = {prefix + name: kind for name, kind in BARE_KINDS.items() for prefix in ("", *PREFIXES)}


def results_of(atoms: Atoms) -> dict[str, Any]:
    # From the calculator itself: get_forces() would zero the fixed atoms.
    return atoms.calc.results if atoms.calc else {}


def set_results(atoms: Atoms, results: Mapping[str, Any]) -> None:
    atoms.calc = SinglePointCalculator(atoms, **results) if results else None


def fields_of(atoms: Atoms) -> dict[str, Any]:
    fields = {**atoms.info, **atoms.arrays, **results_of(atoms)}
    del fields["numbers"], fields["positions"]
    return fields


def label_fields_of(atoms: Atoms) -> dict[str, Any]:
    """Less each atom's share of the energy or the stress, which have the names of some totals."""
    return {
        name: value
        for name, value in fields_of(atoms).items()
        if name in atoms.info or not name.lower().endswith(("energies", "stresses"))
    }


def is_prediction(atoms: Atoms) -> bool:
    """Then the bare names hold a model's values."""
    return str(atoms.info.get("source")) == "nnp"
