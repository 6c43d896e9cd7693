"""A process that runs one task after another, and that can be killed when one hangs or crashes."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

from nnp_uq.allocation import SHARERS
from nnp_uq.errors import NNPError

_THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "NUMBA")


@dataclass(frozen=True)
class Failure:
    cause: str


class Share(NamedTuple):
    """A task's part of its machine."""

    threads: int
    sharers: int  # of the memory


class Child:
    def __init__(self, share: Share) -> None:
        self.share = share
        self._connection, theirs = Pipe()
        search_path = [*filter(None, sys.path), str(Path(__file__).parents[2])]
        variables = {f"{name}_NUM_THREADS": str(share.threads) for name in _THREAD_VARIABLES}
        variables |= {SHARERS: str(share.sharers)}
        # Not by PYTHONPATH, which would reach a reference that has a Python of its own.
        start = f"import sys; sys.path[:0] = sys.argv[1:]; import {__name__} as c; "
        start += f"c.serve({theirs.fileno()})"
        # Not multiprocessing's: that would run a user's script again, and Dask's workers forbid it.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", start, *search_path],
                env=os.environ | variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, function: bytes, seconds: float | None) -> bytes | Failure:
        """The function and its result stay pickled: only the two ends need their imports."""
        try:
            self._connection.send_bytes(function)
            self._connection.recv()  # Its imports are over, and its time starts.
            if self._connection.poll(seconds):
                return self._connection.recv_bytes()
        except (EOFError, OSError):
            return Failure(f"its process died, with exit code {self.kill()}")
        self.kill()
        return Failure(f"it took more than {seconds:.0f} s, and was taken to hang")

    def kill(self) -> int:
        """With whatever it has started, such as a DFT program."""
        if self._process.returncode is None:
            _kill_session(self._process.pid)
        return self._process.wait()


def _kill_session(leader: int) -> None:
    """MPI ranks leave their launcher's group, and do not always notice its end."""
    others = {int(entry.name) for entry in Path("/proc").glob("[0-9]*")} - {leader}
    for process in others:
        with suppress(OSError):
            if os.getsid(process) == leader:
                os.kill(process, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                tasks.put(connection.recv_bytes())
        _kill_session(os.getpid())  # The parent is gone.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function = pickle.loads(tasks.get())
        connection.send(None)
        connection.send_bytes(pickle.dumps(attempt(function)))


def attempt(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:
        return Failure(str(error) if isinstance(error, NNPError) else repr(error))
