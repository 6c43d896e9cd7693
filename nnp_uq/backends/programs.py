"""Traced functions, compiled ahead of time and cached on disk.

Weights are inputs and sizes are symbolic, so one program serves every model of an architecture.
"""

import ast
import hashlib
import os
import shutil
import subprocess
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from nnp_uq.backends.compiling import PACKAGE, Pending, build, cache_folder, processor
from nnp_uq.backends.cuda_graphs import Function
from nnp_uq.backends.hardware import why_gpu_not_compilable
from nnp_uq.errors import CompileError
from nnp_uq.model.architecture import Architecture
from nnp_uq.settings import Settings

BackendName = Literal["auto", "eager", "compiled", "native"]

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

    @property
    def notice(self) -> str:
        return f"Compiling the {self.recipe} graph: a minute or two, once per architecture"

    def command(self) -> list[str]:
        if obstacle := why_not_compilable(self.device):
            raise CompileError(f"the compiled back end needs {obstacle}, or use the eager back end")
        return ["nnp_uq.backends.build", self.model_dump_json()]

    def is_whole(self) -> bool:
        try:
            with zipfile.ZipFile(self.path) as package:
                return package.testzip() is None
        except (zipfile.BadZipFile, zlib.error, OSError, NotImplementedError):
            return False


@cache
def _toolchain(module: str, device: str) -> str:
    """All else that the machine code depends on."""
    sources = [PACKAGE / name for name in _TRACED_SOURCES]
    sources.append(Path(str(sys.modules[module].__file__)))
    parts = [torch.__version__, processor()]
    if device == "cuda":
        parts.append(str(torch.cuda.get_device_capability()))
    return "".join(parts + [ast.dump(ast.parse(source.read_bytes())) for source in sources])


def why_not_compilable(device: str) -> str | None:
    """What is missing, and how to get it."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        return "a C++ compiler: install g++, set CXX"
    probe = [compiler, "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    if subprocess.run(probe, input=b"#include <concepts>", capture_output=True).returncode:
        return f"C++20, for which {compiler} is too old: set CXX to g++ 10 or later"
    return why_gpu_not_compilable() if device == "cuda" else None


@cache
def _load(path: Path, device: torch.device) -> Function:
    # The public wrapper imports the whole compiler, and unpacks a pytree on every call.
    index = -1 if device.index is None else device.index
    # Otherwise it waits on events of its own, which no CUDA graph can capture.
    single_threaded = device.type == "cuda"
    try:
        loader = torch._C._aoti.AOTIModelPackageLoader(
            str(path), "model", single_threaded, 1, index
        )
    except (RuntimeError, TypeError, AttributeError) as error:
        raise CompileError(f"{path} does not load; delete it to compile anew: {error}") from None
    return loader.run


class Runner:
    """Calls a function eagerly or through its compiled program, as the back end's name says."""

    def __init__(self, program: Program, backend: BackendName, device: torch.device) -> None:
        self.program = program
        self._pending: Pending[Function] | None = None
        if backend == "compiled":
            build(program)
            _load(program.path, device)  # Where "auto" would warn and go on, this one fails.
        if backend != "eager":
            self._pending = Pending(program, partial(_load, program.path, device))

    @property
    def compiled(self) -> Function | None:
        return self._pending.loaded if self._pending else None

    def expect_long_job(self) -> None:
        if self._pending:
            self._pending.expect_long_job()

    def __call__(self, eager: Function, inputs: list[Tensor]) -> Sequence[Tensor]:
        if (compiled := self.compiled) is not None:
            return compiled(inputs)
        started = time.perf_counter()
        outputs = eager(inputs)
        if self._pending:
            self._pending.spend(time.perf_counter() - started)
        return outputs
