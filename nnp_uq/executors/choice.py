"""The executor that settings ask for."""

from contextlib import closing

from nnp_uq.executors.cluster import Dask
from nnp_uq.executors.executor import Executor, Processes
from nnp_uq.executors.settings import ExecutorSettings


def open_executor(settings: ExecutorSettings) -> closing[Executor]:
    is_local = settings.scheduler is None and settings.cluster is None
    return closing(Processes(settings.workers, settings.threads) if is_local else Dask(settings))
