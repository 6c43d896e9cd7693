"""The report of a `learn` run. Its player shows the labelled structures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Guide, Point, Series
from nnp_uq.reports.content import Content, Figure, NextStep, Opening, Result, two_digits
from nnp_uq.reports.labels import Placed, calls_table, errors_chart
from nnp_uq.reports.thinning import peaks, room_for_frames, what_was_dropped
from nnp_uq.reports.unfinished import unfinished
from nnp_uq.runs.commands import command_line
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import current_summary

Round = Mapping[str, Any]
_ROUND = Axis("round", is_count=True)
_MORE_ROUNDS = 10
_SAFE_TIMESTEP = 0.5  # fs, with hydrogen
_TERMS = (
    "In each round, walkers run dynamics with the model, and the reference (such as DFT) labels "
    "their most uncertain frames. The model is judged on those before it learns them, and meets "
    "the tolerance once enough rounds in a row are within it."
)


def rounds_content(folder: RunFolder, settings: Mapping[str, Any]) -> Content:
    labels = [
        Placed(label, f"label {label.row} of round {label.query.round or 0}", label.row)
        for label in folder.read_labels()
        if label.is_in_use
    ]
    summary, tolerance = current_summary(folder), settings["tolerance"]
    scored = [each for each in labels if each.label.miss]
    worst = {each.label.query.round or 0: each for each in sorted(scored, key=lambda e: e.error)}
    room = room_for_frames(max((len(each.label.frame) for each in labels), default=1))
    # Each round's point opens its worst label. The latest come first, where room is short.
    kept = {worst[number].name for number in sorted(worst)[-room:]}
    uncertainties = [each.uncertainty for each in labels]
    left = room if len(labels) <= room else room - len(kept)
    kept |= {labels[index].name for index in peaks(uncertainties, left)}
    shots = {each.name: each.shot() for each in labels if each.name in kept}
    opening = None
    if worst:
        opening = Opening(shots[worst[max(worst)].name], "The latest round's worst frame", "error")
    elif shots:
        first = next(iter(shots.values()))
        opening = Opening(first, "No model has been tested yet. The first frame")
    return Content(
        folder.path.resolve().name,
        _result(folder, settings, summary),
        list(shots.values()),
        opening,
        [
            _timeline(scored, tolerance),
            errors_chart(scored, tolerance),
            *_by_round(summary.get("rounds", []), worst, tolerance),
            charts.time_spent(summary.get("seconds", {}), "other"),
        ],
        what_was_dropped("frames", len(shots), len(labels)),
    )


def _result(
    folder: RunFolder,
    settings: Mapping[str, Any],
    summary: Mapping[str, Any],
) -> Result:
    rounds, is_met = summary.get("rounds", []), summary.get("converged", False)
    status, reason, details = summary.get("status", "running"), summary.get("reason", ""), []
    if failed := sum(each["failed"] for each in rounds):
        details.append(f"Calls that failed, and gave no label: {failed:,}.")
    result = Result(
        "good" if is_met else "open",
        f"The model {'meets' if is_met else 'does not yet meet'} the tolerance of "
        f"{settings['tolerance']:g} eV/Å.",
        _figures([each for each in rounds if each["force_rmse"] is not None]),
        details,
        calls_table(summary["calls"], teacher_calls=summary.get("teacher_calls", 0)),
        terms=_TERMS,
    )
    if status != "finished":
        result = replace(result, details=[result.headline, *details])
        return unfinished(result, folder, status, reason)
    ending = f"The run ended because {reason}."
    return replace(result, reason=ending, next_step=_next_step(folder, settings, summary))


def _figures(tested: Sequence[Round]) -> list[Figure]:
    if not tested:
        return []
    last = tested[-1]
    where = f"Of a component, on the {last['labels']} new labels of round {last['number']}"
    limit = "One atom's, in that round. The tolerance is a limit on this"
    return [
        Figure("Force RMSE", f"{two_digits(1000 * last['force_rmse'])} meV/Å", where),
        Figure("Largest force error", f"{last['worst_error']:.3g} eV/Å", limit),
    ]


def _next_step(
    folder: RunFolder, settings: Mapping[str, Any], summary: Mapping[str, Any]
) -> NextStep:
    if summary.get("converged"):
        output = folder.path.resolve().name + "-md"
        start = Path(settings["structures"][0]), "-o", Path(output), "--model", folder.model
        flags = "--steps", settings["steps"], "--temperature", f"{settings['temperatures'][0]:g}"
        timestep = "--timestep", settings["timestep"] or _SAFE_TIMESTEP
        why = "Run dynamics with the model. With --reference, its errors are checked on the way:"
        return NextStep(why, command_line("md", *start, *flags, *timestep))
    words: list[object] = ["learn", "--config", folder.settings, "-o", folder.path]
    done = max((each["number"] for each in summary["rounds"]), default=0)
    if done >= settings["rounds"]:
        words += ["--rounds", done + _MORE_ROUNDS]
    if settings["max_calls"] is not None and settings["max_calls"] <= summary["reference_calls"]:
        words += ["--max-calls", summary["reference_calls"] + _MORE_ROUNDS * settings["batch"]]
    return NextStep("Go on with more rounds:", command_line(*words))


def _timeline(scored: Sequence[Placed], tolerance: float) -> Chart:
    def series(name: str, is_over: bool, colour: str) -> Series:
        own = [each for each in scored if (each.error > tolerance) == is_over]
        return Series(name, [each.point(each.at, each.uncertainty) for each in own], colour)

    firsts = {each.label.query.round: each.at for each in reversed(scored)}
    return Chart(
        "timeline",
        "Uncertainty of each label",
        "The epistemic uncertainty of the most uncertain free atom, before the label was learned.",
        Axis("label", is_count=True),
        charts.UNCERTAINTY,
        [
            series("error within the tolerance", False, charts.BLUE),
            series("error over the tolerance", True, charts.ORANGE),
        ],
        empty="No round has tested the model yet.",
        sections=[(at - 0.5, f"round {number}") for number, at in reversed(firsts.items())],
    )


def _by_round(
    rounds: Sequence[Round], worst: Mapping[int, Placed], tolerance: float
) -> list[Chart]:
    def curve(name: str, key: str, colour: str = charts.BLUE, factor: float = 1) -> Series:
        points = [
            Point(number, factor * each[key], f"round {number}", worst[number].at)
            for each in rounds
            if each[key] is not None and (number := each["number"]) in worst
        ]
        return Series(name, points, colour, "both", "the one with its largest error")

    errors = [curve("largest", "worst_error"), curve("RMSE", "force_rmse", charts.DARK)]
    covered = [curve("covered", "coverage", factor=100)]
    empty = "No round has tested the model yet."
    return [
        Chart(
            "learning",
            "Learning curve",
            "The model's force error on each round's labels, before it learned them.",
            _ROUND,
            Axis("force error", "eV/Å", is_logarithmic=True),
            errors,
            charts.tolerance_line(tolerance),
            empty,
        ),
        Chart(
            "coverage",
            "Coverage of the bound",
            "The model gives each atom a bound on its force error, meant to hold for 90% of them.",
            _ROUND,
            Axis("atoms within their bound", "%"),
            covered,
            [Guide("aim", 90)],
            "No round has tested a calibrated model yet.",
        ),
    ]
