"""Where the kernels' machine code is kept. It does not import Numba."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding as llvm

from nnp_uq.backends.compiling import NUMBA_TARGET, PACKAGE, building, cache_folder, processor
from nnp_uq.files import replacing


@dataclass(eq=False)
class Kernels:
    """Those of one package of `backends`. One build serves every model."""

    package: str
    plain: tuple[str, ...]  # its modules of which nothing becomes machine code
    borrowed: tuple[str, ...]  # other files from which it freezes constants
    notice: str
    is_being_built: bool = False  # by this process

    @property
    def path(self) -> Path:
        return cache_folder() / f"{self.package}-{self._identity}" / "ready"

    def command(self) -> list[str]:
        return [f"nnp_uq.backends.{self.package}.build"]

    def is_whole(self) -> bool:
        try:
            return self.path.read_bytes() == self._checksum()
        except FileNotFoundError:  # Another job has just thrown it away.
            return False

    @contextmanager
    def recording(self, target: str) -> Iterator[bool]:
        """Whatever is compiled within goes into the cache. False if another job has filled it."""
        if (path := Path(target)) != self.path:
            sys.exit("nnp-uq has changed since the job began: start the job again")
        with building(path):
            if path.exists():
                yield False
                return
            for leftover in self._machine_code():  # of a damaged build, or a killed one
                leftover.unlink()
            self.is_being_built = True
            yield True
            with replacing(path) as scratch:
                scratch.write_bytes(self._checksum())

    def _machine_code(self) -> list[Path]:
        return sorted(self.path.parent.glob("*/*.nb[ic]"))

    def _checksum(self) -> bytes:
        return hashlib.sha256(b"".join(map(Path.read_bytes, self._machine_code()))).digest()

    @cached_property
    def _identity(self) -> str:
        """Numba notices a change in a function's own file, but not in those that it calls."""
        own = sorted((PACKAGE / "backends" / self.package).glob("*.py"))
        shared = ("backends/jit.py", "backends/inference.py", *self.borrowed)
        sources = [path for path in own if path.stem not in self.plain]
        sources += map(PACKAGE.joinpath, shared)
        stamps = [(path.name, path.read_bytes()) for path in sources]
        # Numba tells apart more kinds of processor than NumPy does.
        target = [processor(), llvm.get_host_cpu_name(), *map(os.environ.get, NUMBA_TARGET)]
        target.append(llvm.get_host_cpu_features().flatten())
        identity = (stamps, version("numba"), sys.implementation.cache_tag, target)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:20]


NATIVE = Kernels(
    "native",
    ("backend", "choice", "engine", "skin", "threads"),
    ("model/core.py", "model/estimators.py", "model/sphere.py", "uncertainty/misfit.py"),
    "Compiling the native kernels: about a minute, once",
)
COULOMB = Kernels(
    "coulomb",
    ("charges", "evaluator", "field", "green", "mesh", "separation"),
    ("model/coulomb.py",),
    "Compiling the kernels for charges: a quarter of a minute, once",
)
KERNELS = {kernels.package: kernels for kernels in (NATIVE, COULOMB)}
