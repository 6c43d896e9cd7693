"""Broken bonds and collisions, seen by a model of intact ethanol."""

import ase.io
import numpy as np
from ase.build import molecule
from ase.neighborlist import natural_cutoffs, neighbor_list

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE, trained
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame
from nnp_uq.data.labels import read_frames
from nnp_uq.model.file import load_model

WRONG = 0.3  # eV


def pressed(atoms, first, second):
    """A bond shortened from 75% of its length to 0.3 Å."""
    for distance in np.linspace(0.75 * atoms.get_distance(first, second), 0.3, 40):
        moved = atoms.copy()
        moved.set_distance(first, second, distance, fix=0)
        yield Frame(moved)


def repulsive(walls):
    return f"{sum((np.diff(wall) > 0).all() for wall in walls)} of {len(walls)}"


def describe(name, predictions, wrong, alarm, walls):
    largest = np.array([prediction.epistemic.max() for prediction in predictions])[wrong]
    finite = all(np.isfinite(p.energy + p.forces.sum() + p.epistemic.sum()) for p in predictions)
    flagged, margin = f"{(largest > alarm).sum()} of {len(largest)}", largest.min() / alarm
    return [name, len(predictions), finite, repulsive(walls), flagged, f"{margin:.1f}"]


def dimer_walls(frames, predictions):
    """Each dimer's energies, inward from where its label is 1 eV above its minimum."""
    for name in sorted({frame.config_type for frame in frames}):
        points = [
            (frame.atoms.get_distance(0, 1), frame.energy, prediction.energy)
            for frame, prediction in zip(frames, predictions, strict=True)
            if frame.config_type == name
        ]
        _, labels, energies = np.array(sorted(points, reverse=True)).T
        inner = (np.arange(len(labels)) > labels.argmin()) & (labels > labels.min() + 1)
        yield energies[inner]


def learned_on_the_fly():
    """Against xtb, so of the PBE labels only the walls apply to it."""
    ase.io.write(start := CACHE / "ethanol-g2.xyz", molecule("CH3CH2OH"))
    settings = {"reference": "xtb", "steps": 3000, "temperature": 500, "timestep": 0.5}
    nnp_uq.run_md(folder := CACHE / "ethanol-on-the-fly", structure=start, **settings)
    return folder / "model.nnp"


def main(data):
    dimers = read_frames([data / "ethanol/test_dimers.xyz"])
    predictions = list(Evaluator(load_model(learned_on_the_fly())).predict_frames(dimers))
    print("Learned on the fly, repulsive walls:", repulsive(list(dimer_walls(dimers, predictions))))
    evaluator = Evaluator(load_model(trained(data, "ethanol-default")))
    usual = read_frames([data / "ethanol/test_MD.xyz"])
    alarm = np.quantile([p.epistemic.max() for p in evaluator.predict_frames(usual)], 0.99)
    rows = []
    for name in ("test_H_removal", "test_dimers"):
        frames = read_frames([data / f"ethanol/{name}.xyz"])
        predictions = list(evaluator.predict_frames(frames))
        wrong = [abs(p.energy - f.energy) > WRONG for f, p in zip(frames, predictions, strict=True)]
        walls = list(dimer_walls(frames, predictions)) if name == "test_dimers" else []
        rows.append(describe(name, predictions, np.array(wrong), alarm, walls))

    atoms = usual[0].atoms
    bonds = zip(*neighbor_list("ij", atoms, natural_cutoffs(atoms, 1.2)), strict=True)
    scans = [list(evaluator.predict_frames(pressed(atoms, *bond))) for bond in bonds]
    predictions = [prediction for scan in scans for prediction in scan]
    walls = [[prediction.energy for prediction in scan] for scan in scans]
    # These have no labels, so every one of them must be flagged.
    rows.append(describe("pressed bonds", predictions, slice(None), alarm, walls))
    print(f"99th percentile of the largest epistemic on test_MD: {alarm:.4f} eV/Å")
    headings = ["frames", "finite", "repulsive walls", "wrong and flagged", "least margin"]
    common.print_table(["", *headings], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
