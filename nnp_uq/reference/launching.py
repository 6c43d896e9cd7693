"""The folder and the threads that one call of a program gets."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nnp_uq import allocation
from nnp_uq.errors import ReferenceFailed
from nnp_uq.reference.programs.base import swapped

THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS")]


@contextmanager
def clean_directory(calculator: Any) -> Iterator[None]:
    """A new folder in its `directory`: files of another call or run would pass for this one's."""
    if not isinstance(parent := getattr(calculator, "directory", None), str | Path):
        yield
        return
    name = f"{type(calculator).__name__.lower()}-{secrets.token_hex(5)}"
    try:
        (folder := Path(parent, name)).mkdir(parents=True)
    except OSError:  # Many calculators write nothing, and need no folder that can be written to.
        (folder := Path(tempfile.gettempdir(), name)).mkdir(mode=0o700)
    try:
        with swapped(calculator, "directory", type(parent)(folder)):
            yield
    except BaseException as error:
        with suppress(OSError):
            folder.rmdir()
        if isinstance(error, ReferenceFailed) and folder.exists():
            error.args = (f"{error}. Its files are kept in {folder.absolute()}",)
        raise
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def shared_threads(ranks: int) -> Iterator[None]:
    """Each MPI process would otherwise start as many threads as we have in all."""
    earlier = {name: os.environ.get(name) for name in THREAD_VARIABLES if ranks > 1}
    os.environ.update(dict.fromkeys(earlier, str(max(allocation.usable_cores() // ranks, 1))))
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
