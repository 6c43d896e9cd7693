"""Reading the structures of any file, in Å and eV."""

from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from nnp_uq.data.conventions import adopt_conventions
from nnp_uq.data.conversion import convert_units
from nnp_uq.data.formats.readers import read_format
from nnp_uq.data.frames import Frame
from nnp_uq.data.source import ReadSettings, Source
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike

_OWN_ARRAYS = {"numbers", "positions", "momenta", "masses", "tags"}
_OWN_ARRAYS |= {"initial_magmoms", "initial_charges"}


def read_structures(path: PathLike, settings: ReadSettings | None = None) -> list[Atoms]:
    """Every frame of a file. Messages count frames from 0, as ASE does."""
    return read_source(Source(Path(path), settings or ReadSettings()))


def read_unlabelled(path: PathLike, settings: ReadSettings | None = None) -> list[Frame]:
    """As frames that know their place in the file. Any labels stay with the atoms, unread."""
    source = Source(Path(path), settings or ReadSettings())
    return [Frame(atoms, origin=source.origin(i)) for i, atoms in enumerate(read_source(source))]


def read_source(source: Source, may_be_empty: bool = False) -> list[Atoms]:
    """Leaves what it had to assume in `source.notes`."""
    path = source.path
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    structures = read_format(source)
    if not (structures or may_be_empty):
        raise InputError(f"{path} holds no structure that can be used")
    for index, atoms in enumerate(structures):
        try:
            _check(atoms)
            convert_units(atoms, source)
            adopt_conventions(atoms, source)
        except InputError as error:
            raise InputError(f"{source.origin(index)}: {error}") from None
    return structures


def starting_point(structure: Atoms) -> Atoms:
    """A copy without labels and predictions, which would go stale once it moves."""
    atoms = structure.copy()
    atoms.info = {name: atoms.info[name] for name in ("charge", "spin") if name in atoms.info}
    atoms.arrays = {name: values for name, values in atoms.arrays.items() if name in _OWN_ARRAYS}
    return atoms


def _check(atoms: Atoms) -> None:
    if len(atoms) == 0:
        raise InputError("it has no atoms")
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        raise InputError("a position or cell vector is not finite")
    if not (is_element := (atoms.numbers > 0) & (atoms.numbers < len(chemical_symbols))).all():
        raise InputError(f"atom {is_element.argmin()} is of no element")


def without_momenta(atoms: Atoms) -> Atoms:
    copy = atoms.copy()
    copy.arrays.pop("momenta", None)
    return copy
