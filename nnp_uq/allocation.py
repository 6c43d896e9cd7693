"""The cores, memory and time that this process may use: a Slurm job's, or the machine's."""

import math
import os
import time

from nnp_uq.errors import InputError

# Set for a task's process: the number of tasks that share its machine's memory.
SHARERS = "NNP_UQ_SHARERS"


def _count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _slurm(name: str) -> int:
    return _count(f"SLURM_{name}")


def cores() -> int | None:
    """None outside a job, and where the user has chosen through OMP_NUM_THREADS."""
    return None if os.environ.get("OMP_NUM_THREADS") else _job_cores() or None


def chosen_threads() -> int:
    """0 if the user has chosen none."""
    return _count("OMP_NUM_THREADS")


def usable_cores() -> int:
    return chosen_threads() or _job_cores() or len(os.sched_getaffinity(0))


def _job_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def memory() -> int:
    """In bytes."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * max(_job_cores(), 1)
    return min(machine, megabytes * 2**20 or machine) // int(os.environ.get(SHARERS, 1))


def check_bytes(needed: float) -> None:
    present = memory()
    if needed > present:
        raise InputError(
            f"the structure is too large: it needs about {needed / 1e9:.0f} GB of memory, "
            f"and {present / 1e9:.0f} GB are at hand"
        )


def seconds_left() -> float:
    end = _slurm("JOB_END_TIME")
    return end - time.time() if end else math.inf
