"""Compiling in a process of its own: a compiler is slow, and changes process-wide settings."""

import atexit
import logging
import os
import platform
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np
from platformdirs import user_cache_path

from nnp_uq import allocation
from nnp_uq.errors import CompileError
from nnp_uq.files import exclusive

log = logging.getLogger(__name__)

# Seconds of eager work after which a job counts as long, and "auto" starts a compile.
PATIENCE = 10.0
_POLL_INTERVAL = 1.0
PACKAGE = Path(__file__).parents[1]
# These choose the processor that Numba compiles for, and each choice has its own cache.
NUMBA_TARGET = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")

Loaded = TypeVar("Loaded")


class Target(Protocol):
    @property
    def path(self) -> Path:
        """Exists once it is built."""

    @property
    def notice(self) -> str:
        """For a user who has to wait."""

    def command(self) -> list[str]:
        """The module that builds it and its arguments, before the path."""

    def is_whole(self) -> bool:
        """Whether what was built is as it was written."""


def cache_folder() -> Path:
    return Path(os.environ.get("NNP_UQ_CACHE") or user_cache_path("nnp-uq")).absolute()


def processor() -> str:
    """Machine code depends on it, and the nodes of a cluster share a home but not a CPU."""
    features = str(np.show_config("dicts")["SIMD Extensions"])
    return "".join([platform.machine(), *platform.libc_ver(), features])


_builds: dict[Path, subprocess.Popen[bytes]] = {}
_whole: set[Path] = set()
_eager_seconds: defaultdict[Path, float] = defaultdict(float)


def start_build(target: Target) -> subprocess.Popen[bytes]:
    command, path = [sys.executable, "-P", "-m", *target.command()], target.path
    if path not in _builds or _builds[path].poll() == 0:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".log").open("ab") as output:
                _builds[path] = subprocess.Popen(
                    [*command, str(path)],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=_build_environment(),
                    cwd=path.parent,  # Numba takes settings from a file in the working folder too.
                    process_group=0,
                )
        except OSError as error:
            raise CompileError(f"{error}: set NNP_UQ_CACHE to a writable folder") from None
    return _builds[path]


def _build_environment() -> dict[str, str]:
    """What is built serves every job, so this job's settings of Numba must not shape it."""
    kept = {k: v for k, v in os.environ.items() if k in NUMBA_TARGET or not k.startswith("NUMBA_")}
    folders = [*(Path(folder).absolute() for folder in sys.path if folder), PACKAGE.parent]
    return kept | {
        "NNP_UQ_CACHE": str(cache_folder()),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
    }


@contextmanager
def building(path: Path) -> Iterator[None]:
    """For the process that builds. It ends with its job, so that no orphan holds the lock."""

    def follow_job() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGTERM)

    threading.Thread(target=follow_job, daemon=True).start()
    with exclusive(path.with_suffix(".lock"), path, wait=True):
        yield


def is_built(target: Target) -> bool:
    """Damaged machine code could crash, or compute something else. It is thrown away."""
    if not (path := target.path).exists():
        return False
    if path not in _whole and not target.is_whole():
        log.warning("The cache at %s is damaged, and will be compiled anew", path)
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise CompileError(f"{error}: set NNP_UQ_CACHE to a writable folder") from None
        return False
    _whole.add(path)
    return True


def build(target: Target) -> None:
    """Wait until the target is in the cache."""
    if is_built(target):
        return
    is_shared = target.path not in _builds and target.path.with_suffix(".lock").exists()
    process = start_build(target)
    # A warning, since a script that has not set up logging shows nothing less.
    log.warning("%s%s", target.notice, ". Another job has begun it" * is_shared)
    if process.wait():
        raise _failure(target)


def _failure(target: Target) -> CompileError:
    return CompileError(f"compiling failed: see {target.path.with_suffix('.log')}")


@atexit.register
def _stop_builds() -> None:
    for process in _builds.values():
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)


class Pending(Generic[Loaded]):
    """A target for "auto": `loaded` once it is in the cache, and built only for a long job.

    With a core to spare the job goes on meanwhile. On one, both would only slow each other.
    """

    def __init__(self, target: Target, load: Callable[[], Loaded]) -> None:
        self.loaded: Loaded | None = None
        self._target, self._load, self._is_awaited = target, load, True
        self._next_poll = 0.0
        self._advance(start=False, wait=False)

    def spend(self, eager_seconds: float) -> None:
        _eager_seconds[self._target.path] += eager_seconds
        if (spent := _eager_seconds[self._target.path]) > self._next_poll:
            self._next_poll = spent + _POLL_INTERVAL
            self._advance(start=spent > PATIENCE, wait=allocation.own_cores() < 2)

    def expect_long_job(self) -> None:
        """Of the sort whose budget is for fast steps."""
        self._advance(start=True, wait=True)

    def _advance(self, start: bool, wait: bool) -> None:
        if not self._is_awaited:
            return
        target = self._target
        try:
            if start and wait:
                build(target)
            if is_built(target):
                self.loaded, self._is_awaited = self._load(), False
            elif target.path in _builds and _builds[target.path].poll():
                raise _failure(target)
            elif start and target.path not in _builds:
                start_build(target)
                log.info("%s. Steps are slow until then", target.notice)
        except CompileError as error:
            log.warning("Staying on the slower eager back end: %s", error)
            self._is_awaited = False
