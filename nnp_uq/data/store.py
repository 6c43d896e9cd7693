"""The label store: an ASE database with one committed row per reference result."""

import glob
import json
import logging
import os
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.db.row import AtomsRow
from ase.io import jsonio

from nnp_uq.data import unwrapped
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level, check_same_level
from nnp_uq.data.records import Label, Standing
from nnp_uq.data.rows import KEYS, LEVEL, Entry, Keys, fingerprint, from_row, to_row
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, replacing
from nnp_uq.formats import FORMAT_VERSION

__all__ = ["LabelStore", "fingerprint", "is_database", "level_of_files", "teachers_file"]

log = logging.getLogger(__name__)

_METADATA_KEY = "nnp_uq"
_SQLITE_HEADER = b"SQLite format 3\0"
_RESERVED_BYTES, _BYTES_PER_ATOM = 2**18, 256
_PENDING = ".pending"
_INDEX = "CREATE INDEX IF NOT EXISTS value_index ON text_key_values(key, value)"


def is_database(path: PathLike) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def teachers_file(path: Path) -> Path:
    """A teacher's store lies beside the reference's, and its model beside the taught one."""
    return path.with_stem(path.stem + "-teacher")


class LabelStore:
    def __init__(self, path: PathLike) -> None:
        """Open a store, or any ASE database, which has no `level`. Nothing is written."""
        self.path = Path(path)
        if not is_database(self.path):
            raise InputError(f"{path} is not a label store")
        self._database = _connect(self.path)
        with self._guarded():
            self._header = self._database.metadata.get(_METADATA_KEY)
            self.level: Level | None = None
            if self._header is not None:
                content = self._header.get("level", {}), self._structures()
                self.level = LEVEL.upgraded(content, self._header["format_version"], path)[0]
            self._miscomputed = self._find_miscomputed()

    @classmethod
    def create(cls, path: PathLike, level: Level) -> "LabelStore":
        with replacing(path) as scratch, _guarded(Path(path)):
            _connect(scratch).metadata = {_METADATA_KEY: _header(level)}
            with closing(sqlite3.connect(scratch)) as connection:
                connection.execute(_INDEX)
        return cls(path)

    def upgrade(self, level: Level | None = None) -> None:
        """Bring the file to today's format in one transaction, and perhaps rename its level."""
        header = _header(level or self.level)
        if header == self._header:
            return
        self.recover()  # What an earlier version left pending is of its format.
        self._miscomputed = self._find_miscomputed()
        self._tell_of_miscomputed()
        with self._connection() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            for row, text in connection.execute(
                "SELECT id, key_value_pairs FROM systems"
            ).fetchall():
                old = json.loads(text)
                _set_keys(connection, row, old, self._upgraded(row, old))
            connection.execute(_INDEX)
            metadata = json.dumps(self._database.metadata | {_METADATA_KEY: header})
            connection.execute("UPDATE information SET value=? WHERE name='metadata'", [metadata])
        self._database, self._header, self.level = _connect(self.path), header, header["level"]
        self._miscomputed = set()

    def __len__(self) -> int:
        """Of all rows, whatever their standing."""
        with self._guarded():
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

    def add(self, label: Label) -> Label:
        """Return, with the label's row, only once that is on disk.

        A commit waits for the disk, and a kill meanwhile would undo it. So a copy comes first.
        """
        atoms, keys, data = to_row(label)
        assert atoms.calc is not None
        copy = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}{_PENDING}")
        earlier = self._rows("geometry", keys["geometry"])
        (bare := atoms.copy()).info = {}  # The row keeps none of it, and JSON might not take it.
        try:
            copy.write_text(jsonio.encode([bare, atoms.calc.results, keys, data, earlier]), "utf-8")
        except OSError:  # On a full disk, the room is for the row.
            copy.unlink(missing_ok=True)
        with self._guarded():
            try:
                row = self._database.write(atoms, keys, data)
            except KeyboardInterrupt:
                self.recover()
                raise
        copy.unlink(missing_ok=True)
        return replace(label, row=row)

    def recover(self) -> None:
        """Commit what a process was stopped in committing."""
        for copy in self.path.parent.glob(f".{glob.escape(self.path.name)}.*{_PENDING}"):
            with suppress(json.JSONDecodeError, FileNotFoundError):
                text = copy.read_text("utf-8")
                atoms, results, keys, data, earlier = jsonio.decode(text, always_array=False)
                if self._rows("geometry", keys["geometry"]) == earlier:
                    atoms.calc = SinglePointCalculator(atoms, **results)
                    with self._guarded():
                        self._database.write(atoms, keys, data)
            copy.unlink(missing_ok=True)

    def set_standing(self, row: int, standing: Standing, reason: str) -> None:
        with self._guarded():
            self._database.update(row, standing=standing, reason=reason)

    def structures(self, after: int, until: int) -> Iterator[Atoms]:
        """Of the rows in that range that a model would learn."""
        with self._guarded():
            for row in self._database.select(f"id>{after},id<={until}", include_data=False):
                keys = self._upgraded(row.id, row.key_value_pairs)
                if keys.get("standing", "good") == "good" and keys.get("purpose") != "check":
                    yield row.toatoms()

    def entries(self, after: int = 0, most: int = -1) -> list[Entry]:
        query = "SELECT id, numbers, key_value_pairs FROM systems WHERE id>? ORDER BY id LIMIT ?"
        with self._connection() as connection:
            return [
                Entry.of(row, np.frombuffer(numbers, "<i4"), self._upgraded(row, json.loads(keys)))
                for row, numbers, keys in connection.execute(query, [after, most])
            ]

    def labels(self, after: int = 0) -> list[Label]:
        """Every row that follows that one, whatever its standing."""
        with self._guarded():
            return [self._label(row) for row in self._database.select(f"id>{after}")]

    def frames(self) -> list[Frame]:
        """The reference's labels that are in use. Each declares its state."""
        self._tell_of_miscomputed()
        return [label.frame for label in self.labels() if label.is_in_use]

    def get(self, row: int) -> Label:
        with self._guarded():
            found = list(self._database.select(id=row))
            if not found:
                raise InputError(f"{self.path} has no row {row}: it has {len(self)}, from 1 on")
            return self._label(found[0])

    def find(self, atoms: Atoms, charge: int = 0) -> Label | None:
        """The label in use for this very geometry, with that total charge."""
        # Initial moments choose the magnetic state in many codes, and with it the label.
        moments = atoms.get_initial_magnetic_moments()
        for label in map(self.get, self._rows("geometry", fingerprint(atoms))):
            own = label.frame.atoms.get_initial_magnetic_moments()
            if label.is_in_use and label.frame.charge == charge and np.array_equal(own, moments):
                return label
        return None

    def holds(self, frame: Frame) -> bool:
        """Whether any row has its geometry and charge, whatever the standing."""
        rows = self._rows("geometry", fingerprint(frame.atoms))
        return any(self.get(row).frame.charge == frame.charge for row in rows)

    def first_row_of(self, geometry: str | None) -> int:
        """0 if there is none."""
        return min(self._rows("geometry", geometry), default=0)

    def withdrawn(self) -> list[int]:
        """The rows that are suspect or excluded."""
        marked = self._rows("standing", "suspect") + self._rows("standing", "excluded")
        return sorted(self._miscomputed.union(marked))

    def _find_miscomputed(self) -> set[int]:
        """Rows of an earlier format that count as excluded, until an upgrade marks them so."""
        if not unwrapped.is_exposed(self.level) or self._header["format_version"] >= 3:
            return set()
        rows = self._database.select(include_data=False)
        good = (row for row in rows if row.get("standing", "good") == "good")
        return {row.id for row in good if unwrapped.is_far_outside(row.toatoms())}

    def _tell_of_miscomputed(self) -> None:
        if self._miscomputed:
            log.warning(
                "%s: %d rows are out of use, which `nnp-uq inspect` names. Each is wrong: %s",
                *(self.path, len(self._miscomputed), unwrapped.REASON),
            )

    def _rows(self, key: str, value: str | None) -> list[int]:
        query = "SELECT id FROM text_key_values WHERE key=? AND value=?"
        with self._connection() as connection:
            return sorted(row for (row,) in connection.execute(query, [key, value]))

    def _label(self, row: AtomsRow) -> Label:
        keys = self._upgraded(row.id, row.key_value_pairs)
        return from_row(row, keys, f"{self.path}, row {row.id}")

    def _structures(self) -> Iterator[Atoms]:
        yield from (row.toatoms() for row in self._database.select(include_data=False))

    def _upgraded(self, row: int, keys: Keys) -> Keys:
        if self._header is None:
            return keys
        if row in self._miscomputed:
            keys = keys | {"standing": "excluded", "reason": unwrapped.REASON}
        content = keys, self._header["level"]
        return KEYS.upgraded(content, self._header["format_version"], self.path)[0]

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._guarded(), closing(sqlite3.connect(self.path, timeout=20)) as connection:
            yield connection

    def _guarded(self) -> Any:
        if not self.path.exists():  # SQLite would make an empty one.
            raise InputError(f"{self.path} has been removed while it was in use")
        return _guarded(self.path)


