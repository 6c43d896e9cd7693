"""The report's small charts, as Plotly's JSON. Plotly reads markup, so no user's text goes here."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnp_uq.reports.content import MOST_POINTS, Chart, peaks

Notes = Sequence[Mapping[str, Any]]

KINDS = {
    "handoff": "hand-offs",
    "spot": "spot checks",
    "audit": "audit",
    "selected": "selected",
    "file": "frames",
}
ERROR = "largest force error (eV/Å)"


def series(
    name: str, x: Sequence[float], y: Sequence[float], mode: str = "markers"
) -> dict[str, Any]:
    kept = peaks(y, MOST_POINTS)
    name += "" if len(kept) == len(y) else f" (the largest {len(kept):,} by stretch, of {len(y):,})"
    return {"name": name, "mode": mode, "x": [x[i] for i in kept], "y": [y[i] for i in kept]}


def chart(
    title: str, axes: tuple[str, str], traces: Sequence[dict[str, Any]], empty: str, **more: Any
) -> Chart:
    traces = [trace for trace in traces if len(trace["x"])]
    return {"title": title, "axes": axes, "traces": traces, "empty": empty, **more}


def errors_against_uncertainty(notes: Notes, tolerance: float | None) -> Chart:
    traces = []
    for purpose, name in KINDS.items():
        own = [each for each in notes if each.get("purpose") == purpose]
        own = [each for each in own if {"epistemic", "error"} <= each.keys()]
        traces.append(series(name, [n["epistemic"] for n in own], [n["error"] for n in own]))
    return chart(
        "Predicted against true error",
        ("largest epistemic uncertainty (eV/Å)", ERROR),
        traces,
        "No prediction has been held against a reference result.",
        tolerance=tolerance,
        logarithmic=(True, True),
    )


def time_spent(seconds: Mapping[str, float], rest: str) -> Chart:
    parts = {
        name: seconds[name] for name in ("reference", "training", "walking") if name in seconds
    }
    parts[rest] = max(seconds.get("total", 0.0) - sum(parts.values()), 0.0)
    bars = {"type": "bar", "name": "seconds", "x": list(parts), "y": list(parts.values())}
    return chart("Where the time went", ("", "seconds"), [bars], "")
