"""The report of a `learn` run. Its player shows the labelled structures."""

import math
from collections.abc import Mapping
from typing import Any

from nnp_uq.data.store import LabelStore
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
from nnp_uq.reports.of_md import state_of
from nnp_uq.runs.folder import RunFolder


def rounds_content(folder: RunFolder, settings: Mapping[str, Any]) -> Content:
    labels = LabelStore(folder.labels).frames() if folder.labels.exists() else []
    if not labels:
        raise InputError(f"{folder.path} has no label yet")
    summary, tolerance = folder.read_summary(), settings["tolerance"]
    doubts = [label.notes.get("epistemic", math.nan) for label in labels]
    points, shown = (
        peaks(doubts, MOST_POINTS),
        peaks(doubts, room_for_frames(max(map(len, labels)))),
    )
    shots = [
        Shot.of_label(i + 1, f"label {i + 1}, round {labels[i].notes.get('round', 0)}", labels[i])
        for i in shown
    ]
    over = [i for i in points if labels[i].notes.get("error", 0) > tolerance]
    marks = {"error over the tolerance": ([i + 1 for i in over], [doubts[i] for i in over])}
    rounds, is_met = summary.get("rounds", []), summary.get("converged", False)
    evidence = (
        "It is judged on the walkers' most uncertain frames, before they are learned. "
        "For a bound on a run's errors, use nnp-uq md and nnp-uq audit."
    )
    failed = sum(each["failed"] for each in rounds)
    progress = f"{len(rounds)} rounds, {len(labels):,} labels, {failed} failed. {state_of(summary)}"
    return Content(
        folder.path.resolve().name,
        "good" if is_met else "open",
        f"The model {'meets' if is_met else 'does not yet meet'} the tolerance of "
        f"{tolerance:g} eV/Å.",
        [evidence, progress],
        Timeline("label", [i + 1 for i in points], [doubts[i] for i in points], (), marks),
        shots,
        [
            charts.errors_against_uncertainty([label.notes for label in labels], tolerance),
            *_by_round(rounds, tolerance),
            charts.time_spent(summary.get("seconds", {}), "other"),
        ],
        thinning("labels of the timeline", len(points), len(labels))
        + thinning("frames", len(shots), len(labels)),
    )


def _by_round(rounds: list[dict[str, Any]], tolerance: float) -> list[Chart]:
    def curve(name: str, key: str) -> dict[str, Any]:
        own = [each for each in rounds if each[key] is not None]
        before = [each["reference_calls"] - each["labels"] for each in own]
        return charts.series(name, before, [each[key] for each in own], "lines+markers")

    empty = "No round has tested the model yet."
    return [
        charts.chart(
            "Learning curve",
            ("labels so far", "error on the next round's labels (eV/Å)"),
            [curve("largest", "worst_error"), curve("force RMSE", "force_rmse")],
            empty,
            tolerance=tolerance,
            logarithmic=(False, True),
        ),
        charts.chart(
            "Coverage of the 90% bound",
            ("labels so far", "share of the next round's atoms"),
            [curve("covered", "coverage")],
            empty,
        ),
    ]
