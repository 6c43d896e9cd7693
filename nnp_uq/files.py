"""Writing files so that a crash or a second process loses nothing."""

import errno
import fcntl
import hashlib
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nnp_uq.errors import InputError

log = logging.getLogger(__name__)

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
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            if not _lock_file(lock_file, stack):
                log.warning(
                    "The file system of %s has no locks: only this machine is kept from writing "
                    "there at the same time. Lustre needs the mount option flock",
                    what,
                )
                _lock_name(lock_file, stack)
        except _Taken:
            raise InputError(f"{what} is in use by another process") from None
        stack.callback(lock_file.unlink, missing_ok=True)
        yield


class _Taken(Exception):
    pass


def _lock_file(path: Path, stack: ExitStack) -> bool:
    """False if the file system cannot. filelock would fall back to a lock that outlives a kill."""
    while True:
        file = stack.enter_context(path.open("a"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise _Taken from None
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                return False
            raise
        with suppress(FileNotFoundError):  # Its last holder may have removed it meanwhile.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return True


def _lock_name(path: Path, stack: ExitStack) -> None:
    """Linux gives a socket's abstract name to one process at a time. Nothing listens there."""
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    try:
        stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0nnp-uq-{name}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise _Taken from None
