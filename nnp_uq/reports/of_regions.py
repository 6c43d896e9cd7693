"""A run's regions: each in its box, and where in the box the uncertainty arose."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.geometry import wrap_positions

from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.reports.charts import Axis, Chart, Series
from nnp_uq.reports.labels import Placed, by_purpose
from nnp_uq.reports.shots import NUMBERS, OUTSIDE, Parts, Shot
from nnp_uq.runs.folder import RunFolder


class Boxes:
    """For each region, the frame that is nearest in time: a saved one, or that of a stop."""

    def __init__(self, folder: RunFolder, saved: Sequence[int], stop: dict[int, Atoms]) -> None:
        self._folder, self._stop, self._steps = folder, stop, np.array([*saved, *stop])

    def around(self, labels: Sequence[Placed]) -> Iterator[tuple[Placed, Atoms, int]]:
        """With each box's step. Only one box at a time is in memory."""
        wanted: dict[int, list[Placed]] = {}
        for each in labels:
            if each.label.query.region and len(self._steps):
                gaps = np.abs(self._steps - (each.label.query.step or 0))
                wanted.setdefault(int(self._steps[gaps.argmin()]), []).append(each)
        for step, text in self._folder.saved_frames(max(wanted.keys() - self._stop, default=-1)):
            if step in wanted:
                box = parse_xyz_frame(text, str(self._folder.trajectory))
                yield from ((each, box, step) for each in wanted[step])
        for step, box in self._stop.items():
            yield from ((each, box, step) for each in wanted.get(step, ()))


def in_its_box(placed: Placed, box: Atoms, step: int) -> Shot:
    """Only the core has numbers. The box's own are of another step, and of another model."""
    region, own = placed.label.query.region, placed.shot()
    assert region is not None and own.parts is not None
    core = region.box_atoms[region.core]
    columns = {name: np.full(len(box), np.nan) for name in NUMBERS if name in own.atoms.arrays}
    for name, column in columns.items():
        column[core] = own.atoms.arrays[name][region.core]
    parts = np.full(len(box), OUTSIDE)
    np.minimum.at(parts, region.box_atoms, own.parts.of_atoms)  # Two caps can replace one atom.
    shot = Shot.of(own.name, own.at, f"{own.remark}, in the box of step {step:,}", box, **columns)
    return replace(shot, parts=Parts(parts, int(region.box_atoms[0])))


def places_charts(boxes: Boxes, labels: Sequence[Placed]) -> list[Chart]:
    """The regions' centres, from above and from the side."""
    centres, regions = {}, []
    for placed, box, _ in boxes.around(labels):
        assert placed.label.query.region is not None
        position = box.positions[placed.label.query.region.box_atoms[:1]]
        centres[placed.name] = wrap_positions(position, box.cell, box.pbc)[0].tolist()
        regions.append(placed)
    return [
        Chart(
            f"places-{name}",
            f"Where the uncertainty arose (x,\u00a0{name})",
            "Each point is the central atom of a region. Click it to see the region.",
            Axis("x", "Å"),
            Axis(name, "Å"),
            [
                Series(
                    kind.many,
                    [e.point(centres[e.name][0], centres[e.name][axis]) for e in own],
                    kind.colour,
                )
                for kind, own in by_purpose(regions).items()
            ],
            has_twins=True,
        )
        for axis, name in enumerate("yz", start=1)
        if regions
    ]
