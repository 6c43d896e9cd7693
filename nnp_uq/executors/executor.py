"""Running tasks side by side, and handing back each result as soon as it is there."""

import pickle
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nnp_uq import allocation
from nnp_uq.executors.child import Child, Failure, Share, attempt

_own = threading.local()


@dataclass(frozen=True)
class Task:
    function: Callable[[], Any]
    seconds: float | None = None
    # The same for the same work. A scheduler keeps such a result for a driver that was killed.
    key: str | None = None

    def packed(self) -> tuple[bytes, float | None]:
        return pickle.dumps(self.function), self.seconds


def run_in_child(
    function: bytes, seconds: float | None, share: Share, children: list[Child] | None = None
) -> bytes | Failure:
    """Each thread keeps a child, and with it the imports and the calculator."""
    child: Child | None = getattr(_own, "child", None)
    if child is None or not child.is_alive or child.share != share:
        if child is not None:
            child.kill()
        child = _own.child = Child(share)
        if children is not None:
            children.append(child)
    return child.run(function, seconds)


class Executor:
    """One task after another, in this process."""

    def run(self, tasks: Iterable[Task], count: int) -> Iterator[tuple[int, Any]]:
        """Each task's index with its result or `Failure`. Tasks are drawn as they are needed."""
        for index, task in enumerate(tasks):
            yield index, attempt(task.function)

    def close(self) -> None:
        """Tasks that still run are abandoned."""


class Concurrent(Executor):
    def run(self, tasks: Iterable[Task], count: int) -> Iterator[tuple[int, Any]]:
        waiting, running = enumerate(tasks), dict[Any, tuple[int, Task]]()
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        while True:
            for index, task in islice(waiting, max(self._room() - len(running), 0)):
                future = self._submit(task, count)
                running[future] = index, task
                future.add_done_callback(done.put)
            if not running:
                return
            future = self._next(done)
            index, task = running.pop(future)
            try:
                result = future.result()
            except Exception as error:  # Such as a task that killed one worker after another.
                result = self._explain(error)
            yield index, result if isinstance(result, Failure) else pickle.loads(result)
            self._release(task, future)

    def _room(self) -> int:
        raise NotImplementedError

    def _submit(self, task: Task, count: int) -> Any:
        raise NotImplementedError

    def _next(self, done: queue.SimpleQueue[Any]) -> Any:
        return done.get()

    def _explain(self, error: Exception) -> Failure:
        return Failure(repr(error))

    def _release(self, task: Task, future: Any) -> None:
        """Its result is safe with the driver."""


class Processes(Concurrent):
    """They talk through pipes, so nothing listens on a network."""

    def __init__(self, workers: int | None, threads: int | None, ranks: int = 1) -> None:
        self._cores, self._threads = allocation.usable_cores(), threads
        self._workers = workers or max(self._cores // max(threads or 1, ranks), 1)
        self._pool: ThreadPoolExecutor | None = None
        self._share: Share | None = None
        self._children: list[Child] = []

    def _room(self) -> int:
        return self._workers

    def _submit(self, task: Task, count: int) -> Any:
        busy = min(self._workers, count)  # Few tasks get more threads each.
        share = Share(self._threads or max(self._cores // busy, 1), busy)
        if self._pool is None or share != self._share:
            self.close()
            self._pool, self._share = ThreadPoolExecutor(busy), share
        return self._pool.submit(run_in_child, *task.packed(), share, self._children)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)
        while self._children:
            self._children.pop().kill()
        self._pool = None
