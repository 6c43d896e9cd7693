"""Starting LAMMPS for a learning run, and talking to it."""

import os
import select
import shlex
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from nnp_uq.engines.entry import calling
from nnp_uq.errors import InputError

_POLL_SECONDS, _SECONDS_TO_END = 0.1, 10.0


class Lammps:
    def __init__(self, connection: Connection, process: subprocess.Popen[bytes], screen: Path):
        self._connection, self._process, self._screen = connection, process, screen

    def hear(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise _failure(self._process, self._screen) from None

    def tell(self, message: Any) -> None:
        with suppress(OSError):  # The next `hear` says why.
            self._connection.send(message)


@contextmanager
def started(command: str, folder: Path, screen: Path) -> Iterator[Lammps]:
    """It works in `folder`, and prints to `screen`. Only this user can reach its socket."""
    with ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address := str(private / "socket"))
        listener.listen()
        (start := private / "start.lmp").write_text(calling("driver", "drive", address))
        process = subprocess.Popen(
            [*shlex.split(command), "-in", str(start)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(screen.open("wb")),
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        stack.callback(_end, process)
        while not select.select([listener], [], [], _POLL_SECONDS)[0]:
            if process.poll() is not None:
                raise _failure(process, screen)
        connection = stack.enter_context(Connection(listener.accept()[0].detach()))
        yield Lammps(connection, process, screen)


def set_aside(outputs: Mapping[str, int], folder: Path) -> None:
    """LAMMPS opens its files anew. What they held at the restart stays, as NAME.part1.SUFFIX."""
    for name, size in outputs.items():
        if (path := folder / name).is_file():
            os.truncate(path, min(size, path.stat().st_size))
            parts = (path.with_stem(f"{path.stem}.part{number}") for number in count(1))
            path.rename(next(part for part in parts if not part.exists()))


def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def _failure(process: subprocess.Popen[bytes], screen: Path) -> InputError:
    _end(process)
    lines = screen.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    errors = [line for line in lines if line.startswith("ERROR")] or lines[-1:] or ["no word"]
    return InputError(f"LAMMPS ended with: {errors[0]}. All that it printed is in {screen}")
