"""Where the atoms at a stretched bond and at a vacancy rank by `epistemic`.

It also draws benchmarks/cache/defects.png.
"""

import ase.io
import numpy as np
from matplotlib.figure import Figure

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import CACHE, trained
from nnp_uq.calculators import NNPCalculator


def ranks(atoms, calculator, indices):
    atoms.calc = calculator
    order = np.argsort(-calculator.get_property("epistemic", atoms)).tolist()
    return sorted(order.index(index) + 1 for index in indices)


def stretched_bonds(data):
    calculator, rows = NNPCalculator(trained(data, "ethanol-default")), []
    frames = ase.io.read(data / "ethanol/test_MD.xyz", ":50")
    for length in (1.2, 1.4, 1.7, 2.0):
        found = 0
        for atoms in frames:
            oxygen = atoms.symbols.search("O")[0]
            hydrogen = np.argsort(atoms.get_distances(oxygen, range(len(atoms))))[1]
            atoms = atoms.copy()
            atoms.set_distance(oxygen, hydrogen, length, fix=0)
            found += ranks(atoms, calculator, (oxygen, hydrogen)) == [1, 2]
        rows.append([length, f"{found} of {len(frames)}"])
    common.print_table(["O-H, Å", "frames in which that O and H rank first"], rows)
    atoms.set_distance(oxygen, hydrogen, 1.4, fix=0)
    centred = atoms.positions - atoms.positions.mean(0)
    atoms.positions = centred @ np.linalg.svd(centred)[2].T  # Seen from its flat side.
    return atoms


def vacancies(data):
    if not (model := CACHE / "silicon-whole.nnp").exists():
        frames = ase.io.read(data / "silicon/train.xyz", ":")
        whole = [atoms for atoms in frames if atoms.info.get("config_type") != "Vacancy"]
        ase.io.write(file := CACHE / "silicon-whole.xyz", whole)
        nnp_uq.train(file, model, steps=3000)
    calculator, rows = NNPCalculator(model), []
    for spread in (0.1, 0.05, 0.0):
        atoms = systems.silicon(3, spread)
        nearest = np.argsort(atoms.get_distances(100, range(len(atoms)), mic=True))[1:5]
        del atoms[100]
        rows.append([spread, ranks(atoms, calculator, nearest - (nearest > 100))])
    common.print_table(["rattled by, Å", "ranks of the four neighbours, of 215"], rows)
    return atoms


def main(data):
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    nnp_uq.draw(stretched_bonds(data), ax=left)
    nnp_uq.draw(vacancies(data), ax=right, rotation="45y")
    figure.savefig(CACHE / "defects.png", dpi=100)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
