"""LAMMPS's side of a learning run: it follows the script, and halts to write restart files."""

import ctypes
import os
import stat
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nnp_uq.engines.learning_pair import LearningPairStyle, Line
from nnp_uq.engines.messages import Halted, Plan
from nnp_uq.engines.pair import connected, ending_on_error
from nnp_uq.engines.script import POTENTIAL, RESTART, Script, words_of
from nnp_uq.errors import InputError


def drive(handle: Any, address: str) -> None:
    lmp = connected(handle)
    with ending_on_error(lmp):
        _Driver(lmp, Line(lmp.get_mpi_comm().Dup(), address)).follow_script()


class _Driver:
    def __init__(self, lmp: Any, line: Line) -> None:
        self._lmp, self._line = lmp, line
        self._plan: Plan = line.ask(None)
        self._pair: LearningPairStyle | None = None
        place = self._plan.place
        self._script = Script.of(Path(self._plan.script), place and place["script"])

    def follow_script(self) -> None:
        if place := self._plan.place:
            for command in self._script.definitions:
                self._do(f'{RESTART} """{place["restart"]}"""' if command == RESTART else command)
            if not self._run(**place["run"]):
                return
        for command in self._script.commands(self._lmp):
            if (words := words_of(command))[0] != "run":
                self._do(command)
            elif not self._begin_run(*words[1:]):
                return
        if self._pair is None:
            raise InputError(f"the script has no `include {POTENTIAL}`")
        self._line.ask(Halted({}))

    def _do(self, command: str) -> None:
        if words_of(command)[0] != "include":
            self._lmp.command(command)
            return
        plan, earlier = self._plan, self._pair.model_file if self._pair else None
        self._pair = LearningPairStyle(self._lmp, plan.elements, plan.cutoff, self._line)
        self._pair.load(earlier)

    def _begin_run(self, steps: str = "", *words: str) -> bool:
        if self._pair is None:
            raise InputError(f"the script needs `include {POTENTIAL}` before its first run")
        rest = [word for word in words if word != "upto"]
        given = dict(zip(rest[::2], rest[1::2], strict=False))
        numbers = [steps, *(given[name] for name in ("start", "stop") if name in given)]
        if "every" in rest or not all(each.isdecimal() for each in numbers):
            raise InputError(
                f"cannot follow `{' '.join(['run', steps, *words])}`: give whole numbers of steps, "
                "and a loop in place of `every`"
            )
        now = self._lmp.extract_global("ntimestep")
        end = int(steps) + now * ("upto" not in words)
        if int(given.get("start", now)) == now:
            # A run that is resumed takes the box that this fix was defined on for its first.
            for command in self._script.definitions:
                if words_of(command)[::3][:2] == ["fix", "deform"]:
                    self._lmp.command(command)
        span = f"start {given.get('start', now)} stop {given.get('stop', end)}"
        return self._run(end, f"{span} post {given.get('post', 'yes')}", given.get("pre", "yes"))

    def _run(self, end: int, options: str, sets_up: str = "yes") -> bool:
        """False if the run wants LAMMPS to stop. Halting it changes nothing in the dynamics."""
        lmp, pair = self._lmp, self._pair
        assert pair is not None
        pair.fixes = self._script.acting_fixes()
        while True:
            pair.timestep = lmp.extract_global("ntimestep")
            lmp.command(f"run {end} upto {options} pre {sets_up}")
            restart, pair.restart, pair.timestep, sets_up = pair.restart, None, None, "no"
            if restart is None:
                return True
            lmp.command("timer timeout off")
            lmp.command(f'write_restart """{restart}""" noinit')
            place = {"script": asdict(self._script), "run": {"end": end, "options": options}}
            if not self._line.ask(
                Halted(place | {"restart": restart, "outputs": _outputs(self._script.home)})
            ):
                return False
            if lmp.extract_global("ntimestep") >= end:
                return True


def _outputs(home: str) -> dict[str, int]:
    """The files that LAMMPS is writing, with their sizes."""
    ctypes.CDLL(None).fflush(None)
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # One of them is the listing's own.
            is_output = link.lstat().st_mode & (stat.S_IRUSR | stat.S_IWUSR) == stat.S_IWUSR
            if int(link.name) > 2 and is_output and link.is_file():
                sizes[os.path.relpath(link.resolve(), home)] = link.stat().st_size
    return sizes
