"""The top of the page of an `md` run or a script: what was measured, and what to do next."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnp_uq.reports.content import Figure, NextStep, Result, Tone, state_of, two_digits
from nnp_uq.reports.labels import calls_table
from nnp_uq.runs.commands import command_line
from nnp_uq.runs.conclusion import Conclusion
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import Summary
from nnp_uq.uncertainty.accuracy import Accuracy, Interval

_TERMS = (
    "The reference is the method, such as DFT, that the model stands in for. A trusted step is "
    "one that the model was sure enough of to take. A step is over the tolerance if the force on "
    "any free atom is off by more."
)
_OF_REGIONS = (
    " Here the reference saw only regions that were cut from the box, the model took every step, "
    "and the tolerance is for each atom."
)


def result_of(folder: RunFolder, settings: Mapping[str, Any], summary: Summary) -> Result:
    is_script = settings["command"] == "script"
    conclusion = Conclusion.of(summary, folder)
    if is_script:
        progress = f"A script asked for forces {summary.steps + 1:,} times, each a step here."
    else:
        length = f"of {settings['steps']:,} steps" if "steps" in settings else "steps of LAMMPS"
        progress = f"{summary.steps:,} {length}. {state_of(summary.status, summary.reason)}"
    measured = conclusion.accuracy
    if accuracy := summary.accuracy:  # Its figures are in the tiles.
        basis = (
            f"Measured by {accuracy.checks:,} random checks of {accuracy.steps:,} trusted steps."
        )
        measured = measured.replace(str(accuracy), basis)
    details = [measured, conclusion.bound, conclusion.familiarity, progress]
    advised = NextStep(f"{conclusion.advice}:", conclusion.command) if conclusion.command else None
    return Result(
        *_headline(summary, conclusion),
        _figures(accuracy) if accuracy else [],
        [sentence for sentence in details if sentence],
        calls_table(summary.calls, summary.audit_calls, summary.teacher_calls),
        advised if is_script else _by_state(folder, settings, summary, conclusion) or advised,
        _TERMS + (_OF_REGIONS if settings.get("region_atoms") else ""),
    )


def _headline(summary: Summary, conclusion: Conclusion) -> tuple[Tone, str]:
    verdict, accuracy = summary.verdict, summary.accuracy
    if verdict and verdict.result == "violated":
        return "bad", f"The forces did not keep to the tolerance of {verdict.tolerance:g} eV/Å."
    if verdict and verdict.result == "held":
        return "good", f"The forces kept to the tolerance of {verdict.tolerance:g} eV/Å."
    if conclusion.is_alarming:
        return "bad", "Part of this run was unfamiliar to the model."
    if accuracy is None:
        return "open", "The accuracy of this run has not been measured."
    measured = f"The force RMSE is about {two_digits(1000 * accuracy.force_rmse)} meV/Å."
    unproven = verdict and f" The tolerance of {verdict.tolerance:g} eV/Å is not yet proven."
    return "open", measured + (unproven or "")


def _figures(accuracy: Accuracy) -> list[Figure]:
    def rmse(name: str, value: float, interval: Interval, unit: str, meaning: str) -> Figure:
        middle, low, high = (two_digits(1000 * each) for each in (value, *interval))
        return Figure(name, f"{middle} {unit}", f"95% interval: {low} to {high}. {meaning}")

    force = accuracy.force_rmse, accuracy.force_rmse_interval
    energy = accuracy.energy_rmse, accuracy.energy_rmse_interval
    # A share foretold from a few checks can be tiny, and far surer to the eye than it is.
    ends = dict.fromkeys(two_digits(100 * end) for end in accuracy.missed_share_interval)
    what = "atoms" if accuracy.per_atom else "trusted steps"
    share = f"95% interval of the share of {what} that miss {accuracy.tolerance:g} eV/Å"
    return [
        rmse("Force RMSE", *force, "meV/Å", "Root-mean-square error of a component"),
        rmse("Energy RMSE", *energy, "meV/atom", "Against the reference"),
        Figure("Over the tolerance", f"{' to '.join(ends)}%", f"Estimated: the {share}"),
    ]


def _by_state(
    folder: RunFolder, settings: Mapping[str, Any], summary: Summary, conclusion: Conclusion
) -> NextStep | None:
    """What comes before more checks, or when none is needed."""
    again = settings["command"], "--config", folder.settings, "-o"
    beside = Path(f"{folder.path if folder.path.name else folder.path.resolve()}-again")
    verdict = summary.verdict
    is_violated = verdict is not None and verdict.result == "violated"
    is_held = verdict is not None and verdict.result == "held"
    if settings["reference"] is None and (is_violated or (conclusion.is_alarming and not is_held)):
        why = "Repeat the run with a reference, naming your level of theory for REF:"
        return NextStep(why, command_line(*again, beside, "--reference", "REF"))
    if verdict and is_violated:
        why = "Repeat the run with a smaller tolerance, so that it hands off sooner:"
        return NextStep(why, command_line(*again, beside, "--tolerance", verdict.tolerance / 2))
    if summary.status in ("running", "paused", "interrupted"):
        why = (
            "If it is no longer running, resume it:"
            if summary.status == "running"
            else "Resume it:"
        )
        return NextStep(why, command_line(*again, folder.path))
    if is_held:
        why = "Nothing is left to check. To analyse the trajectory in other programs:"
        return NextStep(why, command_line("export", folder.path, "-o", folder.path / "run.h5md"))
    return None
