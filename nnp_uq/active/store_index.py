"""A store with what it holds in memory, quick enough to ask at every step."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from nnp_uq.data.compositions import check_one_spin, formula_of, including
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.data.peers import Peers
from nnp_uq.data.records import Label, Standing
from nnp_uq.data.rows import Entry
from nnp_uq.data.state import State
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError

_DURATIONS_KEPT = 10


def calls_by_purpose(entries: Iterable[Entry]) -> Counter[str]:
    computed = (each for each in entries if each.purpose != "borrowed")
    return Counter("suspect" if each.standing == "suspect" else each.purpose for each in computed)


class StoreIndex:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.notice: Callable[[Entry], None] = lambda entry: None  # of each row, whoever wrote it
        self.rows = 0
        self.geometries: set[str] = set()
        self.durations: deque[float] = deque(maxlen=_DURATIONS_KEPT)
        self.calls: Counter[str] = Counter()
        self.states: dict[str, tuple[State, ...]] = {}  # by formula
        self.withdrawn: set[int] = set()  # rows
        self._store: LabelStore | None = None
        self._stamp: object = None
        self._peers: tuple[Peers, int] | None = None  # with the last row among them

    @property
    def store(self) -> LabelStore:
        if self._store is None:
            self._store = LabelStore(self.path)
        return self._store

    @property
    def exists(self) -> bool:
        return self._store is not None or self.path.exists()

    def create(self, level: Level) -> None:
        self._store = LabelStore.create(self.path, level)

    def read(self, surely: bool = True) -> None:
        """Take in the new rows. Unless `surely`, only if the file's time or size has changed."""
        status = self.path.stat()
        if (stamp := (status.st_mtime_ns, status.st_size)) == self._stamp and not surely:
            return
        self._stamp, new = stamp, self.store.entries(self.rows)
        self._count(new)
        for entry in new:
            self.rows = entry.row
            self.geometries.add(entry.geometry)
            if entry.seconds is not None and entry.purpose != "borrowed":
                self.durations.append(entry.seconds)
            self.notice(entry)

    def entry(self, row: int | None) -> Entry | None:
        return None if row is None else self.store.entries(row - 1, 1)[0]

    def add(self, label: Label) -> Label:
        label = self.store.add(label)
        self.read()
        return label

    def check_cells(self, frames: Sequence[Frame]) -> None:
        """Refuse cells whose moments or size would make their labels disagree with the store's."""
        if any(frame.atoms.pbc.any() for frame in frames):
            peers, known = self._peers or (Peers(self.store.level), 0)
            peers.add(self.store.structures(known, self.rows))
            self._peers = peers, self.rows
            peers.check(frames, str(self.path))

    def exclude(self, rows: Sequence[int], restore: bool = False) -> list[Label]:
        """Take these labels out of use, or back into it."""
        self.read()
        labels = [self.store.get(row) for row in rows]
        self.store.upgrade()
        for label in labels:
            if restore:
                self._check_room_for(label)
                self.set_standing(label.row, "good")
            elif label.standing == "good":
                self.set_standing(label.row, "excluded", "by the user")
        return labels

    def _check_room_for(self, label: Label) -> None:
        """Refuse to put a label back beside another spin of it, or beside its twin."""
        atoms = label.frame.atoms
        check_one_spin(self.states, formula_of(atoms.numbers), label.answer.state, str(self.path))
        if (
            rival := self.store.find(atoms, label.frame.charge)
        ) is not None and rival.row != label.row:
            raise InputError(
                f"row {rival.row} is in use for the geometry of row {label.row}: exclude it first"
            )

    def set_standing(self, row: int, standing: Standing, reason: str = "") -> None:
        self.store.set_standing(row, standing, reason)
        self._count_anew()

    def suspect_all(self, reason: str) -> None:
        for row in sorted(set(range(1, self.rows + 1)) - self.withdrawn):
            self.store.set_standing(row, "suspect", reason)
        self._count_anew()

    def _count_anew(self) -> None:
        self.calls, self.states, self.withdrawn, self._peers = Counter(), {}, set(), None
        self._count([entry for entry in self.store.entries() if entry.row <= self.rows])

    def _count(self, entries: list[Entry]) -> None:
        self.calls += calls_by_purpose(entries)
        for entry in entries:
            if entry.standing != "good":
                self.withdrawn.add(entry.row)
            elif entry.purpose != "check":  # A test of the level is never learned.
                known = self.states.get(entry.formula, ())
                self.states[entry.formula] = including(known, entry.state)
