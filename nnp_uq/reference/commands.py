"""Reading the command that starts a program."""

import re
import shlex
from pathlib import Path

from nnp_uq import allocation
from nnp_uq.files import PathLike

_LAUNCHER = re.compile(r"\b(?:mpirun|mpiexec|orterun|srun|aprun|ibrun)\b|\bgpaw(?= +-P)")
_RANKS = re.compile(r"\s(?:--?np?|--ntasks|-P)[\s=]*(\d+)\b")
_RELATIVE_PATH = re.compile(r"(?<!\S)\.\.?/[^\s;|&<>]+")


def mpi_ranks(command: str) -> int:
    """A launcher that is given no number starts a process on every core."""
    if (launcher := _LAUNCHER.search(command)) is None:
        return 1
    given = _RANKS.search(command, launcher.end())
    return max(int(given[1]), 1) if given else allocation.usable_cores()


def anchored(command: str, directory: PathLike) -> str:
    """So that `./run.sh` names the same file from another folder."""

    def absolute(word: re.Match[str]) -> str:
        path = Path(directory, word[0]).absolute()
        return shlex.quote(str(path)) if path.exists() else word[0]

    return _RELATIVE_PATH.sub(absolute, command)
