"""A reference with its label store: no geometry is computed twice, and no result is lost."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.data.store import LabelStore, fingerprint
from nnp_uq.reference.asking import ask, ask_by_name

_DURATIONS_KEPT = 10


def timed_label(reference: BaseCalculator | str, atoms: Atoms) -> Frame:
    answer = ask_by_name(reference, atoms) if isinstance(reference, str) else ask(reference, atoms)
    notes = {name: getattr(answer, name) for name in ("seconds", "gap", "s_squared")}
    return replace(answer.frame, notes={k: v for k, v in notes.items() if v is not None})


class Labeller:
    def __init__(self, reference: BaseCalculator, path: Path) -> None:
        self.reference, self.path = reference, path
        self.calls, self.seconds = 0, 0.0
        self.durations: deque[float] = deque(maxlen=_DURATIONS_KEPT)  # earlier runs' too
        self.before_call: Callable[[], None] = lambda: None  # It may raise, to forbid the call.
        self._store: LabelStore | None = None
        self.geometries: set[str] = set()

    @property
    def store(self) -> LabelStore:
        assert self._store is not None
        return self._store

    def open(self, level: Level) -> list[dict[str, Any]]:
        """Create the store or check its level. The first time, return the notes of its rows."""
        is_first, self._store = self._store is None, LabelStore(self.path, level)
        notes = list(self._store.notes()) if is_first else []
        self.geometries.update(note.get("geometry", "") for note in notes)
        self.durations.extend(note["seconds"] for note in notes if "seconds" in note)
        return notes

    def stored(self, atoms: Atoms, geometry: str) -> Frame | None:
        """Quick enough to ask at every step."""
        return self.store.find(atoms) if geometry in self.geometries else None

    def label(
        self, atoms: Atoms, annotate: Callable[[Frame], Mapping[str, Any]] = lambda _: {}
    ) -> Frame:
        """The stored label, or a new one that is committed with the notes from `annotate`."""
        geometry = fingerprint(atoms)
        if (frame := self.stored(atoms, geometry)) is not None:
            return frame
        self.before_call()
        with self.store.room_for(atoms):
            started = time.monotonic()
            try:
                frame = timed_label(self.reference, atoms)
            finally:  # A failure takes time too.
                self.seconds += time.monotonic() - started
            frame = replace(frame, notes={**frame.notes, **annotate(frame)})
        self.commit(frame)
        return frame

    def commit(self, frame: Frame) -> None:
        self.store.add(frame)
        self.geometries.add(fingerprint(frame.atoms))
        self.durations.append(frame.notes["seconds"])
        self.calls += 1