def level_of_files(paths: Sequence[PathLike]) -> Level | None:
    """The level of theory that all these files record. Two different records are refused."""
    levels = {str(path): LabelStore(path).level if is_database(path) else None for path in paths}
    known = [(name, level) for name, level in levels.items() if level is not None]
    for name, level in known[1:]:
        check_same_level(known[0][1], level, known[0][0], name)
    return known[0][1] if known and len(known) == len(levels) else None


def _header(level: Level | None) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "level": level}


def _set_keys(connection: sqlite3.Connection, row: int, old: Keys, new: Keys) -> None:
    """ASE's own update scans its tables for each row."""
    if added := {key: value for key, value in new.items() if old.get(key) != value}:
        update = "UPDATE systems SET key_value_pairs=? WHERE id=?"
        connection.execute(update, [json.dumps(old | added), row])
    for key, value in added.items():
        table = "text_key_values" if isinstance(value, str) else "number_key_values"
        for stale in (table, "keys") if key in old else ():
            connection.execute(f"DELETE FROM {stale} WHERE key=? AND id=?", [key, row])
        connection.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", [key, value, row])
        connection.execute("INSERT INTO keys VALUES (?, ?)", [key, row])


@contextmanager
def _guarded(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (sqlite3.DatabaseError, ValueError, TypeError, KeyError, IndexError) as error:
        # A page that SQLite accepts can still hold bytes that ASE cannot decode.
        is_sound = isinstance(error, sqlite3.OperationalError)
        if is_sound and getattr(error, "sqlite_errorcode", 1) != sqlite3.SQLITE_ERROR:
            raise OSError(f"{path} cannot be used: {error}") from error
        raise InputError(
            f"{path} is damaged ({error}). Keep it: a backup, or `sqlite3`'s `.recover`, "
            "can bring its labels back"
        ) from error


def _connect(path: Path) -> Any:
    # ASE's lock file would outlive a killed process and block every later write.
    return ase.db.connect(path, type="db", use_lock_file=False, serial=True)
