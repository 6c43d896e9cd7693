"""What the kernels serve, and where their machine code is kept. It does not import Numba."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding as llvm
import torch

from nnp_uq.backends.compiling import (
    NUMBA_TARGET,
    PACKAGE,
    Loaded,
    Pending,
    build,
    cache_folder,
    processor,
)
from nnp_uq.errors import InputError
from nnp_uq.model.architecture import Architecture

# Of these, nothing becomes machine code.
_PLAIN = ("backend", "cache", "engine", "skin", "threads")
# The kernels freeze constants from these.
_BORROWED = (
    "backends/inference.py",
    "model/core.py",
    "model/estimators.py",
    "model/sphere.py",
    "uncertainty/misfit.py",
)


class Kernels:
    """One build serves every architecture."""

    notice = "Compiling the native kernels: about a minute, once"

    @property
    def path(self) -> Path:
        return cache_folder() / f"native-{_identity()}" / "ready"

    def command(self) -> list[str]:
        return ["nnp_uq.backends.native.build"]

    def is_whole(self) -> bool:
        try:
            return self.path.read_bytes() == checksum(self.path.parent)
        except FileNotFoundError:  # Another job has just thrown it away.
            return False


def machine_code(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/*.nb[ic]"))


def checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, machine_code(folder)))).digest()


KERNELS = Kernels()


def why_unfit(shape: Architecture, dtype: str, device: torch.device) -> str | None:
    if device.type != "cpu":
        return "runs on a CPU"
    if dtype != "float32":
        return "runs in float32"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return "cannot run while NUMBA_DISABLE_JIT is set"
    return None if shape.estimator == "counted" else f"lacks the {shape.estimator} estimator"


def kernels_for(
    shape: Architecture, backend: str, dtype: str, device: torch.device, load: Callable[[], Loaded]
) -> Pending[Loaded] | None:
    """None where the job is left to torch."""
    obstacle = why_unfit(shape, dtype, device)
    if backend == "native":
        if obstacle:
            raise InputError(f"the native back end {obstacle}: choose another, or auto")
        build(KERNELS)
    return Pending(KERNELS, load) if backend in ("auto", "native") and not obstacle else None


@cache
def _identity() -> str:
    """Numba notices a change in a function's own file, but not in those that it calls."""
    own = [path for path in sorted(Path(__file__).parent.glob("*.py")) if path.stem not in _PLAIN]
    sources = [*own, *(PACKAGE / name for name in _BORROWED)]
    stamps = [(source.name, source.read_bytes()) for source in sources]
    # Numba tells apart more kinds of processor than NumPy does.
    target = [processor(), llvm.get_host_cpu_name(), *map(os.environ.get, NUMBA_TARGET)]
    target.append(llvm.get_host_cpu_features().flatten())
    identity = (stamps, version("numba"), sys.implementation.cache_tag, target)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:20]
