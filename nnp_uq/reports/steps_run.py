"""A run of steps as the page knows it: its table, its labels, and the frames that fit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ase import Atoms

from nnp_uq.data.fields import results_of
from nnp_uq.data.records import Label
from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.reports import thinning
from nnp_uq.reports.charts import Axis, Point
from nnp_uq.reports.content import Opening
from nnp_uq.reports.labels import Placed
from nnp_uq.reports.of_regions import Boxes, in_its_box
from nnp_uq.reports.shots import Shot, force_errors
from nnp_uq.reports.step_table import Step, boil_down
from nnp_uq.reports.thinning import peaks, room_for_frames
from nnp_uq.runs.folder import RunFolder

_RANDOM = ("spot", "audit")


class StepsRun:
    """`last` is the last step to show, and -1 before the first. A run that has ended early also
    shows the labels of the step that it could not take, and maybe that step's structure."""

    def __init__(
        self,
        folder: RunFolder,
        settings: Mapping[str, Any],
        last: int,
        has_ended: bool,
        stopped: Atoms | None,
    ) -> None:
        self.folder, self.last, self.interval = folder, last, folder.interval(last)
        self._end = last + has_ended
        has_clock = "timestep" in settings
        self.axis = Axis("time", "ps") if has_clock else Axis("step", is_count=True)
        self.pace = settings["timestep"] / 1000 if has_clock else 1
        self.table = boil_down(folder.records(last), last, self.interval, thinning.MOST_POINTS)
        self.labels = [
            placed for _, placed in sorted(dict(self._of_steps(folder.read_labels())).items())
        ]
        self.has_regions = any(each.label.query.region for each in self.labels)
        self.by_step = {e.label.query.step: e for e in self.labels if _is_its_step(e.label)}
        self.checks = [each for each in self.labels if each.label.query.purpose in _RANDOM]
        self.unlabelled = [step for step in self.table.saved if step.number not in self.by_step]
        first = next(folder.saved_frames(last), None)
        start = parse_xyz_frame(first[1], str(folder.trajectory)) if first else stopped or Atoms()
        self._largest_label = max((len(each.label.frame) for each in self.labels), default=1)
        self._room = room_for_frames(max(len(start), self._largest_label))
        self._constraints = [] if settings["command"] == "script" else start.constraints
        saved = [step.number for step in self.table.saved]
        self.boxes = Boxes(folder, saved, {self._end: stopped} if stopped else {})

    def _of_steps(self, labels: Sequence[Label]) -> Iterator[tuple[tuple[int, int], Placed]]:
        """A step that a kill made the run repeat may have two labels. The later is the run's."""
        for label in labels:
            step, purpose = label.query.step, label.query.purpose
            if step is None or not label.is_in_use or purpose in ("rattled", "check"):
                continue
            is_audited = purpose == "audit" and step <= self.last
            if step in self.table.answered or is_audited or self.last < step <= self._end:
                key = step, 0 if _is_its_step(label) else label.row
                yield key, Placed(label, f"step {step:,} (label {label.row})", step * self.pace)

    def point(self, step: Step, height: float) -> Point:
        placed, at = self.by_step.get(step.number), step.number * self.pace
        return Point(at, height, placed.name if placed else f"step {step.number:,}", at)

    def shots(self, needed: Sequence[Placed]) -> dict[str, Shot]:
        """Labels get half of the room if they need it, and random checks half of that. A region
        that has no room in its box is small enough to be shown alone."""
        room = max(self._room // 2, self._room - len(self.unlabelled))
        labels = self._worst_labels(room)
        uncertainties = [step.uncertainty if step.is_accepted else 0 for step in self.unlabelled]
        steps = [self.unlabelled[i] for i in peaks(uncertainties, max(self._room - len(labels), 1))]
        alone = self._worst_labels(room_for_frames(self._largest_label)) if self.has_regions else []
        shots = {each.name: each.shot() for each in (*labels, *alone, *needed)}
        for shot in shots.values():  # A label of format 1 does not know which atoms were fixed.
            if shot.parts is None:
                shot.atoms.set_constraint(shot.atoms.constraints or self._constraints)
        shots |= {found[0].name: in_its_box(*found) for found in self.boxes.around(labels)}
        return shots | {shot.name: shot for shot in self._saved(steps, labels)}

    def _worst_labels(self, room: int) -> list[Placed]:
        others = [each for each in self.labels if each.label.query.purpose not in _RANDOM]
        checks = _worst_by_stretch(self.checks, room - min(len(others), room // 2))
        return checks + _worst_by_stretch(others, room - len(checks))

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

    def worst_frame(self, shots: Mapping[str, Shot], tolerance: float | None) -> Opening | None:
        held = [each for each in self.checks if each.name in shots]
        missed = [each for each in held if tolerance is not None and each.error > tolerance]
        if missed:
            worst = max(missed, key=lambda each: each.error)
            return Opening(shots[worst.name], "The worst of the random checks", "error")
        steps = sorted(self.table.saved, key=lambda step: (step.is_accepted, step), reverse=True)
        for step in steps:
            if shot := shots.get(self.point(step, 0).name):
                is_sifted = self.table.answered and step.is_accepted
                which = " that the model was trusted with" if is_sifted else ""
                return Opening(shot, f"The most uncertain frame here{which}")
        return Opening(next(iter(shots.values())), "The first frame here") if shots else None


def _is_its_step(label: Label) -> bool:
    """A step can also have any number of regions, and of structures that lay ahead of it."""
    return label.query.region is None and label.query.purpose != "ahead"


def _worst_by_stretch(labels: Sequence[Placed], count: int) -> list[Placed]:
    return [labels[index] for index in peaks([each.error for each in labels], count)]
