"""`properties` from a primitive cell, and its model on what was never listed or labelled.

python -m benchmarks.crystals DATA NAME...   runs are cached, and resume

A name is Cu, Cu3Au, MgO, Si (against SevenNet), espresso (silicon, against pw.x), or trained.
"""

import sys
from itertools import product
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk, make_supercell

import nnp_uq
from benchmarks import common, models
from benchmarks.real_regions import ESPRESSO, READY
from nnp_uq.calculators import NNPCalculator
from nnp_uq.crystals.prototypes import prototype
from nnp_uq.crystals.search import Search
from nnp_uq.crystals.surfaces import terminations
from nnp_uq.crystals.symmetry import Crystal, strained
from nnp_uq.dynamics.descent import descend
from nnp_uq.reference.naming import Reference
from nnp_uq.workflows.tasks.properties import Properties

_IONS = {"calculator": "tests.inputs.rigid_ions.RigidIons", "level": "MgO"}
# Each crystal with its reference, and a temperature at which it soon melts.
CASES = {
    "Cu": (bulk("Cu"), "emt", 2000),
    "Cu3Au": (strained(prototype("L12", Atoms("CuAu", pbc=True)), -0.06), "emt", 2000),
    "MgO": (bulk("MgO", "rocksalt", a=4.21), _IONS, 5000),
    "Si": (bulk("Si"), READY / "sevennet.yaml", 3000),
}
_GROUPS = {
    "lattice": ("a",),
    "elastic": ("c11", "c12", "c44", "bulk_modulus"),
    "defects": ("vacancy_", "migration_", "schottky", "antisites_"),
    "surfaces": ("surface_",),
}


def finished(name, atoms, **settings):
    summary = nnp_uq.properties(atoms, folder := models.CACHE / f"crystal-{name}", **settings)
    assert summary.status == "finished", summary.reason
    print("\n".join(Properties.in_words(vars(summary))))
    print(summary.calls, summary.labelled_atoms, "atoms", summary.seconds, flush=True)
    return folder, summary


def worst_errors(folder, table):
    for group, names in _GROUPS.items():
        own = [
            r
            for k, r in table.items()
            if any(k == n or (n[-1] == "_" and k.startswith(n)) for n in names)
        ]
        yield group, max(abs((row["model"] or np.inf) / row["value"] - 1) for row in own)
    rows = np.genfromtxt(folder / "dispersion.csv", delimiter=",", skip_header=1)[:, 3:]
    theirs, ours = np.split(rows, 2)
    yield "phonons", np.abs(ours / theirs - 1)[theirs > 0.1 * theirs.max()].max()


def unlisted(crystal):
    """For each, the starts of which the lowest counts. A salt's defects are neutral."""
    cube = crystal.conventional
    box, side, is_salt = (
        cube * 2 if len(cube) == 8 else cube * 3,
        cube.cell[0, 0],
        crystal.bonding == "ionic",
    )
    box.translate(-box.positions[np.argmax(box.numbers == box.numbers.min())])
    box.wrap()
    lengths = box.get_distances(
        first := np.linalg.norm(box.positions, axis=1).argmin(), range(len(box)), True
    )
    # A salt's nearest pair is in the table.
    second = np.abs(lengths - (side * 3**0.5 / 2 if is_salt else np.sort(lengths)[1])).argmin()
    yield "divacancy", [box[np.delete(range(len(box)), [first, second])]]
    if is_salt:
        holes = Atoms("MgO", side * np.array([[0.25] * 3, [0.75, 0.25, 0.25]]))
        yield "interstitial", [box + holes]
    else:
        places = side * np.array([[0.5, 0, 0], [0.25] * 3, [0.75] * 3, [0.5] * 3])
        options = [box + Atoms([box.numbers.min()], [place]) for place in places]
        yield (
            "interstitial",
            [e for e in options if e.get_distances(-1, range(len(box)), True).min() > 1.5],
        )
    faults = []
    for slab, sign in product(_slabs(crystal, (1, 1, 1)), (1, -1)):
        slab, (one, other, _) = slab.copy(), slab.cell
        planes = len(slab) * cube.cell.volume / len(cube) / slab.cell.area(2) / (side / 3**0.5)
        step = (one + other * np.sign(one @ other)) / 3 * side / 2**0.5 / np.linalg.norm(one)
        height = [0, 0, round(planes) * side / 3**0.5]
        options = [height + k * step for k in (-1, 0, 1)]
        perfect = max(options, key=lambda v: Crystal.of(_with_third(slab, v)).symmetry.number)
        faults.append(_with_third(slab, perfect + sign * step))
    yield "stacking fault", faults
    yield "stepped surface", _slabs(crystal, (3, 1, 0) if is_salt else (2, 1, 1))


def _with_third(slab, vector):
    return Atoms(slab.numbers, slab.positions, cell=[*slab.cell[:2], vector], pbc=True)


