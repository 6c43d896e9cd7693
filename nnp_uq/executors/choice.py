"""The executor that settings ask for."""

from contextlib import closing

from nnp_uq.executors.cluster import Dask
from nnp_uq.executors.executor import Executor, Processes
from nnp_uq.executors.settings import ExecutorSettings


def open_executor(settings: ExecutorSettings, ranks: int = 1) -> closing[Executor]:
    """`ranks` are the MPI processes that a task starts, each of which needs a core."""
    is_local = settings.scheduler is None and settings.cluster is None
    if not is_local:
        return closing(Dask(settings))
    return closing(Processes(settings.workers, settings.threads, ranks))
