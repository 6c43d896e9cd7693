"""Traced functions, compiled ahead of time and cached on disk.

Weights are inputs and sizes are symbolic, so one program serves every model of an architecture.
The compiler runs in a process of its own: it is slow, and changes process-wide settings.
"""

import ast
import atexit
import hashlib
import logging
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from nnp_uq.errors import CompileError
from nnp_uq.model.architecture import Architecture
from nnp_uq.settings import Settings

log = logging.getLogger(__name__)

BackendName = Literal["auto", "eager", "compiled"]
Function = Callable[[list[Tensor]], Sequence[Tensor]]

# Seconds of eager work after which a job counts as long, and "auto" starts a compile.
PATIENCE = 20.0
_POLL_INTERVAL = 1.0
_PACKAGE = Path(__file__).parents[1]
_TRACED_SOURCES = (
    "model/core.py",
    "model/estimators.py",
    "model/exchange.py",
    "model/layers.py",
    "model/network.py",
    "model/potential.py",
    "model/sphere.py",
    "uncertainty/evidence.py",
    "uncertainty/misfit.py",
    "uncertainty/nig.py",
    "uncertainty/sngp.py",
    "backends/build.py",
)


class Traceable(NamedTuple):
    """What a recipe returns."""

    function: Function
    inputs: list[Tensor]  # examples, in which different sizes have different values
    dynamic: list[tuple[int, ...]]  # the dimensions of each input that may vary


class Program(Settings):
    module: str
    recipe: str  # a function in `module`, from (architecture, dtype, device) to a Traceable
    architecture: Architecture
    dtype: Literal["float32", "float64"]
    device: str  # the type alone: cpu or cuda

    @classmethod
    def of(
        cls, recipe: Callable[..., Traceable], shape: Architecture, dtype: Any, device: torch.device
    ) -> "Program":
        return cls(
            module=recipe.__module__,
            recipe=recipe.__name__,
            architecture=shape,
            dtype=dtype,
            device=device.type,
        )

    @property
    def path(self) -> Path:
        identity = self.model_dump_json() + _toolchain(self.module, self.device)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:20]
        return cache_folder() / f"{self.recipe}-{digest}.pt2"


def cache_folder() -> Path:
    return Path(os.environ.get("NNP_UQ_CACHE") or user_cache_path("nnp-uq"))


@cache
def _toolchain(module: str, device: str) -> str:
    """All else that the machine code depends on: nodes of a cluster share a home, not a CPU."""
    sources = [_PACKAGE / name for name in _TRACED_SOURCES]
    sources.append(Path(str(sys.modules[module].__file__)))
    parts = [torch.__version__, platform.machine(), *platform.libc_ver(), _processor_features()]
    if device == "cuda":
        parts.append(str(torch.cuda.get_device_capability()))
    return "".join(parts + [ast.dump(ast.parse(source.read_bytes())) for source in sources])


def _processor_features() -> str:
    return str(np.show_config("dicts")["SIMD Extensions"])


def has_compiler() -> bool:
    default = "clang++" if sys.platform == "darwin" else "g++"
    return shutil.which(os.environ.get("CXX", default)) is not None


_builds: dict[Path, subprocess.Popen[bytes]] = {}


def start_build(program: Program, background: bool = False) -> subprocess.Popen[bytes]:
    if not has_compiler():
        raise CompileError(
            "the compiled back end needs a C++ compiler: install g++, set CXX, "
            "or use the eager back end"
        )
    path = program.path
    if path not in _builds or _builds[path].poll() == 0:
        command = [sys.executable, "-P", "-m", "nnp_uq.backends.build", program.model_dump_json()]
        search_path = os.pathsep.join([*filter(None, sys.path), str(_PACKAGE.parent)])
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


def build(program: Program) -> None:
    """Wait until the program is in the cache."""
    if program.path.exists():
        return
    process = start_build(program)
    log.info("Compiling the %s graph: a minute or two, once per architecture", program.recipe)
    if process.wait():
        raise _failure(program)


def _failure(program: Program) -> CompileError:
    return CompileError(f"compiling failed: see {program.path.with_suffix('.log')}")


@atexit.register
def _stop_builds() -> None:
    for process in _builds.values():
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)


@cache
def _load(path: Path, device_index: int) -> Function:
    # The public wrapper imports the whole compiler, and unpacks a pytree on every call.
    try:
        loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", False, 1, device_index)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise CompileError(f"{path} does not load; delete it to compile anew: {error}") from None
    return loader.run


class Runner:
    """Calls a function eagerly or through its compiled program, as the back end's name says."""

    def __init__(self, program: Program, backend: BackendName, device: torch.device) -> None:
        self.program = program
        self.compiled: Function | None = None
        self._device_index = -1 if device.index is None else device.index
        self._may_compile = backend == "auto"
        self._build: subprocess.Popen[bytes] | None = None
        self._eager_seconds = self._next_poll = 0.0
        if backend == "compiled":
            build(program)
            self.compiled = _load(program.path, self._device_index)
        elif backend == "auto":
            self._advance(start=False)

    def expect_long_job(self) -> None:
        if self._may_compile:
            self._advance(start=True)

    def __call__(self, eager: Function, inputs: list[Tensor]) -> Sequence[Tensor]:
        if self.compiled is not None:
            return self.compiled(inputs)
        started = time.perf_counter()
        outputs = eager(inputs)
        self._eager_seconds += time.perf_counter() - started
        if self._may_compile and self._eager_seconds > self._next_poll:
            self._next_poll = self._eager_seconds + _POLL_INTERVAL
            self._advance(start=self._eager_seconds > PATIENCE)
        return outputs

    def _advance(self, start: bool) -> None:
        try:
            if self.program.path.exists():
                self.compiled = _load(self.program.path, self._device_index)
                self._may_compile = False
            elif self._build is not None and self._build.poll():
                raise _failure(self.program)
            elif self._build is None and start:
                self._build = start_build(self.program, background=True)
        except CompileError as error:
            log.warning("Staying on the slower eager back end: %s", error)
            self._may_compile = False
