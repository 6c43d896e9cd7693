"""The report of a task: its result, a plot of it, and the structures."""

from collections.abc import Callable, Mapping
from typing import Any

from nnp_uq.reports import charts
from nnp_uq.reports.content import Content, Result
from nnp_uq.reports.labels import calls_table
from nnp_uq.reports.of_neb import neb_view
from nnp_uq.reports.of_profile import profile_view
from nnp_uq.reports.of_properties import properties_content
from nnp_uq.reports.of_relax import relax_view
from nnp_uq.reports.of_vibrations import vibrations_view
from nnp_uq.reports.task_view import TaskRun, TaskView, labels_view
from nnp_uq.reports.unfinished import unfinished
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import current_summary
from nnp_uq.task_table import task_class

_TERMS = (
    "The reference is the method, such as DFT, whose result this is. A label is one call to it."
)
_VIEWS: dict[str, Callable[[TaskRun], TaskView]] = {
    "relax": relax_view,
    "neb": neb_view,
    "vibrations": vibrations_view,
    "profile": profile_view,
}


def task_content(folder: RunFolder, settings: Mapping[str, Any]) -> Content:
    summary, command = current_summary(folder), settings["command"]
    rows = summary.get("label_rows", ())  # Another run's labels may be of other structures.
    labels = [e for e in folder.read_labels() if e.query.purpose != "borrowed" or e.row in rows]
    run = TaskRun(folder, settings, summary, [label for label in labels if label.is_in_use])
    if command == "properties" and run.is_finished:
        return properties_content(folder, summary)
    view, warnings = _VIEWS.get(command, labels_view)(run), summary.get("warnings", [])
    headline, *details = (
        task_class(command).in_words(summary)
        if run.is_finished
        else ["", "There is no result yet."]
    )
    result = Result(
        "bad" if warnings else "good",
        headline,
        view.figures,
        [*(f"{warning}." for warning in warnings), *details, *view.details],
        calls_table(summary["calls"], teacher_calls=summary.get("teacher_calls", 0)),
        terms=_TERMS,
        table=view.table,
    )
    if not run.is_finished:  # Before its first save, a run has no summary.
        state = summary.get("status", "running"), summary.get("reason", "")
        result = unfinished(result, folder, *state)
    plots = [*view.charts, charts.time_spent(summary.get("seconds", {}), "other")]
    title = folder.path.resolve().name
    return Content(title, result, view.shots, view.opening, plots, [*view.dropped])
