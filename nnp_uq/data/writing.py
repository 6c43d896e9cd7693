"""Structures as extended XYZ text."""

import io
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from ase.io.extxyz import key_val_dict_to_str
from ase.spacegroup import Spacegroup
from ase.stress import voigt_6_to_full_3x3_stress

from nnp_uq.data.fields import fields_of, set_results
from nnp_uq.data.xyz import parse_comment
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike

_LABELS = ("energy", "free_energy", "forces", "stress")
_STANDARD = (*_LABELS, "dipole", "charges")
_HEADER_KEYS = ("lattice", "properties", "pbc", "")


def check_xyz_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".xyz", ".extxyz"):
        raise InputError(f"{path} is written as extended XYZ, so end it in .xyz")


def unwritten_constraints(atoms: Atoms) -> set[type]:
    """The kinds that extended XYZ cannot hold."""
    return {
        type(each) for each in atoms.constraints if not isinstance(each, FixAtoms | FixCartesian)
    }


def to_extxyz(atoms: Atoms, results: Mapping[str, Any] | None = None) -> str:
    """One frame, with `results` in place of its own labels.

    Anything else belongs in `info` or `arrays`.
    """
    given = fields_of(atoms) if results is None else results
    labels = {name: given[name] for name in _STANDARD if name in given}
    if np.array_equal(labels.get("free_energy", ()), labels.get("energy", np.nan)):
        del labels["free_energy"]
    for name in labels.keys() & {"energy", "free_energy"}:
        labels[name] = np.squeeze(labels[name])[()]
    if np.size(labels.get("stress", ())) == 9:
        labels["stress"] = np.reshape(labels["stress"], (3, 3))
    for name, shape in (("dipole", (3,)), ("charges", (len(atoms),))):
        if np.shape(labels.get(name, ())) != shape:
            labels.pop(name, None)
    atoms, taken = atoms.copy(), {*_LABELS, *labels}
    atoms.info = {_key(k): _value(k, v) for k, v in atoms.info.items() if k not in taken}
    atoms.arrays = {
        re.sub(r"""[\s:=\\"'{}\[\]]""", "_", name): _column(values)
        for name, values in atoms.arrays.items()
        if name not in taken
    }
    set_results(atoms, labels)
    text = io.StringIO()
    ase.io.write(text, atoms, format="extxyz")
    return text.getvalue()


def _key(name: object) -> str:
    words = " ".join(str(name).split())
    return _escaped(words + "_" * (words.lower() in _HEADER_KEYS)).replace("=", "\\=")


def _value(name: str, value: Any) -> Any:
    """What ASE would not write so that it reads back the same, as JSON."""
    if isinstance(value, str) and _survives(value):
        return _escaped(value)
    if name == "virial" and np.shape(value) == (6,):
        return voigt_6_to_full_3x3_stress(value)
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "ifb" and value.size > 0
    if is_numeric or isinstance(value, Real | np.bool_ | Spacegroup):
        return value
    return _escaped("_JSON " + json.dumps(value, default=_jsonable))


def _jsonable(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _escaped(text: str) -> str:
    """ASE escapes quotes, and forgets the backslash."""
    return text.replace("\\", "\\\\")


@lru_cache(maxsize=1024)
def _survives(text: str) -> bool:
    """Not so a line break, or text that looks like a number."""
    if not text.isprintable() or text.startswith("_JSON"):
        return False
    found = parse_comment(key_val_dict_to_str({"text": _escaped(text), "next": 1})).get("text")
    return isinstance(found, str) and found == text


def _column(values: np.ndarray) -> np.ndarray:
    values = values.reshape(len(values), -1) if values.ndim > 2 else values
    if values.dtype.kind in "ifb":
        return values
    if values.dtype.kind == "u":
        return values.astype(np.int64)
    # Spaces part the columns, so a value can neither hold one nor be empty.
    words = [re.sub(r"[\s\0]+", "_", str(each).strip()) or "_" for each in values.ravel().tolist()]
    return np.reshape(words, values.shape)
