"""The top of the page of an `md` run or a script: what was measured, and what to do next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nnp_uq.reports.content import Figure, NextStep, Result, Tone, two_digits
from nnp_uq.reports.labels import calls_table
from nnp_uq.reports.of_stop import Ending
from nnp_uq.reports.unfinished import unfinished
from nnp_uq.runs.commands import command_line
from nnp_uq.runs.conclusion import Conclusion, status_of, steps_taken
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.resuming import ENDED, repeating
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


def result_of(
    folder: RunFolder, settings: Mapping[str, Any], summary: Summary, has_regions: bool
) -> Result:
    conclusion, taken = Conclusion.of(summary, folder), steps_taken(summary, folder)
    status, measured = status_of(summary, settings), conclusion.accuracy
    if accuracy := summary.accuracy:  # Its figures are in the tiles.
        basis = (
            f"These figures are estimated from {accuracy.checks:,} random checks of "
            f"{accuracy.steps:,} trusted steps."
        )
        measured = measured.replace(str(accuracy), basis)
    details = [measured, conclusion.verdict, conclusion.familiarity]
    if settings["command"] == "script":
        details.append(f"A script has been given forces {taken:,} times, each a step here.")
    elif status == "finished":
        steps = "steps" if "steps" in settings else "steps of LAMMPS"
        details.append(f"The run has finished its {summary.steps:,} {steps}.")
    advised = conclusion.advice and NextStep.of(conclusion.advice)
    result = Result(
        *_headline(summary, conclusion),
        _figures(accuracy) if accuracy else [],
        [sentence for sentence in details if sentence],
        calls_table(summary.calls, summary.audit_calls, summary.teacher_calls, has_regions),
        advised,
        _TERMS + (_OF_REGIONS if has_regions else ""),
        bound=conclusion.bound,
    )
    if status == "finished" and not taken:
        result = replace(result, headline="The script has completed no force call yet.", details=[])
    if status != "finished":
        ending = Ending.parse(summary.reason)
        where = f"at step {summary.steps if ending.step is None else ending.step:,}"
        where += f" of {settings['steps']:,}" if "steps" in settings else ""
        result = unfinished(result, folder, status, ending.reason, where)
    if settings["command"] == "script" or status in ENDED:
        return result
    return replace(result, next_step=_by_verdict(folder, summary, conclusion) or result.next_step)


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


def _by_verdict(folder: RunFolder, summary: Summary, conclusion: Conclusion) -> NextStep | None:
    """What comes before more steps or more checks, or when none is needed."""
    verdict, is_alone = summary.verdict, summary.familiarity is not None
    is_violated = verdict is not None and verdict.result == "violated"
    is_held = verdict is not None and verdict.result == "held"
    if is_alone and (is_violated or (conclusion.is_alarming and not is_held)):
        why = "Repeat the run with a reference, naming your level of theory for REF:"
        return NextStep(why, repeating(folder, "--reference", "REF"))
    if verdict and is_violated:
        why = "Repeat the run with a smaller tolerance, so that it hands off sooner:"
        return NextStep(why, repeating(folder, "--tolerance", verdict.tolerance / 2))
    if is_held and summary.status == "finished":
        why = "Nothing is left to check. To analyse the trajectory in other programs:"
        return NextStep(why, command_line("export", folder.path, "-o", folder.path / "run.h5md"))
    return None
