"""A run's regions: each in its box, and where in the box the uncertainty arose."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.geometry import wrap_positions

from nnp_uq.reports.charts import Axis, Chart, Series
from nnp_uq.reports.labels import Placed, by_purpose
from nnp_uq.reports.shots import REST_OF_BOX, Shot


def in_its_box(placed: Placed, box: Atoms) -> Shot:
    """`box` is the saved frame that is nearest in time. The core has the label's numbers."""
    region, own = placed.label.query.region, placed.shot()
    assert region is not None
    columns = {name: box.arrays[name].copy() for name in ("epistemic", "aleatoric")}
    if "error" in own.atoms.arrays:  # It is known of the core alone.
        columns["error"] = np.zeros(len(box))
    for name in columns.keys() & own.atoms.arrays.keys():
        columns[name][region.box_atoms[region.core]] = own.atoms.arrays[name][region.core]
    remark = f"{own.remark}, in the box of step {box.info['step']:,}"
    shot = Shot.of(own.name, own.at, remark, box, **columns)
    parts = shot.atoms.arrays["class"] = np.full(len(box), REST_OF_BOX)
    parts[region.box_atoms] = "region"
    parts[region.box_atoms[region.core]] = "core"
    return replace(shot, focus=int(region.box_atoms[0]))


def places_charts(places: Iterable[tuple[Placed, Atoms]]) -> list[Chart]:
    """The regions' centres, from above and from the side."""
    centres, regions = {}, []
    for placed, box in places:
        assert placed.label.query.region is not None
        position = box.positions[placed.label.query.region.box_atoms[:1]]
        centres[placed.name] = wrap_positions(position, box.cell, box.pbc)[0].tolist()
        regions.append(placed)
    return [
        Chart(
            f"places-{name}",
            f"Where the uncertainty arose, in x and {name}",
            "Each region's central atom. A click shows the region in its box.",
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
        )
        for axis, name in enumerate("yz", start=1)
        if regions
    ]
