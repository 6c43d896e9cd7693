"""The energy's error bar off the learned ground, and without its terms for drift and reach."""

import math
from dataclasses import replace

import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE
from nnp_uq.calculators import NNPCalculator
from nnp_uq.model.file import load_model


def main():
    ase.io.write(start := CACHE / "copper-32.xyz", bulk("Cu", a=3.59, cubic=True) * 2)
    settings = {"reference": "emt", "steps": 2000, "temperature": 600, "timestep": 4}
    nnp_uq.run_md(folder := CACHE / "copper-one-volume", structure=start, **settings)
    model = load_model(folder / "model.nnp")
    familiar = ase.io.read(folder / "trajectory.xyz", "100::5")
    plain = replace(model, calibration=replace(model.calibration, drift_scale=0.0, usual=math.inf))
    cases = {
        "familiar": familiar,
        "2% larger": [bulk("Cu", a=1.02 * 3.59, cubic=True) * 2],
        "2% larger, and hot": [frame.copy() for frame in familiar],
        "hcp": [bulk("Cu", "hcp", a=3.59 / 2**0.5) * (3, 3, 2)],
        "a vacancy": [(bulk("Cu", a=3.59, cubic=True) * 2)[1:]],
    }
    for frame in cases["2% larger, and hot"]:
        frame.set_cell(1.02 * frame.cell, scale_atoms=True)
    rows, calculators = [], [NNPCalculator(each) for each in (plain, model)]
    for name, frames in cases.items():
        errors = [
            calculators[1].get_potential_energy(f) - EMT().get_potential_energy(f) for f in frames
        ]
        widths = np.array(
            [[c.get_property("energy_uncertainty", f) for f in frames] for c in calculators]
        )
        off = np.sqrt(np.mean(np.square(errors / widths), 1))
        rows.append(
            [name, *(f"{each:.1f}" for each in off), f"{np.mean(widths[1] / widths[0]):.2f}"]
        )
    common.print_table(["copper", "bars off, without the terms", "with", "growth of the bar"], rows)


if __name__ == "__main__":
    main()
