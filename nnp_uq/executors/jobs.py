"""Batch jobs as the workers of a Dask scheduler."""

import logging
import queue
import shutil
import subprocess
from typing import Any, NamedTuple

from nnp_uq.errors import InputError
from nnp_uq.executors.settings import Cluster

log = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    job_id: str | None
    rejection: str = ""


class Jobs:
    def __init__(self, jobqueue: Any, settings: Cluster) -> None:
        self._settings, options = settings, settings.options
        self._submitted: list[str] = []
        self._outcomes: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        kind = jobqueue.SLURMCluster if settings.queue_system == "slurm" else jobqueue.PBSCluster
        if not shutil.which(command := kind.job_cls.submit_command):
            raise InputError(
                f"there is no {command} here to start {settings.queue_system} jobs with"
            )
        # Anyone who can reach a scheduler can run code on it, so it gets keys of its own.
        defaults = {"security": True, "shared_temp_directory": "."}
        ours = {
            "job_cls": _reporting(kind.job_cls, self._outcomes),
            "cores": settings.cores,
            "memory": settings.memory,
            "processes": settings.tasks,
            "worker_extra_args": [*options.get("worker_extra_args", ()), "--nthreads", "1"],
            "scheduler_options": {
                "dashboard": False,
                "dashboard_address": "127.0.0.1:0",
                **options.get("scheduler_options", {}),
            },
        }
        if settings.queue_system == "slurm":
            # A task for each core, since MPI starts no more ranks than the job has tasks.
            skipped = [*options.get("job_directives_skip", ()), "-n 1", "--cpus-per-task"]
            tasks = ["--nodes=1", f"--ntasks={options.get('job_cpu') or settings.cores}"]
            extra = [*tasks, *options.get("job_extra_directives", ())]
            ours |= {"job_directives_skip": skipped, "job_extra_directives": extra}
        try:
            self.cluster = kind(n_workers=0, **defaults | options | ours)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"the cluster could not be started: {error}") from None

    def submit(self) -> None:
        """Return once the queue has taken or rejected each job."""
        self.cluster.scale(jobs=self._settings.jobs)
        outcomes = [self._outcomes.get() for _ in range(self._settings.jobs)]
        self._submitted = [each.job_id for each in outcomes if each.job_id]
        if causes := [each.rejection for each in outcomes if not each.job_id]:
            message = f"the queue rejected {len(causes)} of {len(outcomes)} jobs: {causes[0]}"
            if not self._submitted:
                raise InputError(message)
            log.warning("Going on with fewer workers: %s", message)

    def have_ended(self) -> bool:
        """Whether Slurm says that none of them waits or runs. One that does not answer may."""
        if self._settings.queue_system != "slurm" or not shutil.which("squeue"):
            return False
        command = ["squeue", "--noheader", "--format=%i", f"--jobs={','.join(self._submitted)}"]
        listed = subprocess.run(command, capture_output=True, text=True, check=False)
        return "Invalid job id" in listed.stderr if listed.returncode else not listed.stdout.strip()


def _reporting(job: Any, outcomes: queue.SimpleQueue[_Outcome]) -> Any:
    """dask-jobqueue submits in the background, where nobody would hear of a rejection."""
    from distributed.deploy.spec import ProcessInterface

    class Reporting(job):
        async def start(self) -> None:
            try:
                await super().start()
            except Exception as error:
                await ProcessInterface.start(self)  # Or it would be submitted again.
                cause = " ".join(str(error).rpartition("stderr:")[2].split())
                outcomes.put(_Outcome(None, cause or str(error)))
            else:
                outcomes.put(_Outcome(self.job_id))

    return Reporting
