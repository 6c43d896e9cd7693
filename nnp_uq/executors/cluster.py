"""Running tasks through a Dask scheduler: a user's, or one with batch jobs for its workers."""

import logging
import queue
from contextlib import ExitStack, suppress
from typing import Any

from nnp_uq import allocation
from nnp_uq.errors import InputError
from nnp_uq.executors.child import Failure, Share
from nnp_uq.executors.executor import Concurrent, Task, run_in_child
from nnp_uq.executors.jobs import Jobs
from nnp_uq.executors.settings import ExecutorSettings

log = logging.getLogger(__name__)

_CONNECT_SECONDS = _POLL_SECONDS = 15
# Tasks beyond the workers' threads, for workers that are yet to join.
_SPARE_TASKS = 64


class Dask(Concurrent):
    def __init__(self, settings: ExecutorSettings) -> None:
        try:
            import dask_jobqueue
            import distributed
        except ImportError:
            raise InputError(
                'a scheduler or cluster needs the extra: pip install ".[dask]"'
            ) from None
        self._threads, cluster = settings.threads, settings.cluster
        self._sharers = cluster and cluster.tasks
        self._jobs: Jobs | None = None
        with ExitStack() as stack:
            place = settings.scheduler
            if cluster is not None:
                self._threads = self._threads or max(cluster.cores // cluster.tasks, 1)
                self._jobs = Jobs(dask_jobqueue, cluster)
                place = stack.enter_context(self._jobs.cluster)
                self._jobs.submit()
            try:
                client = distributed.Client(place, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {place}: {error}") from None
            self._client: Any = stack.enter_context(client)
            self._stack = stack.pop_all()
        if not self._client.nthreads():
            log.info("Waiting for a worker to join %s", self._client.scheduler.address)

    def _room(self) -> int:
        return int(sum(self._client.nthreads().values())) + _SPARE_TASKS

    def _submit(self, task: Task, count: int) -> Any:
        client = self._client
        if task.key and (earlier := client.get_dataset(task.key, default=None)) is not None:
            return earlier
        future = client.submit(_run, *task.packed(), self._threads, self._sharers, pure=False)
        if task.key:
            client.publish_dataset(future, name=task.key, override=True)
        return future

    def _next(self, done: queue.SimpleQueue[Any]) -> Any:
        while True:
            with suppress(queue.Empty):
                return done.get(timeout=_POLL_SECONDS)
            if self._jobs is not None and not self._client.nthreads() and self._jobs.have_ended():
                raise OSError(
                    "all batch jobs have ended, and work is left: see their logs, and repeat "
                    "the command to resume"
                )

    def _explain(self, error: Exception) -> Failure:
        if self._client.status != "running":
            raise OSError("the Dask scheduler is gone: repeat the command to resume") from None
        return super()._explain(error)

    def _release(self, task: Task, future: Any) -> None:
        future.release()  # Or Dask would compute it again, should its worker die.
        if task.key and task.key in self._client.list_datasets():
            self._client.unpublish_dataset(task.key)

    def close(self) -> None:
        self._stack.close()


def _run(function: bytes, seconds: float | None, threads: int | None, sharers: int | None) -> Any:
    from distributed import get_worker

    threads = threads or allocation.chosen_threads() or 1
    return run_in_child(function, seconds, Share(threads, sharers or get_worker().state.nthreads))
