"""Acetylacetone from one structure against xtb, by walkers at 300 K with and without the bias.

Both are tested on xtb's own dynamics at 900 K. The biased model then runs for 100 ps at 600 K.
"""

import ase.io
import numpy as np
from ase.data import covalent_radii

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import CACHE
from nnp_uq.reference.asking import compute_label

LABELS = 292


def campaign(start, bias):
    folder = CACHE / f"rounds-{'biased' if bias else 'plain'}"
    # A tolerance that is never met, so that both spend the same labels.
    settings = {"reference": "xtb", "max_calls": LABELS, "tolerance": 1e-6, "bias": bias}
    return folder / "model.nnp", nnp_uq.learn(folder, structures=start, **settings)


def hot_frames(start):
    if not (path := CACHE / "acetylacetone-900K.xyz").exists():
        settings = {"reference": "xtb", "steps": 6000, "timestep": 0.5, "temperature": 900}
        frames = systems.reference_dynamics(start, settings, interval=20)
        labels = [compute_label(atoms.calc, atoms).to_atoms() for atoms in frames]
        ase.io.write(path, labels[50:])
    return path


def longest_bond(start, model):
    """Over covalent lengths. The enol's proton may sit on either oxygen."""
    settings = {"steps": 200_000, "temperature": 600, "timestep": 0.5, "interval": 50}
    summary = nnp_uq.run_md(run := CACHE / "rounds-100ps", structure=start, model=model, **settings)
    first = ase.io.read(start)
    lengths = covalent_radii[first.numbers] + covalent_radii[first.numbers, None]
    bonds = np.triu(first.get_all_distances() < 1.25 * lengths, 1)
    oxygens, hydrogens = first.numbers == 8, first.numbers == 1
    hydroxyl = (np.outer(oxygens, hydrogens) | np.outer(hydrogens, oxygens)) & bonds
    proton = (hydroxyl.any(0) | hydroxyl.any(1)) & hydrogens
    longest = 0.0
    for atoms in ase.io.iread(run / "trajectory.xyz"):
        ratios = atoms.get_all_distances() / lengths
        longest = max(longest, ratios[bonds & ~hydroxyl].max(), ratios[proton][:, oxygens].min())
    return summary.steps, longest


def main(data):
    ase.io.write(start := CACHE / "rounds-start.xyz", systems.structure("acetylacetone", data))
    rows, test = [], hot_frames(start)
    for bias in (False, True):
        model, summary = campaign(start, bias)
        error = nnp_uq.evaluate(model, test).summary()["overall"]["force_rmse"]
        rows.append([bias, summary.reference_calls, f"{1e3 * error:.0f}"])
    common.print_table(["bias", "labels", "900 K force RMSE, meV/Å"], rows)
    steps, longest = longest_bond(start, model)
    headings = ["steps at 600 K", "longest bond, over its covalent length"]
    common.print_table(headings, [[steps, f"{longest:.2f}"]])


if __name__ == "__main__":
    main(common.data_folder(__doc__))