def _slabs(crystal, face):
    whole = np.linalg.solve(crystal.to_conventional, face) * np.linalg.det(crystal.to_conventional)
    whole = np.round(whole).astype(int)
    return terminations(crystal.primitive, whole // np.gcd.reduce(whole))


def against_the_reference(folder, truth):
    """Each method relaxes for itself, the reference from the model's geometry."""
    crystal = Crystal.of(ase.io.read(folder / "crystal.xyz"))
    searches = Search(NNPCalculator(folder / "model.nnp"), {}), Search(truth, {})
    sizes = len(crystal.primitive)
    for name, starts in unlisted(crystal):
        is_flat = "fault" in name or "surface" in name
        atoms = searches[0].symmetric_minimum if is_flat else searches[0].minimum
        atoms, costs = atoms(min(starts, key=searches[0].energy)), []
        for search in searches:
            atoms.calc = search.calculator
            for _ in descend(atoms, 0.01):
                pass
            cost = search.energy(atoms) - len(atoms) * search.energy(crystal.primitive) / sizes
            if crystal.bonding == "alloy":  # as in the table
                pure = [
                    e
                    for e in ase.io.read(folder / "structures.xyz", ":")
                    if "pure" in e.info["name"]
                ]
                for each in pure[:2]:
                    share = np.mean(crystal.primitive.numbers == each.numbers[0])
                    excess = np.sum(atoms.numbers == each.numbers[0]) - share * len(atoms)
                    cost -= excess * search.energy(each.copy()) / len(each)
            costs.append(cost)
        yield [name, *(f"{each:.4f}" for each in costs), f"{costs[0] / costs[1] - 1:+.1%}"]


def melt(folder, truth, kelvin):
    crystal = Crystal.of(ase.io.read(folder / "crystal.xyz"))
    box = make_supercell(crystal.primitive, crystal.supercell_matrix(512))
    ase.io.write(start := folder / "box.xyz", box)
    settings = {"steps": 2500, "temperature": kelvin, "timestep": 2, "integrator": "npt"}
    summary = nnp_uq.run_md(
        folder / "melt", structure=start, model=folder / "model.nnp", interval=500, **settings
    )
    first, *_, last = ase.io.read(folder / "melt/trajectory.xyz", ":")
    moves = (last.get_scaled_positions(False) - first.get_scaled_positions(False)) @ last.cell
    error = np.std(last.get_forces() - truth.get_forces(last.copy()))
    print(
        f"{len(box)} atoms at {kelvin} K: {summary.status} {summary.reason}; they moved "
        f"{np.linalg.norm(moves, axis=1).mean():.1f} Å; force RMSE {1000 * error:.0f} meV/Å"
    )


def by_the_data(data):
    """Its cubic cell, and those with strains of ±2% along x."""
    frames = [f for name in ("train", "test") for f in ase.io.iread(data / f"silicon/{name}.xyz")]
    perfect = min(frames, key=lambda frame: frame.get_potential_energy() / len(frame))
    high, low = (
        next(f for f in frames if np.allclose(f.cell, perfect.cell * [x, 1, 1], atol=0.01))
        for x in (np.sqrt(1.04), np.sqrt(0.96))
    )
    strain = (high.cell[0, 0] - low.cell[0, 0]) / perfect.cell[0, 0]
    c11, c12 = (high.get_stress() - low.get_stress())[:2] / strain / units.GPa
    print(f"The data: a {perfect.cell[0, 0] / 2:.4f}, c11 {c11:.1f}, c12 {c12:.1f}")


def main(name, data):
    if name == "espresso":
        # At the vacancy's cutoffs, the stress jumps by 1 GPa as plane waves come and go.
        cutoffs = ESPRESSO["arguments"]["input_data"] | {"ecutwfc": 14, "ecutrho": 84}
        finer = ESPRESSO["arguments"] | {"kspacing": 0.06, "input_data": cutoffs}
        method = ESPRESSO | {"arguments": finer}
        return finished(name, bulk("Si"), reference=method, supercell_atoms=16, varied_cells=100)
    if name == "trained":
        by_the_data(data)
        return finished(name, bulk("Si"), model=models.trained(data, "silicon-default"))
    atoms, reference, kelvin = CASES[name]
    folder, summary = finished(name, atoms, reference=reference)
    groups, errors = zip(*worst_errors(folder, summary.properties), strict=True)
    common.print_table(groups, [[f"{each:.2%}" for each in errors]])
    truth = Reference.parse(nnp_uq.inspect(folder)["settings"]["reference"]).build()
    common.print_table(["eV", "model", "reference", ""], against_the_reference(folder, truth))
    melt(folder, truth, kelvin)


if __name__ == "__main__":
    for each in sys.argv[2:]:
        main(each, Path(sys.argv[1]))
