"""A source of labels: a method, and the store that its calls fill. It needs no torch."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ase import Atoms

from nnp_uq.active.calls import Caller
from nnp_uq.active.store_index import StoreIndex
from nnp_uq.active.system import System
from nnp_uq.active.vetting import Results, Vetting, or_raise
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import check_same_level
from nnp_uq.data.records import Label, Miss, Query
from nnp_uq.data.rows import fingerprint
from nnp_uq.data.state import own_state
from nnp_uq.data.store import LabelStore
from nnp_uq.executors.child import Failure
from nnp_uq.reference.sanity import Expectation


class Source:
    """Each result is scored, vetted and stored as it comes, and none is computed twice."""

    system: System  # from the first `check` on

    def __init__(self, labels: Path, caller: Caller) -> None:
        self.index, self.caller = StoreIndex(labels), caller
        self.calls, self.seconds = 0, 0.0  # in this process
        self.first_rows: int | None = None  # that the store had when it was opened
        self.before_call: Callable[[], None] = lambda: None  # It may raise, to forbid the call.
        self.expect: Callable[[Query], Expectation | None] = lambda query: None  # for vetting
        self._vetting = Vetting(self.index, self._ask)

    def check(self, structures: Sequence[Frame]) -> None:
        """Refuse structures that the method or the store does not fit. Nothing is written."""
        self.system = System(self.caller.calculator, structures)
        if self.index.exists:
            self.index.read()
            self.system.check_store(self.index)

    def open(self) -> None:
        """Have the store ready for labels of the structures that were checked."""
        if self.first_rows is not None:
            return
        index = self.index
        if not index.exists:
            index.create(self.system.level)
        index.store.upgrade()
        index.store.recover()
        index.read()
        if (original := self.system.label_to_repeat(index)) is not None:
            self._vetting.check_repeats(original)
        index.store.upgrade(self.system.level)
        self._vetting.check_stored_forces(self.system.has_plane_waves)
        self.first_rows = index.rows

    def check_lender(self, store: LabelStore) -> None:
        lender = StoreIndex(store.path)
        lender.read()
        self.system.check_store(lender)
        check_same_level(store.level, self.system.level, str(store.path), "the reference")

    def borrow(self, store: LabelStore) -> None:
        """Copy the labels that another store has in use. They count as no calls."""
        for label in store.labels():
            is_new = not self.index.store.holds(label.frame)
            if is_new and label.is_in_use and label.query.purpose != "check":
                query = Query(label.query.atoms, "borrowed", region=label.query.region)
                self.index.add(replace(label, query=query, miss=None))

    def find(self, atoms: Atoms, geometry: str | None = None) -> Label | None:
        """The label in use for this very structure, in the state that the method would give it."""
        if (geometry or fingerprint(atoms)) not in self.index.geometries:
            return None
        return self.index.store.find(atoms, self.system.state(atoms).charge or 0)

    def label_one(self, query: Query) -> Label:
        ((_, result),) = self.label([query])
        return or_raise(result)

    def label_all(self, queries: Sequence[Query]) -> list[Label]:
        """Side by side. All are tried before a failure is raised."""
        results = dict(self.label(queries))
        return [or_raise(results[place]) for place in range(len(queries))]

    def label(self, queries: Sequence[Query]) -> Results:
        """Each query's place with its label, once that is on disk."""
        self.index.read()
        twins: dict[object, list[int]] = {}
        for place, query in enumerate(queries):
            geometry = fingerprint(query.atoms)
            if (stored := self.find(query.atoms, geometry)) is not None:
                yield place, stored
            else:
                moments = query.atoms.get_initial_magnetic_moments().tobytes()
                twins.setdefault((geometry, moments, own_state(query.atoms)), []).append(place)
        groups = list(twins.values())
        new = [queries[own[0]] for own in groups]
        self.index.check_cells([Frame(q.atoms, origin="") for q in new if q.purpose != "check"])
        for group, result in self._vetting.sound_results(new):
            yield from ((place, result) for place in groups[group])

    def _ask(self, queries: Sequence[Query]) -> Results:
        if not queries:
            return
        self.before_call()
        structures = [query.atoms for query in queries]
        # Before any result comes back: little may stand between it and the disk.
        expected = list(map(self.expect, queries))
        answers = self.caller.run(structures, f"{self.index.path.absolute()} {self.system.level}")
        largest = max(structures, key=len)
        for _ in queries:
            started = time.monotonic()
            try:
                with self.index.store.room_for(largest):
                    place, answer = next(answers)
            finally:  # A failure takes time too.
                self.seconds += time.monotonic() - started
            if isinstance(answer, Failure):
                yield place, answer
                continue
            query = queries[place]
            label = Label(query, answer, Miss.of(query, answer.frame))
            label = self._vetting.judged(label, expected[place])
            self.calls += 1
            yield place, self.index.add(label)
        next(answers, None)  # The last result is safe too.
