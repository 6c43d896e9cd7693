"""The report of `md` or `lammps`, up to the last checkpoint, or of a script's force calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Point, Series
from nnp_uq.reports.content import Content, Opening
from nnp_uq.reports.labels import by_purpose, errors_chart
from nnp_uq.reports.of_analysis import with_analysis
from nnp_uq.reports.of_regions import places_charts
from nnp_uq.reports.of_stop import (
    Ending,
    handoffs_table,
    last_handoffs,
    stopped_shot,
    stopped_structure,
)
from nnp_uq.reports.result_of_steps import result_of
from nnp_uq.reports.shots import Shot
from nnp_uq.reports.step_table import Step
from nnp_uq.reports.steps_run import StepsRun
from nnp_uq.reports.thinning import what_was_dropped
from nnp_uq.runs.conclusion import steps_taken
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.resuming import ENDED
from nnp_uq.runs.summary import summary_of


def steps_content(
    folder: RunFolder, settings: Mapping[str, Any], evaluator: Callable[[], Evaluator]
) -> Content:
    summary = summary_of(folder)
    taken, has_ended = steps_taken(summary, folder), summary.status in ENDED
    if has_ended:  # Its logs are whole, though LAMMPS's last checkpoint may lie far back.
        taken = Ending.parse(summary.reason).step or taken
    stopped = stopped_structure(folder) if has_ended else None
    run = StepsRun(folder, settings, taken - 1, has_ended, stopped)
    tolerance = summary.verdict.tolerance if summary.verdict else None
    handoffs = last_handoffs(run.labels) if has_ended else []
    shots, stop = run.shots(handoffs), None
    dropped = what_was_dropped("steps of the timeline", len(run.table.peaks), taken)
    dropped += what_was_dropped("saved frames", len(shots), len(run.labels) + len(run.unlabelled))
    if run.interval > 1 and taken:
        dropped.append(f"The frames are of one step in {run.interval}, and of labelled steps.")
    if stopped is not None:
        stop = stopped_shot(stopped, taken, taken * run.pace, evaluator)
    frames = sorted([*shots.values(), *([stop] if stop else [])], key=lambda shot: shot.at)
    if stop:
        opening: Opening | None = Opening(stop, "The structure that stopped the run")
    elif has_ended and frames:
        opening = Opening(frames[-1], "The last frame before the run ended")
    else:
        opening = run.worst_frame(shots, tolerance)
    result = result_of(folder, settings, summary, run.has_regions)
    plots = [
        _timeline(run, stop),
        errors_chart(run.labels, tolerance),
        *places_charts(run.boxes, run.labels),
        _checks_chart(run, tolerance),
        _learning_curve(run, tolerance),
        charts.time_spent(summary.seconds, "dynamics"),
    ]
    result = replace(result, handoffs=handoffs_table(handoffs))
    content = Content(folder.path.resolve().name, result, frames, opening, plots, dropped)
    return with_analysis(content, folder, summary.steps)


def _timeline(run: StepsRun, stop: Shot | None) -> Chart:
    steps = run.table.peaks
    line = [run.point(step, step.uncertainty) for step in steps]
    limit = [run.point(step, step.threshold) for step in _ends_of_levels(steps)]
    marks = [
        Series(kind.many, [each.point(each.at, each.uncertainty) for each in own], kind.colour)
        for kind, own in by_purpose([each for each in run.labels if each.label.miss]).items()
    ]
    if stop and (worst := stop.worst("epistemic")):
        point = Point(stop.at, worst[1], stop.name, stop.at)
        marks.append(Series("the stop", [point], charts.PURPLE))
    meaning = "The epistemic uncertainty of each step's most uncertain free atom."
    if limit and run.has_regions:
        meaning += " A step is taken once nearly all atoms are under the threshold."
    elif limit:
        meaning += " The model is trusted with a step that is under the threshold."
    series = [
        Series("worst atom", line, "#6baed6", "line"),
        Series("threshold", limit, charts.DARK, "dashes"),
        *marks,
    ]
    axes, empty = (run.axis, charts.UNCERTAINTY), "The run has taken no step."
    return Chart("timeline", "Uncertainty along the run", meaning, *axes, series, empty=empty)


def _checks_chart(run: StepsRun, tolerance: float | None) -> Chart:
    what = "Regions around atoms" if run.has_regions else "Steps that the model was trusted with"
    return Chart(
        "checks",
        "Random checks",
        f"{what}, drawn at random and compared with the reference. The accuracy is measured on "
        "these.",
        run.axis,
        Axis(charts.ERROR.name, charts.ERROR.unit),
        [
            Series(kind.many, [each.point(each.at, each.error) for each in own], kind.colour)
            for kind, own in by_purpose(run.checks).items()
        ],
        charts.tolerance_line(tolerance),
        "None has been made, so the accuracy has not been measured.",
    )


def _learning_curve(run: StepsRun, tolerance: float | None) -> Chart:
    scored = [e for e in run.labels if e.label.miss and e.label.query.purpose != "audit"]
    handoff = (
        "A region that is handed off lies around the most uncertain atoms of the box."
        if run.has_regions
        else "A hand-off is among the hardest steps, and the run uses the reference's forces there."
    )
    return Chart(
        "learning",
        "Learning curve",
        f"The model's error at each new label. {handoff}",
        Axis("label", is_count=True),
        charts.ERROR,
        [
            Series(kind.many, [e.point(e.label.row, e.error) for e in own], kind.colour)
            for kind, own in by_purpose(scored).items()
        ],
        charts.tolerance_line(tolerance),
        "The run has asked the reference nothing that the model had predicted.",
    )


def _ends_of_levels(steps: Sequence[Step]) -> Iterator[Step]:
    """The first and the last step of each stretch with one threshold."""
    for _, level in groupby((s for s in steps if s.threshold > 0), lambda step: step.threshold):
        first, *rest = level
        yield from (first, *rest[-1:])
