"""The part of the loop that fills its store: each result is scored, vetted and kept as it comes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnp_uq.active.calls import Caller
from nnp_uq.active.ledger import Ledger
from nnp_uq.active.subject import Subject
from nnp_uq.active.vetting import Results, Vetting, or_raise
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Miss, Query
from nnp_uq.data.rows import Entry, fingerprint
from nnp_uq.executors.child import Failure

if TYPE_CHECKING:
    from nnp_uq.backends.prediction import Prediction


class Labeller(ABC):
    subject: Subject  # from the loop's first `check` on

    def __init__(self, labels: Path, caller: Caller | None) -> None:
        self.ledger, self._caller = Ledger(labels, self._notice), caller
        self.calls, self.seconds = 0, 0.0  # of the reference, for this loop
        self.before_call: Callable[[], None] = lambda: None  # It may raise, to forbid the call.
        self._vetting = Vetting(self.ledger, self._ask)
        self._first_rows: int | None = None  # that the store had when it was opened

    @property
    def caller(self) -> Caller:
        assert self._caller is not None
        return self._caller

    def open(self) -> None:
        """Have the store ready for labels of the structures that were checked."""
        if self._first_rows is not None:
            return
        ledger = self.ledger
        if not ledger.exists:
            ledger.create(self.subject.level)
        ledger.store.upgrade()
        ledger.store.recover()
        ledger.read()
        if (original := self.subject.label_to_repeat(ledger)) is not None:
            self._vetting.check_repeats(original)
        ledger.store.upgrade(self.subject.level)
        self._vetting.check_stored_forces(self.subject.has_plane_waves)
        self._first_rows = ledger.rows

    def label_one(self, query: Query) -> Label:
        ((_, result),) = self.label([query])
        return or_raise(result)

    def label(self, queries: Sequence[Query]) -> Results:
        """Each query's index with its label, once that is on disk. None is computed twice."""
        self.ledger.read()
        twins: dict[object, list[int]] = {}
        for index, query in enumerate(queries):
            geometry = fingerprint(query.atoms)
            if (stored := self.ledger.find(query.atoms, geometry)) is not None:
                yield index, stored
            else:
                moments = query.atoms.get_initial_magnetic_moments().tobytes()
                twins.setdefault((geometry, moments), []).append(index)
        groups = list(twins.values())
        new = [queries[own[0]] for own in groups]
        self.ledger.check_cells([Frame(q.atoms, origin="") for q in new if q.purpose != "check"])
        for group, result in self._vetting.sound_results(new):
            yield from ((index, result) for index in groups[group])

    def _ask(self, queries: Sequence[Query]) -> Results:
        """Call the reference; score, vet and store each result as it comes."""
        if not queries:
            return
        self.before_call()
        structures = [query.atoms for query in queries]
        # Before any result comes back: little may stand between it and the disk.
        expected = [self._expected(query) for query in queries]
        answers = self.caller.run(structures, f"{self.ledger.path.absolute()} {self.subject.level}")
        largest = max(structures, key=len)
        for _ in queries:
            started = time.monotonic()
            try:
                with self.ledger.store.room_for(largest):
                    index, answer = next(answers)
            finally:  # A failure takes time too.
                self.seconds += time.monotonic() - started
            if isinstance(answer, Failure):
                yield index, answer
                continue
            query = queries[index]
            label = Label(query, answer, Miss.of(query, answer.frame))
            label = self._vetting.judged(label, expected[index])
            self.calls += 1
            yield index, self.ledger.add(label)
        next(answers, None)  # The last result is safe too.

    @abstractmethod
    def _expected(self, query: Query) -> "Prediction | None":
        """What its result is vetted against."""

    @abstractmethod
    def _notice(self, entry: Entry) -> None:
        """Told of each new row of the store, whoever wrote it."""
