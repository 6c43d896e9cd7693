"""What to do about a refusal: for a run of `md`, the command that would give the number."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nnp_uq.analysis.observable import Refusal
from nnp_uq.analysis.spectra import WEAK_FRICTION
from nnp_uq.runs.commands import command_line
from nnp_uq.runs.folder import RunFolder

_NEEDS = {
    "no friction": ("without friction", ("--integrator", "bussi")),
    "weak friction": (
        f"with a friction of {WEAK_FRICTION:g}/fs",
        ("--integrator", "langevin", "--friction", WEAK_FRICTION),
    ),
    "pressure": ("at constant pressure", ("--integrator", "npt")),
}


class Remedy(NamedTuple):
    advice: str = ""
    command: str = ""

    def __str__(self) -> str:
        return f"{self.advice}: {self.command}" if self.command else self.advice


class Remedies:
    def __init__(self, folder: RunFolder, run: Mapping[str, Any], last: int, output: Path) -> None:
        self._folder, self._run, self._last, self._output = folder, run, last, output

    def longer(self, factor: float = 2, advice: str = "Run for longer") -> Remedy:
        if self._run["command"] != "md":
            return Remedy(advice)
        steps = max(self._steps(factor), self._run["steps"])
        again = "md", "--config", self._folder.settings, "-o", self._folder.path
        return Remedy(advice, command_line(*again, "--steps", steps))

    def audit(self, checks: int) -> Remedy:
        named = () if self._run["reference"] else ("--reference", "REF")
        command = command_line("audit", self._folder.path, "--checks", checks, *named)
        return Remedy("To add checks", command)

    def models(self) -> Remedy:
        words = "analyse", self._folder.path, "-o", self._output, "--models", 5
        return Remedy("To estimate it, repeat the command with --models", command_line(*words))

    def of(self, refusal: Refusal) -> Remedy:
        if refusal.needs == "conditions":
            given = "--timestep", "FS", "--integrator", "NAME", "--temperature", "K"
            command = command_line("analyse", self._folder.path, "-o", self._output, *given)
            return Remedy("Say what the script did", command)
        if not (refusal.needs or refusal.spacing):
            return self.longer(refusal.longer) if refusal.longer else Remedy()
        words, flags = [], list[object]()
        if refusal.needs:
            words.append(_NEEDS[refusal.needs][0])
            flags += _NEEDS[refusal.needs][1]
        if refusal.spacing:
            words.append(f"with frames at most {refusal.spacing:.2g} fs apart")
            flags += "--interval", max(int(refusal.spacing / self._run.get("timestep", 1)), 1)
        if refusal.longer and refusal.longer > 1:
            flags += "--steps", self._steps(refusal.longer)
        return self._anew(f"Sample again {' and '.join(words)}", flags)

    def _anew(self, advice: str, flags: list[object]) -> Remedy:
        """From the run's last frame, with its model."""
        folder, run = self._folder, self._run
        if run["command"] != "md":
            return Remedy(advice)
        if run["final_temperature"] is not None:
            flags += "--temperature", run["final_temperature"]
        beside = Path(f"{folder.path if folder.path.name else folder.path.resolve()}-next")
        start = folder.trajectory, "--config", folder.settings, "--model", folder.model
        return Remedy(advice, command_line("md", *start, "-o", beside, *flags))

    def _steps(self, factor: float) -> int:
        steps = max(factor * self._last, 100)
        unit = 10 ** (int(math.log10(steps)) - 1)
        return math.ceil(steps / unit) * unit
