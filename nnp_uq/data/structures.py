"""Reading structures from any file or database that ASE knows."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import filetype, ioformats, open_with_compression

from nnp_uq.data.frames import Frame
from nnp_uq.data.xyz import open_text, parse_xyz_frame, split_xyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike

_DATABASE_FORMATS = ("db", "json")
_OWN_ARRAYS = {"numbers", "positions", "momenta", "masses", "tags"}
_OWN_ARRAYS |= {"initial_magmoms", "initial_charges"}


def read_structures(path: PathLike) -> list[Atoms]:
    """Every frame of a file. Messages count frames from 0, as ASE does."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file of structures")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    try:
        structures = _read(path)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except Exception as error:  # ASE's readers raise every kind of exception on a bad file.
        raise InputError(
            f"{path} is truncated, damaged or of no known format: {error!r}"
        ) from error
    if not structures:
        raise InputError(f"{path} holds no structure")
    for index, atoms in enumerate(structures):
        _check(atoms, f"{path}, frame {index}")
    return structures


def read_unlabelled(path: PathLike) -> list[Frame]:
    """As frames that know their place in the file. Any labels stay with the atoms, unread."""
    return [Frame(a, origin=f"{path}, frame {i}") for i, a in enumerate(read_structures(path))]


def starting_point(structure: Atoms) -> Atoms:
    """A copy without labels and predictions, which would go stale once it moves."""
    atoms = structure.copy()
    atoms.info = {name: atoms.info[name] for name in ("charge", "spin") if name in atoms.info}
    atoms.arrays = {name: values for name, values in atoms.arrays.items() if name in _OWN_ARRAYS}
    return atoms


def _read(path: Path) -> list[Atoms]:
    form = filetype(str(path))
    if form not in ioformats:
        raise InputError(f"{path}: its name ends in no known format, such as .xyz or .cif")
    if form in _DATABASE_FORMATS:
        return list(_read_database(path, form))
    if form in ("xyz", "extxyz"):
        return [
            parse_xyz_frame(text, f"{path}, frame {i}") for i, text in enumerate(split_xyz(path))
        ]
    if form == "cif":  # Text, which ASE wants as bytes.
        with open_with_compression(str(path), "rb") as file:
            lines = file.read().removeprefix(codecs.BOM_UTF8).splitlines()
        content = io.BytesIO(b"\n".join(lines))
        return list(ase.io.iread(content, ":", form))
    if ioformats[form].acceptsfd and not ioformats[form].isbinary:
        with open_text(path) as text:
            return list(ase.io.iread(text, ":", form))
    return list(ase.io.iread(str(path), ":", form, do_not_split_by_at_sign=True))


def _read_database(path: Path, form: str) -> Iterator[Atoms]:
    for row in ase.db.connect(path, type=form, use_lock_file=False).select():
        atoms = row.toatoms()
        atoms.info.update(row.data, **row.key_value_pairs)
        yield atoms


def _check(atoms: Atoms, where: str) -> None:
    if len(atoms) == 0:
        raise InputError(f"{where} has no atoms")
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        raise InputError(f"{where}: a position or cell vector is not finite")
