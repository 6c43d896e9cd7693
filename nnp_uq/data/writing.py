"""Structures as extended XYZ text."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from nnp_uq.errors import InputError
from nnp_uq.files import PathLike

_STANDARD = ("energy", "forces", "stress")


def check_xyz_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".xyz", ".extxyz"):
        raise InputError(f"{path} is written as extended XYZ, so end it in .xyz")


def to_extxyz(atoms: Atoms, results: Mapping[str, Any]) -> str:
    """One frame. What is not an energy, a force or a stress belongs in `info` or `arrays`."""
    atoms = atoms.copy()
    for name in (*_STANDARD, "free_energy"):
        atoms.info.pop(name, None)
        atoms.arrays.pop(name, None)
    # A line break in a comment would end the frame's header early.
    atoms.info = {
        name: " ".join(value.splitlines()) if isinstance(value, str) else value
        for name, value in atoms.info.items()
    }
    atoms.calc = SinglePointCalculator(atoms, **{k: results[k] for k in _STANDARD if k in results})
    text = io.StringIO()
    ase.io.write(text, atoms, format="extxyz")
    return text.getvalue()
