"""How a run that did not finish can go on. Most stops need another setting, or they would recur."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nnp_uq.runs.commands import command_line
from nnp_uq.runs.folder import RunFolder
from nnp_uq.task_table import TASKS

ENDED = ("stopped", "failed")  # the states that something must change for
_LEAST_MORE_CALLS = 50  # Doubling a small budget would not get a run far.


class Advice(NamedTuple):
    why: str  # a sentence without its end, which the command follows
    command: str = ""  # empty if none can be given

    def __str__(self) -> str:
        return f"{self.why}: {self.command}" if self.command else f"{self.why}."


def resuming(folder: RunFolder, status: str, reason: str) -> Advice:
    settings = folder.read_settings() or {}
    command = settings["command"]
    if "in a new folder" in reason:
        return Advice("This run cannot be resumed")
    # From Python, a task takes structures and calculators of which no file tells.
    if command in TASKS and not (settings["structures"] and _has_a_method(settings)):
        more = " with a larger max_calls" if _is_over_budget(reason) else ""
        return Advice(f"To resume the run, repeat the call in your script{more}")
    if command == "md" and "the system blew up" in reason:  # A resume keeps its time step.
        why = "To repeat the run with half the time step"
        flags = "--timestep", settings["timestep"] / 2, "--steps", 2 * settings["steps"]
        return Advice(why, repeating(folder, *flags))
    why, *remedy = _remedy(settings, status, reason)
    return Advice(why, _configured(folder, folder.path, *remedy))


def repeating(folder: RunFolder, *flags: object) -> str:
    """The command that runs it anew, in a folder beside its own."""
    beside = Path(f"{folder.path if folder.path.name else folder.path.resolve()}-again")
    return _configured(folder, beside, *flags)


def _configured(folder: RunFolder, output: Path, *flags: object) -> str:
    command = (folder.read_settings() or {})["command"]
    return command_line(command, "--config", folder.settings, "-o", output, *flags)


def _has_a_method(settings: Mapping[str, Any]) -> bool:
    is_alone = settings["command"] == "properties" and settings["model"]
    return bool(settings["reference"] or is_alone)


def _is_over_budget(reason: str) -> bool:
    return "reference calls is spent" in reason


def _remedy(settings: Mapping[str, Any], status: str, reason: str) -> list[Any]:
    """Why, and then the flags. The reason is all that a run of any format keeps of its stop."""
    resume, command = "To resume the run", settings["command"]
    if status not in ENDED:
        return ["If it is no longer running, resume it" if status == "running" else resume]
    if _is_over_budget(reason):
        budget = settings["max_calls"] + max(settings["max_calls"], _LEAST_MORE_CALLS)
        return [f"{resume} with a larger budget", "--max-calls", budget]
    if "allow more time" in reason:
        flags = ["--minutes", f"{max(2 * settings['minutes'], 1):g}"] if settings["minutes"] else []
        return [f"{resume} with more time" if flags else f"{resume} in a longer job", *flags]
    if re.search(r"eV/Å, past the|too few frames to calibrate", reason):
        why = f"{resume} and learn there, with your level of theory in place of REF"
        return [why, "--reference", "REF"]
    if "steps were handed off" in reason and not settings["learn"] and command == "md":
        return [f"{resume} with learning on", "--learn"]
    if "steps were handed off" in reason and (settings["tolerance"] or command == "md"):
        name = "tolerance" if settings["tolerance"] else "threshold"
        return [f"{resume} with twice the {name}", f"--{name}", f"{2 * settings[name]:g}"]
    if "region_atoms" in reason and settings.get("region_atoms"):
        needed = re.search(r"(?:region_atoms of about|, needs) (\d+)", reason)
        size = needed[1] if needed else 2 * settings["region_atoms"]
        return [f"{resume} with larger regions", "--region-atoms", size]
    if "more images" in reason and command == "neb":
        return [f"{resume} with more images", "--images", min(2 * settings["images"] + 1, 100)]
    if "noisier than fmax" in reason:
        return [f"{resume} with twice the target force", "--fmax", f"{2 * settings['fmax']:g}"]
    if "which is now excluded" in reason:
        return ["To compute the result anew"]
    return ["Once you have dealt with the cause, resume the run"]
