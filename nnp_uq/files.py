"""Writing files so that a crash or a second process loses nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nnp_uq.errors import InputError

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"


def as_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a scratch path, which takes the place of `path` only once it is whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{SCRATCH_PREFIX}{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def check_output(path: PathLike, overwrite: bool, *inputs: PathLike) -> None:
    """Refuse a bad destination before the work starts, not after it."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file")
    if any(path.resolve() == Path(source).resolve() for source in inputs):
        raise InputError(f"{path} is also an input: choose another output")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another name, or pass --overwrite")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"{path} cannot be written: {parent} is not a writable folder")


@contextmanager
def exclusive(lock_file: Path, what: PathLike) -> Iterator[None]:
    """Hold a lock that dies with the process."""
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"{what} is in use by another process") from None
    try:
        yield
    finally:
        lock_file.unlink(missing_ok=True)
        lock.release()
