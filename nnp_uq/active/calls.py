"""Calling a reference: where it runs, and for how long. A worker imports this, so no torch."""

import hashlib
import logging
import logging.handlers
import math
import queue
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial

from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.data.records import Answer
from nnp_uq.data.rows import fingerprint
from nnp_uq.data.state import own_state
from nnp_uq.errors import InputError
from nnp_uq.executors.child import Failure
from nnp_uq.executors.choice import open_executor
from nnp_uq.executors.executor import Executor, Processes, Task
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.reference.asking import ask, ask_by_name
from nnp_uq.reference.naming import Reference
from nnp_uq.reference.programs.assembly import ranks_of

# A call hangs once it takes this many times the longest so far, but never in under ten minutes.
_HANG_FACTOR, _LEAST_SECONDS = 20, 600.0
_FIRST_SECONDS = 24 * 3600.0

Said = list[logging.LogRecord]


class Caller:
    """A calculator runs in this process. A named reference runs on the executor, by default in
    one other process, so that it can hang or crash without taking this one along."""

    def __init__(self, reference: BaseCalculator | Reference, minutes: float | None = None) -> None:
        self._named: str | None = None
        if isinstance(reference, Reference):
            named, reference = reference, reference.build()
            self._named = named.model_dump_json() if _can_be_imported(named) else None
        self.calculator: BaseCalculator = reference
        self.deadline = math.inf  # by time.monotonic(); calls that run then are abandoned
        self._open = ExitStack()
        self.executor: Executor = self._open.enter_context(closing(Processes(1, None)))
        self._minutes = minutes
        self._largest, self._longest = 0, 0.0  # atoms and seconds, of the calls so far

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def check_stress(self, who_needs: str) -> None:
        if "stress" not in getattr(self.calculator, "implemented_properties", ()):
            name = type(self.calculator).__name__
            raise InputError(f"{who_needs} stress, which {name} does not give")

    def run_on(self, settings: ExecutorSettings) -> None:
        self.executor = self._open.enter_context(open_executor(settings, ranks_of(self.calculator)))

    def run(self, structures: Sequence[Atoms], job: str) -> Iterator[tuple[int, Answer | Failure]]:
        """Each index with its result, as they come. `job` names the store and its level."""
        waiting = set(range(len(structures)))
        tasks = (self._task(atoms, job) for atoms in structures if not self.is_out_of_time)
        for index, result in (self.executor if self._named else Executor()).run(
            tasks, len(structures)
        ):
            waiting.remove(index)
            if isinstance(result, Failure):
                yield index, result
                continue
            answer, said = result
            self._largest = max(self._largest, len(answer.frame))
            self._longest = max(self._longest, answer.seconds)
            yield index, answer
            for record in said:
                logging.getLogger(record.name).handle(record)
        yield from ((index, Failure("the time is up")) for index in sorted(waiting))

    def close(self) -> None:
        self._open.close()

    def _task(self, atoms: Atoms, job: str) -> Task:
        if self._named is None:
            return Task(lambda: (ask(self.calculator, atoms), []))
        work = [job, own_state(atoms), atoms.get_initial_magnetic_moments().tolist()]
        key = f"nnp-uq-{fingerprint(atoms)}-{hashlib.sha256(repr(work).encode()).hexdigest()[:16]}"
        seconds = min(self._patience(atoms), max(self.deadline - time.monotonic(), 0))
        return Task(partial(_on_worker, self._named, atoms.copy()), seconds, key)

    def _patience(self, atoms: Atoms) -> float:
        if self._minutes is not None:
            return 60 * self._minutes
        if not self._largest:
            return _FIRST_SECONDS
        growth = max(len(atoms) / self._largest, 1) ** 3
        return min(max(_HANG_FACTOR * growth * self._longest, _LEAST_SECONDS), 7 * _FIRST_SECONDS)


def _can_be_imported(reference: Reference) -> bool:
    """Not so a class of the user's script or notebook."""
    name = reference.calculator.rpartition(".")[0]
    return name != "__main__" and getattr(sys.modules[name], "__spec__", None) is not None


def _on_worker(reference: str, atoms: Atoms) -> tuple[Answer, Said]:
    """The reference's warnings go back with its answer."""
    records: queue.Queue[logging.LogRecord] = queue.Queue()
    logger, handler = logging.getLogger("nnp_uq"), logging.handlers.QueueHandler(records)
    logger.addHandler(handler)
    try:
        return ask_by_name(reference, atoms), list(records.queue)
    finally:
        logger.removeHandler(handler)
