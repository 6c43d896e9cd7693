"""A run's labels as the page shows them: counted by purpose, as points, and as frames."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnp_uq.data.records import Label
from nnp_uq.reports import charts
from nnp_uq.reports.charts import Chart, Point, Series
from nnp_uq.reports.content import Calls
from nnp_uq.reports.shots import BUFFER, CORE, Parts, Shot, force_errors


class Kind(NamedTuple):
    one: str
    many: str
    meaning: str
    colour: str = charts.DARK


_KINDS = {
    "given": Kind("given structure", "given structures", "that you asked to have labelled"),
    "start": Kind("starting structure", "starting structures", "that the run began with"),
    "rattled": Kind("rattled copy", "rattled copies", "shaken, to teach more than a run shows"),
    "explored": Kind("explored structure", "explored structures", "that the teacher chose"),
    "handoff": Kind("hand-off", "hand-offs", "steps too uncertain to trust", charts.ORANGE),
    "ahead": Kind("look ahead", "looks ahead", "where an uncertain step was heading", charts.BLUE),
    "spot": Kind("spot check", "spot checks", "trusted steps, drawn at random", charts.GREEN),
    "half": Kind("half of a check", "halves of checks", "that show what a region's cut leaves out"),
    "confirm": Kind("confirmation", "confirmations", "that the script asked for", charts.BLUE),
    "selected": Kind(
        "selected frame", "selected frames", "the walkers' most uncertain", charts.BLUE
    ),
    "varied": Kind("varied cell", "varied cells", "small, and of every density", charts.GREEN),
    "property": Kind("property's cell", "properties' cells", "that the table is computed from"),
    "search": Kind("step of the search", "steps of the search", "each the best guess so far"),
    "mode": Kind("step along a mode", "steps along modes", "that correct the Hessian"),
    "window": Kind("window's frame", "windows' frames", "that correct the free energy"),
    "check": Kind("repeat", "repeats", "of a known label, to test the level of theory"),
    "suspect": Kind("suspect result", "suspect results", "absurd, so kept aside and never used"),
    "audit": Kind(
        "audit check", "audit checks", "saved frames, drawn at random later", charts.PINK
    ),
}
_OF_REGIONS = {
    "handoff": {
        "one": "region handed off",
        "many": "regions handed off",
        "meaning": "cut around uncertain atoms, and a step can have several",
    },
    "ahead": {"meaning": "regions of where an uncertain step was heading"},
    "spot": {"meaning": "regions around atoms that were drawn at random"},
    "audit": {"meaning": "of saved frames, drawn at random later"},
}


def kind_of(purpose: str, is_region: bool) -> Kind:
    kind = _KINDS.get(purpose, Kind(purpose, purpose, ""))
    return kind._replace(**_OF_REGIONS.get(purpose, {})) if is_region else kind


def calls_table(
    calls: Mapping[str, int],
    audit_calls: int = 0,
    teacher_calls: int = 0,
    has_regions: bool = False,
) -> list[Calls]:
    """The total comes first, and is the sum of the rest. The teacher's stand apart."""
    counts = {purpose: count for purpose, count in {**calls, "audit": audit_calls}.items() if count}
    if not (total := sum(counts.values())):
        return []
    name = "reference call" if total == 1 else "reference calls"
    rows = [Calls(total, name, "each result is a label", is_total=True)]
    for purpose, count in sorted(counts.items(), key=lambda item: -item[1]):
        kind = kind_of(purpose, has_regions)
        rows.append(Calls(count, kind.one if count == 1 else kind.many, kind.meaning))
    if teacher_calls:
        rows.append(Calls(teacher_calls, "teacher calls", "cheap, and kept apart", is_total=True))
    return rows


class Placed(NamedTuple):
    """A label, with its name in the page and its place on the timeline."""

    label: Label
    name: str
    at: float

    @property
    def uncertainty(self) -> float:
        return self.label.miss.epistemic if self.label.miss else float("nan")

    @property
    def error(self) -> float:
        return self.label.miss.error if self.label.miss else float("nan")

    @property
    def kind(self) -> Kind:
        return kind_of(self.label.query.purpose, self.label.query.region is not None)

    def point(self, x: float, y: float) -> Point:
        return Point(x, y, self.name, self.at)

    def shot(self) -> Shot:
        """With the uncertainties from before the label was learned, if there was a model.

        Of a region only the core has them: the rest has surroundings that the box has not.
        """
        query, remark = self.label.query, self.kind.one
        if self.label.miss:
            remark += f", largest force error {self.error:.3g} eV/Å"
        columns = {}
        if forecast := query.forecast:
            errors = force_errors(forecast.forces, self.label.frame.forces)
            columns = {
                "epistemic": forecast.epistemic,
                "aleatoric": forecast.aleatoric,
                "error": errors,
            }
        if (region := query.region) is None:
            return Shot.of(self.name, self.at, remark, query.atoms, **columns)
        columns = {k: np.where(region.core, v, np.nan) for k, v in columns.items() if v is not None}
        shot = Shot.of(self.name, self.at, remark, query.atoms, **columns)
        return replace(shot, parts=Parts(np.where(region.core, CORE, BUFFER), 0))


def by_purpose(labels: Sequence[Placed]) -> dict[Kind, list[Placed]]:
    groups: dict[Kind, list[Placed]] = {}
    for each in labels:
        groups.setdefault(each.kind, []).append(each)
    return groups


def errors_chart(labels: Sequence[Placed], tolerance: float | None) -> Chart:
    series = [
        Series(kind.many, [each.point(each.uncertainty, each.error) for each in own], kind.colour)
        for kind, own in by_purpose([each for each in labels if each.label.miss]).items()
    ]
    return charts.errors_against_uncertainty(series, tolerance)
