"""The report of an `md` run, up to its last checkpoint, or of a script's force calls."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.data.fields import results_of
from nnp_uq.data.records import Label
from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.errors import InputError
from nnp_uq.reports import charts, thinning
from nnp_uq.reports.charts import Axis, Chart, Point, Series
from nnp_uq.reports.content import Content, Opening
from nnp_uq.reports.labels import Placed, by_purpose, errors_chart
from nnp_uq.reports.of_analysis import with_analysis
from nnp_uq.reports.of_regions import in_its_box, places_charts
from nnp_uq.reports.result_of_steps import result_of
from nnp_uq.reports.shots import Shot, force_errors
from nnp_uq.reports.step_table import Step, boil_down
from nnp_uq.reports.thinning import peaks, room_for_frames, what_was_dropped
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import summary_of

_RANDOM = ("spot", "audit")


def steps_content(folder: RunFolder, settings: Mapping[str, Any]) -> Content:
    summary = summary_of(folder)
    run = _Run(folder, settings, summary.steps)
    tolerance = summary.verdict.tolerance if summary.verdict else None
    shots, opening = run.shots(tolerance)
    dropped = what_was_dropped("steps of the timeline", len(run.table.peaks), summary.steps + 1)
    dropped += what_was_dropped("saved frames", len(shots), len(run.labels) + len(run.unlabelled))
    if run.interval > 1:
        dropped.append(f"The frames are of one step in {run.interval}, and of labelled steps.")
    content = Content(
        folder.path.resolve().name,
        result_of(folder, settings, summary),
        shots,
        opening,
        [
            run.timeline(),
            errors_chart(run.labels, tolerance),
            *places_charts(run.boxes(run.places)),
            run.checks_chart(tolerance),
            run.learning_curve(tolerance),
            charts.time_spent(summary.seconds, "dynamics"),
        ],
        dropped,
    )
    return with_analysis(content, folder, summary.steps)


class _Run:
    def __init__(self, folder: RunFolder, settings: Mapping[str, Any], last: int) -> None:
        is_script = settings["command"] == "script"
        has_begun = (folder.trajectory if is_script else folder.checkpoint).exists()
        if not has_begun or (first := next(folder.saved_frames(last), None)) is None:
            raise InputError(f"{folder.path} has saved no step yet")
        self.folder, self.last, self.interval = folder, last, folder.interval(last)
        has_clock = "timestep" in settings
        self.axis = Axis("time", "ps") if has_clock else Axis("step", is_count=True)
        self.pace = settings["timestep"] / 1000 if has_clock else 1
        self.table = boil_down(folder.records(last), last, self.interval, thinning.MOST_POINTS)
        self.labels = [
            placed for _, placed in sorted(dict(self._of_steps(folder.read_labels())).items())
        ]
        self.by_step = {e.label.query.step: e for e in self.labels if not e.label.query.region}
        self.checks = [each for each in self.labels if each.label.query.purpose in _RANDOM]
        self.unlabelled = [step for step in self.table.saved if step.number not in self.by_step]
        start = parse_xyz_frame(first[1], str(folder.trajectory))
        self.room = room_for_frames(max([len(start), *(len(e.label.frame) for e in self.labels)]))
        self.constraints = [] if is_script else start.constraints
        self.places = self._places([each for each in self.labels if each.label.query.region])

    def _places(self, regions: Sequence[Placed]) -> dict[str, tuple[Placed, str]]:
        """By name, each with the text of the saved frame that is nearest in time."""
        saved = np.array([step.number for step in self.table.saved])
        nearest = [int(saved[np.abs(saved - (e.label.query.step or 0)).argmin()]) for e in regions]
        frames = self.folder.saved_frames(max(nearest, default=-1))
        texts = {step: text for step, text in frames if step in nearest}
        return {
            e.name: (e, texts[step])
            for e, step in zip(regions, nearest, strict=True)
            if step in texts
        }

    def boxes(self, names: Iterable[str]) -> Iterator[tuple[Placed, Atoms]]:
        parsed = lru_cache(1)(parse_xyz_frame)
        for placed, text in (self.places[name] for name in names if name in self.places):
            yield placed, parsed(text, str(self.folder.trajectory))

    def _of_steps(self, labels: Sequence[Label]) -> Iterator[tuple[tuple[int, int], Placed]]:
        """A step that a kill made the run repeat may have two labels. The later is the run's."""
        for label in labels:
            step, purpose = label.query.step, label.query.purpose
            if step is None or not label.is_in_use or purpose in ("rattled", "check"):
                continue
            if step in self.table.answered or (purpose == "audit" and step <= self.last):
                key = step, label.row if label.query.region else 0
                yield key, Placed(label, f"step {step:,} (label {label.row})", step * self.pace)

    def _point(self, step: Step, height: float) -> Point:
        placed, at = self.by_step.get(step.number), step.number * self.pace
        return Point(at, height, placed.name if placed else f"step {step.number:,}", at)

    def shots(self, tolerance: float | None) -> tuple[list[Shot], Opening]:
        """Labels get half of the room if they need it, and random checks half of that."""
        room = max(self.room // 2, self.room - len(self.unlabelled))
        others = [each for each in self.labels if each.label.query.purpose not in _RANDOM]
        checks = _worst_by_stretch(self.checks, room - min(len(others), room // 2))
        labels = checks + _worst_by_stretch(others, room - len(checks))
        uncertainties = [step.uncertainty if step.is_accepted else 0 for step in self.unlabelled]
        steps = [self.unlabelled[i] for i in peaks(uncertainties, max(self.room - len(labels), 1))]
        shots = {each.name: each.shot() for each in labels}
        for shot in shots.values():  # A label of format 1 does not know which atoms were fixed.
            shot.atoms.set_constraint(shot.atoms.constraints or self.constraints)
        shots |= {each.name: in_its_box(each, box) for each, box in self.boxes(list(shots))}
        shots |= {shot.name: shot for shot in self._saved(steps, labels)}
        return sorted(shots.values(), key=lambda s: s.at), self._opening(shots, tolerance)

    def _saved(self, steps: Sequence[Step], labels: Sequence[Placed]) -> Iterator[Shot]:
        """An audit's label of format 1 has no forecast, but its frame in the trajectory is one."""
        blank = {each.label.query.step: each for each in labels if not each.label.query.forecast}
        audited = {n: each for n, each in blank.items() if each.label.query.purpose == "audit"}
        wanted = {step.number for step in steps} | {n or 0 for n in audited}
        for number, text in self.folder.saved_frames(max(wanted, default=-1)):
            if number not in wanted:
                continue
            atoms = parse_xyz_frame(text, str(self.folder.trajectory))
            columns: dict[str, Any] = {k: atoms.arrays[k] for k in ("epistemic", "aleatoric")}
            columns["charge"] = results_of(atoms).get("charges")
            name, remark = f"step {number:,}", ""
            if placed := audited.get(number):
                name, remark = placed.name, placed.shot().remark
                used = atoms.get_forces(apply_constraint=False)
                columns["error"] = force_errors(used, placed.label.frame.forces)
            yield Shot.of(name, number * self.pace, remark, atoms, **columns)

    def _opening(self, shots: Mapping[str, Shot], tolerance: float | None) -> Opening:
        held = [each for each in self.checks if each.name in shots]
        missed = [each for each in held if tolerance is not None and each.error > tolerance]
        if missed:
            worst = max(missed, key=lambda each: each.error)
            return Opening(shots[worst.name], "The worst of the random checks", "error")
        steps = sorted(self.table.saved, key=lambda step: (step.is_accepted, step), reverse=True)
        for step in steps:
            if shot := shots.get(self._point(step, 0).name):
                is_sifted = self.table.answered and step.is_accepted
                which = " that the model was trusted with" if is_sifted else ""
                return Opening(shot, f"The most uncertain frame here{which}")
        return Opening(next(iter(shots.values())), "The first frame here")

    def timeline(self) -> Chart:
        steps = self.table.peaks
        line = [self._point(step, step.uncertainty) for step in steps]
        limit = [self._point(step, step.threshold) for step in _ends_of_levels(steps)]
        marks = [
            Series(kind.many, [each.point(each.at, each.uncertainty) for each in own], kind.colour)
            for kind, own in by_purpose([each for each in self.labels if each.label.miss]).items()
        ]
        meaning = "The epistemic uncertainty of each step's most uncertain free atom."
        if limit and self.places:
            meaning += " A step is taken once nearly all atoms are under the threshold."
        elif limit:
            meaning += " The model is trusted with a step that is under the threshold."
        series = [
            Series("worst atom", line, "#6baed6", "line"),
            Series("threshold", limit, charts.DARK, "dashes"),
            *marks,
        ]
        title = "Uncertainty along the run"
        return Chart("timeline", title, meaning, self.axis, charts.UNCERTAINTY, series)

    def checks_chart(self, tolerance: float | None) -> Chart:
        return Chart(
            "checks",
            "Random checks",
            "Steps that the model was trusted with, drawn at random and held against the "
            "reference. The accuracy is measured on these.",
            self.axis,
            Axis(charts.ERROR.name, charts.ERROR.unit),
            [
                Series(kind.many, [each.point(each.at, each.error) for each in own], kind.colour)
                for kind, own in by_purpose(self.checks).items()
            ],
            charts.tolerance_line(tolerance),
            "None has been made, so the accuracy has not been measured.",
        )

    def learning_curve(self, tolerance: float | None) -> Chart:
        scored = [e for e in self.labels if e.label.miss and e.label.query.purpose != "audit"]
        return Chart(
            "learning",
            "Learning curve",
            "The model's error at each new label. A hand-off is among the hardest "
            + (
                "regions."
                if self.places
                else "steps, and the run takes the reference's forces there."
            ),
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


def _worst_by_stretch(labels: Sequence[Placed], count: int) -> list[Placed]:
    return [labels[index] for index in peaks([each.error for each in labels], count)]
