"""The cores, memory and time that this process may use: a Slurm job's, or the machine's."""

import math
import os
import resource
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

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
    return chosen_threads() or own_cores()


def own_cores() -> int:
    """However many threads each process is to have."""
    return _job_cores() or len(os.sched_getaffinity(0))


def _job_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def memory() -> int:
    """In bytes."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * max(_job_cores(), 1)
    shared = min(machine, megabytes * 2**20 or machine, *_container_limits())
    return min(shared // int(os.environ.get(SHARERS, 1)), *_left_by_ulimit(), shared)


@cache
def _container_limits() -> list[int]:
    """By either version of control groups."""
    files = [
        Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")
    ]
    texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text.isdecimal()]


def _left_by_ulimit() -> Iterator[int]:
    """`ulimit -v` and `-d` count what is mapped, of which the libraries alone take gigabytes."""
    for kind, column in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            pages = int(Path("/proc/self/statm").read_text().split()[column])
            yield max(limit - pages * os.sysconf("SC_PAGE_SIZE"), 0)


def check_bytes(needed: float) -> None:
    present = memory()
    if needed > present:
        raise InputError(
            f"the structure is too large: it needs about {needed / 1e9:.1f} GB of memory, "
            f"and {present / 1e9:.1f} GB are at hand"
        )


def seconds_left() -> float:
    end = _slurm("JOB_END_TIME")
    return end - time.time() if end else math.inf
