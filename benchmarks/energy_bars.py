"""The energy's error bar, on familiar structures and on others.

python -m benchmarks.energy_bars [SEED]
"""

import sys

import ase.io
import numpy as np
from ase import Atom
from ase.build import bulk, fcc100, fcc111, molecule
from ase.calculators.emt import EMT
from tblite.ase import TBLite

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE
from nnp_uq.calculators import NNPCalculator
from nnp_uq.model.file import load_model

LATTICE = 3.59


def learned(name, atoms, seed, **settings):
    """A model from nothing, and frames of a later run on it."""
    ase.io.write(start := CACHE / f"bars-{name}.xyz", atoms)
    folder, later = CACHE / f"bars-{name}-{seed}", CACHE / f"bars-{name}-{seed}-later"
    nnp_uq.run_md(folder, structure=start, seed=seed, **settings)
    model, settings = folder / "model.nnp", settings | {"reference": None}
    nnp_uq.run_md(later, structure=start, model=model, seed=seed + 100, **settings)
    return load_model(model), ase.io.read(later / "trajectory.xyz", "50::2")


def strained(frames, factor):
    copies = [frame.copy() for frame in frames]
    for copy in copies:
        copy.set_cell(factor * copy.cell, scale_atoms=True)
    return copies


def pulled(frames, first, second, distances, moved=None):
    copies = [frame.copy() for _ in distances for frame in frames]
    for copy, distance in zip(copies, np.repeat(distances, len(frames)), strict=True):
        copy.set_distance(first, second, distance, fix=0, indices=moved)
    return copies


def copper(seed):
    crystal = bulk("Cu", a=LATTICE, cubic=True) * 2
    settings = {"reference": "emt", "steps": 2000, "temperature": 600, "timestep": 4}
    model, familiar = learned("copper", crystal, seed, **settings)
    cases = {
        "familiar": familiar,
        "its own labels": [frame.atoms for frame in model.replay],
        "2% larger": strained([crystal], 1.02),
        "2% larger, and hot": strained(familiar, 1.02),
        "hcp": [bulk("Cu", "hcp", a=LATTICE / 2**0.5) * (3, 3, 2)],
        "a vacancy": [crystal[1:], (crystal * 2)[1:], *(frame[1:] for frame in familiar[::10])],
        "surfaces": [face("Cu", (2, 2, 5), a=LATTICE, vacuum=6) for face in (fcc111, fcc100)],
        "an interstitial": [crystal + Atom("Cu", (LATTICE / 2, 0, 0))],
    }
    return model, EMT(), cases


def ethanol(seed):
    settings = {"reference": "xtb", "steps": 3000, "temperature": 500, "timestep": 0.5}
    model, familiar = learned("ethanol", molecule("CH3CH2OH"), seed, **settings)
    few = familiar[::25]
    cases = {
        "familiar": familiar,
        "its own labels": [frame.atoms for frame in model.replay],
        "O-H from 0.8 to 2 Å": pulled(few, 2, 3, np.arange(0.8, 2.01, 0.05)),
        "OH from 1.5 to 8 Å away": pulled(few, 1, 2, [1.5, 1.6, 1.7, 1.8, 2, 3, 5, 8], [2, 3]),
    }
    return model, TBLite(verbosity=0), cases


def main(seed):
    rows = []
    for system in (copper, ethanol):
        model, reference, cases = system(seed)
        calculator = NNPCalculator(model)
        for name, frames in cases.items():
            off = [
                abs(calculator.get_potential_energy(f) - reference.get_potential_energy(f)) / bar
                for f in frames
                if np.isfinite(bar := calculator.get_property("energy_uncertainty", f))
            ]
            worst = f"{max(off):.1f}" if off else ""
            rows.append([f"{system.__name__}: {name}", f"{len(off)} of {len(frames)}", worst])
    common.print_table(["", "frames with a finite bar", "worst miss, in bars"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
