"""Compiling in a process of its own: a compiler is slow, and changes process-wide settings."""

import atexit
import logging
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np
from platformdirs import user_cache_path

from nnp_uq.errors import CompileError

log = logging.getLogger(__name__)

# Seconds of eager work after which a job counts as long, and "auto" starts a compile.
PATIENCE = 20.0
_POLL_INTERVAL = 1.0
PACKAGE = Path(__file__).parents[1]

Loaded = TypeVar("Loaded")


class Target(Protocol):
    @property
    def path(self) -> Path:
        """Exists once it is built."""

    @property
    def notice(self) -> str:
        """For a user who has to wait."""

    def command(self) -> list[str]:
        """The module that builds it and its arguments, before the path and the priority."""

    def is_whole(self) -> bool:
        """Whether what was built is as it was written."""


def cache_folder() -> Path:
    return Path(os.environ.get("NNP_UQ_CACHE") or user_cache_path("nnp-uq"))


def processor() -> str:
    """Machine code depends on it, and the nodes of a cluster share a home but not a CPU."""
    features = str(np.show_config("dicts")["SIMD Extensions"])
    return "".join([platform.machine(), *platform.libc_ver(), features])


_builds: dict[Path, subprocess.Popen[bytes]] = {}
_whole: set[Path] = set()


def start_build(target: Target, background: bool = False) -> subprocess.Popen[bytes]:
    command, path = [sys.executable, "-P", "-m", *target.command()], target.path
    if path not in _builds or _builds[path].poll() == 0:
        search_path = os.pathsep.join([*filter(None, sys.path), str(PACKAGE.parent)])
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".log").open("ab") as output:
                _builds[path] = subprocess.Popen(
                    [*command, str(path), "background" if background else "foreground"],
                    stdout=output,
                    stderr=output,
                    env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": search_path},
                    process_group=0,
                )
        except OSError as error:
            raise CompileError(f"{error}: set NNP_UQ_CACHE to a writable folder") from None
    return _builds[path]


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
    process = start_build(target)
    log.info("%s", target.notice)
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
    """A target for "auto": `loaded` once it is in the cache, and built only for a long job."""

    def __init__(self, target: Target, load: Callable[[], Loaded]) -> None:
        self.loaded: Loaded | None = None
        self._target, self._load, self._is_awaited = target, load, True
        self._build: subprocess.Popen[bytes] | None = None
        self._eager_seconds = self._next_poll = 0.0
        self.advance(start=False)

    def spend(self, eager_seconds: float) -> None:
        self._eager_seconds += eager_seconds
        if self._eager_seconds > self._next_poll:
            self._next_poll = self._eager_seconds + _POLL_INTERVAL
            self.advance(start=self._eager_seconds > PATIENCE)

    def advance(self, start: bool) -> None:
        if not self._is_awaited:
            return
        try:
            if is_built(self._target):
                self.loaded, self._is_awaited = self._load(), False
            elif self._build is not None and self._build.poll():
                raise _failure(self._target)
            elif self._build is None and start:
                self._build = start_build(self._target, background=True)
        except CompileError as error:
            log.warning("Staying on the slower eager back end: %s", error)
            self._is_awaited = False
