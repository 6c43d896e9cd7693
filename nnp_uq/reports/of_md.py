"""The report of an `md` run, up to its last checkpoint."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Literal

from nnp_uq.data.frames import Frame
from nnp_uq.data.store import LabelStore
from nnp_uq.data.xyz import parse_xyz_frame, split_xyz
from nnp_uq.errors import InputError
from nnp_uq.reports import charts
from nnp_uq.reports.content import (
    MOST_POINTS,
    Chart,
    Content,
    Shot,
    Timeline,
    peaks,
    room_for_frames,
    thinning,
)
from nnp_uq.reports.step_table import Step, StepTable, read_steps
from nnp_uq.runs.folder import RunFolder
from nnp_uq.uncertainty.tolerance import Verdict

_RESULTS: dict[str, tuple[Literal["good", "bad", "open"], str]] = {
    "held": ("good", "The forces kept to the tolerance of {:g} eV/Å."),
    "violated": ("bad", "The forces did not keep to the tolerance of {:g} eV/Å."),
    "not established": ("open", "It is not yet known if the forces kept to {:g} eV/Å."),
}


def md_content(folder: RunFolder, settings: Mapping[str, Any]) -> Content:
    if (checkpoint := folder.read_checkpoint()) is None:
        raise InputError(f"{folder.path} has saved no step yet")
    summary, last, interval = folder.read_summary(), checkpoint.step, settings["interval"]
    labels = LabelStore(folder.labels).frames() if folder.labels.exists() else []
    room, picoseconds = room_for_frames(len(checkpoint.positions)), settings["timestep"] / 1000
    for_labels = min(len(labels), room // 2)
    table = read_steps(folder.steps, last, interval, MOST_POINTS, room - for_labels)

    doubts = [step.uncertainty for step in table.labelled]
    marked = [table.labelled[index] for index in peaks(doubts, MOST_POINTS)]
    shown = [table.labelled[index] for index in peaks(doubts, for_labels)] if for_labels else []
    shots = _shots(folder, table.saved_peaks, shown, labels, interval, picoseconds)
    marks = {}
    for name, is_spot in (("hand-offs", False), ("spot checks", True)):
        own = [step for step in marked if (step.purpose == "spot") == is_spot]
        marks[name] = [s.number * picoseconds for s in own], [s.uncertainty for s in own]
    timeline = Timeline(
        "time (ps)",
        [step.number * picoseconds for step in table.peaks],
        [step.uncertainty for step in table.peaks],
        [step.threshold for step in table.peaks],
        marks,
    )
    held = last // interval + 1 + sum(step.number % interval > 0 for step in table.labelled)
    dropped = thinning("steps of the timeline", len(table.peaks), last + 1)
    dropped += thinning("reference steps", len(marked), len(table.labelled))
    dropped += thinning("saved frames", len(shots), held)
    if interval > 1:
        dropped.append(
            f"The run saved one step in {interval}, and its reference steps: "
            "a click shows the nearest of those."
        )
    verdict = Verdict(**summary["verdict"]) if summary.get("verdict") else None
    tone, headline, evidence = _verdict(verdict)
    return Content(
        folder.path.resolve().name,
        tone,
        headline,
        [evidence, _progress(summary, settings, last)],
        timeline,
        shots,
        _charts(table, labels, summary, verdict.tolerance if verdict else None, picoseconds),
        dropped,
    )


def _verdict(verdict: Verdict | None) -> tuple[Literal["good", "bad", "open"], str, str]:
    if verdict is None:
        advice = "To hold its forces against a reference, run nnp-uq audit."
        return "open", "This run had no tolerance, so there is no verdict on its forces.", advice
    tone, headline = _RESULTS[verdict.result]
    advice = " nnp-uq audit makes them." if verdict.checks_needed else ""
    return tone, headline.format(verdict.tolerance), f"{verdict}{advice}"


def _progress(summary: Mapping[str, Any], settings: Mapping[str, Any], last: int) -> str:
    return (
        f"{last:,} of {settings['steps']:,} steps, {summary.get('handoffs', 0):,} of them handed "
        f"off; {summary.get('reference_calls', 0):,} reference calls. {state_of(summary)}"
    )


def state_of(summary: Mapping[str, Any]) -> str:
    if (status := summary.get("status", "running")) == "running":
        return "The run is still going, or was killed."
    return f"The run is {status}" + (f": {summary['reason']}." if summary["reason"] else ".")


def _shots(
    folder: RunFolder,
    saved: Sequence[Step],
    labelled: Sequence[Step],
    labels: Sequence[Frame],
    interval: int,
    picoseconds: float,
) -> list[Shot]:
    # A label does not know its step, but both have its error, to twelve digits.
    by_error = {f"{label.notes['error']:.12g}": label for label in labels if "error" in label.notes}
    shots = {}
    for step in labelled:
        if step.error in by_error:
            caption = (
                f"step {step.number:,}, {'spot check' if step.purpose == 'spot' else 'hand-off'}"
            )
            label = by_error[step.error]
            shots[step.number] = Shot.of_label(step.number * picoseconds, caption, label)
    wanted = {step.number for step in saved} - shots.keys()
    # What follows the checkpoint may be half written.
    texts = islice(split_xyz(folder.trajectory), max(wanted, default=-1) // interval + 1)
    for index, text in enumerate(texts):
        if (number := index * interval) in wanted:
            atoms = parse_xyz_frame(text, str(folder.trajectory))
            shots[number] = Shot(number * picoseconds, f"step {number:,}", atoms)
    return [shots[number] for number in sorted(shots)]


def _charts(
    table: StepTable,
    labels: Sequence[Frame],
    summary: Mapping[str, Any],
    tolerance: float | None,
    picoseconds: float,
) -> list[Chart]:
    notes = [label.notes for label in labels]
    spots = [step for step in table.labelled if step.purpose == "spot" and step.error]
    audited = [each for each in notes if each.get("purpose") == "audit"]
    checks = {
        "spot checks": [(step.number, float(step.error)) for step in spots],
        "audit": sorted((each["step"], each["error"]) for each in audited),
    }
    learned = [each for each in notes if each.get("purpose") != "audit"]
    errors = {i: each["error"] for i, each in enumerate(learned) if "error" in each}
    means = table.mean_by_calls if learned else {}
    return [
        charts.errors_against_uncertainty(notes, tolerance),
        charts.chart(
            "Random checks of accepted steps",
            ("time (ps)", charts.ERROR),
            [
                charts.series(name, [n * picoseconds for n, _ in own], [e for _, e in own])
                for name, own in checks.items()
            ],
            "None has been made.",
            tolerance=tolerance,
        ),
        charts.chart(
            "Learning curve",
            ("labels so far", "eV/Å"),
            [
                charts.series("error at the next label", [*errors], [*errors.values()]),
                charts.series("mean largest uncertainty", [*means], [*means.values()], "lines"),
            ],
            "The run has no labels.",
            logarithmic=(False, True),
        ),
        charts.time_spent(summary.get("seconds", {}), "dynamics"),
    ]
