"""The label store: an ASE database with one committed row per reference result."""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
from ase import Atoms
from ase.db.row import AtomsRow

from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level, check_same_level
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, replacing

FORMAT_VERSION = 1
_METADATA_KEY = "nnp_uq"
_SQLITE_HEADER = b"SQLite format 3\0"
_RESERVED_BYTES, _BYTES_PER_ATOM = 2**18, 256


def fingerprint(atoms: Atoms) -> str:
    """Names an exact geometry. The prefix stops ASE from taking it for a number."""
    digest = hashlib.sha256()
    cell = atoms.cell.array * atoms.pbc[:, None]
    for part in (atoms.numbers, atoms.positions, cell, atoms.pbc):
        digest.update((np.asarray(part, dtype="<f8") + 0.0).tobytes())
    return "g" + digest.hexdigest()[:32]


def is_database(path: PathLike) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


class LabelStore:
    def __init__(self, path: PathLike, level: Level | None = None) -> None:
        """Open a store. With a level of theory, create it or check that it holds that level."""
        self.path = Path(path)
        if level is not None and not self.path.exists():
            with replacing(self.path) as scratch, _as_os_error(self.path):
                record = {"format_version": FORMAT_VERSION, "level": level}
                _connect(scratch).metadata = {_METADATA_KEY: record}
        if not is_database(self.path):
            raise InputError(f"{path} is not a label store")
        self._database = _connect(self.path)
        try:
            record = self._database.metadata.get(_METADATA_KEY)
        except (sqlite3.DatabaseError, OSError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        if record is not None and record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer nnp-uq: upgrade to open it")
        self.level: Level | None = record and record["level"]
        if level is not None:
            if record is None:
                raise InputError(
                    f"{path} is an ASE database with no record of its level of theory: "
                    "train on it, and keep new labels in another file"
                )
            check_same_level(self.level, level, str(path), "the reference")

    def __len__(self) -> int:
        return int(self._database.count())

    @contextmanager
    def room_for(self, atoms: Atoms) -> Iterator[None]:
        """Hold disk space while a label is computed, so that a full disk cannot lose it."""
        with tempfile.TemporaryFile(dir=self.path.parent) as reserve:
            # Random, or a compressing file system would set nothing aside.
            reserve.write(os.urandom(_RESERVED_BYTES + _BYTES_PER_ATOM * len(atoms)))
            reserve.flush()
            os.fsync(reserve.fileno())
            yield

    def add(self, frame: Frame) -> None:
        """Return only once the row is on disk."""
        try:
            self._write(frame)
        except KeyboardInterrupt:
            if self.find(frame.atoms) is None:
                self._write(frame)
            raise

    def _write(self, frame: Frame) -> None:
        # ASE takes no key that is not finite, or whose text looks like a number.
        data: dict[str, Any] = {k: v for k, v in frame.notes.items() if isinstance(v, np.ndarray)}
        single = {k: v for k, v in frame.notes.items() if k not in data}
        keys = {k: v for k, v in single.items() if isinstance(v, str) or np.isfinite(v)}
        if "config_type" in frame.atoms.info:
            data["config_type"] = frame.config_type
        atoms = frame.to_atoms()
        atoms.set_constraint()
        with _as_os_error(self.path):
            self._database.write(atoms, keys | {"geometry": fingerprint(atoms)}, data)

    def notes(self) -> Iterator[dict[str, Any]]:
        """Each row's keys, in order."""
        for row in self._database.select(columns=["id", "key_value_pairs"], include_data=False):
            yield row.key_value_pairs

    def find(self, atoms: Atoms) -> Frame | None:
        # Initial moments choose the magnetic state in many codes, and with it the label.
        moments = atoms.get_initial_magnetic_moments()
        for row in list(self._database.select(geometry=fingerprint(atoms))):
            frame = self._frame(row)
            if np.array_equal(frame.atoms.get_initial_magnetic_moments(), moments):
                return frame
        return None

    def frames(self, after: str | None = None) -> list[Frame]:
        """The rows that follow the one with this fingerprint; all, if there is none such."""
        known = [row.id for row in self._database.select(geometry=after)] if after else []
        return [self._frame(row) for row in self._database.select(f"id>{max(known, default=0)}")]

    def _frame(self, row: AtomsRow) -> Frame:
        atoms = row.toatoms().copy()
        atoms.info.update(row.data)
        forces, stress = (np.array(row[k]) if k in row else None for k in ("forces", "stress"))
        origin = f"{self.path}, row {row.id}"
        return Frame(atoms, row.get("energy"), forces, stress, origin, row.key_value_pairs)


def level_of_files(paths: Sequence[PathLike]) -> Level | None:
    """The level of theory that all these files record. Two different records are refused."""
    levels = {str(path): LabelStore(path).level if is_database(path) else None for path in paths}
    known = [(name, level) for name, level in levels.items() if level is not None]
    for name, level in known[1:]:
        check_same_level(known[0][1], level, known[0][0], name)
    return known[0][1] if known and len(known) == len(levels) else None


@contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"{path} cannot be written: {error}") from error


def _connect(path: Path) -> Any:
    # ASE's lock file would outlive a killed process and block every later write.
    return ase.db.connect(path, type="db", use_lock_file=False, serial=True)
