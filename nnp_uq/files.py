"""Writing files so that a crash or a second process loses nothing."""

import csv
import errno
import fcntl
import hashlib
import io
import logging
import os
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from nnp_uq.errors import InputError

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"
_RETRY_SECONDS = 0.02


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


def write_csv(path: PathLike, rows: Iterable[Iterable[object]]) -> None:
    """Of numbers and our own names: a spreadsheet would run a user's text that starts with =."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    write_text(path, text.getvalue())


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
def exclusive(lock_file: Path, what: PathLike, wait: bool = False) -> Iterator[None]:
    """Hold a lock that dies with the process. One that is taken is waited for, or an error."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        while not _has_locked(lock_file, stack):
            if not wait:
                raise InputError(f"{what} is in use by another process")
            time.sleep(_RETRY_SECONDS)
        stack.callback(lock_file.unlink, missing_ok=True)
        yield


def _has_locked(path: Path, stack: ExitStack) -> bool:
    while True:
        with ExitStack() as attempt:
            file = attempt.enter_context(path.open("a"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return False
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                return _has_locked_name(path, stack)
            with suppress(FileNotFoundError):  # Its last holder may have removed it meanwhile.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    stack.push(attempt.pop_all())
                    return True


def _has_locked_name(path: Path, stack: ExitStack) -> bool:
    """For a file system without locks, where a file that stood for one would outlive a kill.

    Linux gives a socket's abstract name to one process at a time. Nothing listens there.
    """
    _warn_of_no_locks()
    name, holder = hashlib.sha256(os.fsencode(path.resolve())), socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0nnp-uq-{name.hexdigest()}")
    except OSError as error:
        holder.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    stack.enter_context(holder)
    return True


@cache
def _warn_of_no_locks() -> None:
    log.warning(
        "This file system has no locks: only this machine is kept from writing the same files "
        "at the same time. Lustre needs the mount option flock"
    )
