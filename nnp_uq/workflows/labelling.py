"""Labelling many structures on an executor. Only this process writes the store."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.calculators.labeller import Labeller, timed_label
from nnp_uq.calculators.levels import level_of
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.level import Level, check_same_level
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.store import fingerprint
from nnp_uq.executors.child import Failure
from nnp_uq.executors.executor import Executor, Task
from nnp_uq.reference.naming import Reference

# A label hangs once it takes this many times the longest so far, but never in under ten minutes.
_HANG_FACTOR, _LEAST_SECONDS = 20, 600.0
_FIRST_SECONDS = 24 * 3600.0


def common_level(reference: BaseCalculator, structures: Sequence[Frame]) -> Level:
    """Refuses a structure that the reference cannot take, before any is labelled."""
    first = None
    for frame in structures:
        with naming(frame.origin):
            find_pairs(frame.atoms, cutoff=1.0)
            level = level_of(reference, frame.atoms)
            check_same_level(first := first or level, level, structures[0].origin, "this frame")
    assert first is not None
    return first


class BatchLabeller:
    """With no `reference` to build on the workers, it calls the labeller's own calculator."""

    def __init__(
        self,
        labeller: Labeller,
        executor: Executor,
        reference: Reference | None,
        minutes: float | None,
    ) -> None:
        self._labeller, self._executor = labeller, executor
        self._reference, self._minutes = reference, minutes
        self._largest, self._longest = 0, 0.0  # atoms and seconds, of the labels so far

    def label(
        self,
        structures: Sequence[Atoms],
        annotate: Callable[[int, Frame], Mapping[str, Any]] = lambda *_: {},
    ) -> Iterator[tuple[int, Frame | Failure]]:
        """Each structure's index with its label, once that is on disk. None is computed twice."""
        labeller, twins = self._labeller, dict[str, list[int]]()
        for index, atoms in enumerate(structures):
            if (frame := labeller.stored(atoms, fingerprint(atoms))) is not None:
                yield index, frame
            else:
                twins.setdefault(self._key(atoms), []).append(index)
        groups = list(twins.values())
        tasks = (self._task(structures[indices[0]], key) for key, indices in twins.items())
        results = self._executor.run(tasks, len(groups))
        largest = max(structures, key=len, default=None)
        for _ in groups:
            assert largest is not None
            with labeller.store.room_for(largest):
                group, result = next(results)
            if isinstance(result, Frame):
                notes = {**result.notes, **annotate(groups[group][0], result)}
                labeller.commit(result := replace(result, notes=notes))
                self._largest = max(self._largest, len(result))
                self._longest = max(self._longest, notes["seconds"])
            yield from ((index, result) for index in groups[group])
        next(results, None)  # The last result is safe too.

    def _key(self, atoms: Atoms) -> str:
        moments = atoms.get_initial_magnetic_moments().tolist()
        work = [str(self._labeller.path.absolute()), self._labeller.store.level, moments]
        return f"nnp-uq-{fingerprint(atoms)}-{hashlib.sha256(repr(work).encode()).hexdigest()[:16]}"

    def _task(self, atoms: Atoms, key: str) -> Task:
        if self._reference is None:
            return Task(partial(timed_label, self._labeller.reference, atoms))
        named = self._reference.model_dump_json()
        return Task(partial(timed_label, named, atoms.copy()), self._seconds(atoms), key)

    def _seconds(self, atoms: Atoms) -> float:
        if self._minutes is not None:
            return 60 * self._minutes
        if not self._largest:
            return _FIRST_SECONDS
        growth = max(len(atoms) / self._largest, 1) ** 3
        return min(max(_HANG_FACTOR * growth * self._longest, _LEAST_SECONDS), 7 * _FIRST_SECONDS)
