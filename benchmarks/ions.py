"""Ionic crystals that are learned in small cells, and judged in large ones.

python -m benchmarks.ions [NaCl] [MgO] [NaCl-md] [MgO-md] [LiH]   LiH needs GPAW; all is cached
"""

import json
import sys
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk, make_supercell
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin
from ase.optimize import LBFGS

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.store import LabelStore
from tests.inputs.rigid_ions import RigidIons

LATTICES = {"NaCl": 5.62, "MgO": 4.21, "LiH": 4.01}
KELVIN = {"NaCl": 600, "MgO": 1200}
MODES, STEPS, SHIFT = ("auto", "off"), 8000, 0.02
GPAW = {
    "calculator": "nnp_uq.calculators.GPAWCalculator",
    "arguments": {
        "xc": "PBE",
        "mode": {"name": "pw", "ecut": 250},
        "kpts": {"density": 2.5, "gamma": True},
        "occupations": {"width": 0.0},
        "symmetry": {"point_group": False},
        "convergence": {"density": 1e-5},
    },
}


def cube(name, repeats):
    return bulk(name, "rocksalt", a=LATTICES[name], cubic=True) * repeats


def cached(name, make):
    if not (path := CACHE / f"ions-{name}.xyz").exists():
        ase.io.write(path, list(make()))
    return path


def labelled(atoms):
    copy = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
    (reference := RigidIons()).calculate(copy)
    copy.calc = SinglePointCalculator(copy, **reference.results)
    return copy


def warm(atoms, kelvin, frames, interval):
    """From the reference's own dynamics."""
    atoms.calc, random = RigidIons(), np.random.default_rng(0)
    atoms.rattle(0.05, rng=random)
    options = {"temperature_K": kelvin, "friction": 0.02 / units.fs, "rng": random, "fixcm": False}
    dynamics = Langevin(atoms, 6 * units.fs, **options)
    for _ in range(frames):
        dynamics.run(interval)
        yield labelled(atoms)


def schottky(name, repeats, is_bound):
    crystal = cube(name, repeats)
    distances = crystal.get_distances(0, range(len(crystal)), mic=True)
    anions = np.flatnonzero(crystal.numbers != crystal.numbers[0])
    del crystal[[0, anions[np.argsort(distances[anions])[0 if is_bound else -1]]]]
    return crystal


def relaxed(atoms, calculator):
    (atoms := atoms.copy()).calc = calculator
    LBFGS(atoms, logfile=None).run(fmax=0.02, steps=100)
    return atoms


def small_cells(name):
    yield from warm(cube(name, 2), 1.2 * KELVIN[name], 30, 8)
    yield from warm(schottky(name, 2, True), 1.2 * KELVIN[name], 30, 8)
    yield labelled(cube(name, 2))
    yield labelled(relaxed(schottky(name, 2, True), RigidIons()))


def displaced(rod):
    """The first cation, and the first anion, along the rod."""
    for atom in (0, np.flatnonzero(rod.numbers != rod.numbers[0])[0]):
        (moved := rod.copy()).positions[atom, 2] += SHIFT
        yield atom, moved


def optical_branch(rod, forces, cells):
    """The LO frequencies along [001] that the rod holds, in THz, from the longest wave on."""
    waves, rows = 2 * np.pi * np.arange(1, cells + 1) / rod.cell[2, 2], []
    masses, is_cation = rod.get_masses(), rod.numbers == rod.numbers[0]
    for (atom, _), own in zip(displaced(rod), forces, strict=True):
        phases = np.cos(np.outer(waves, rod.positions[:, 2] - rod.positions[atom, 2]))
        springs = -phases * own[:, 2] / SHIFT / np.sqrt(masses * masses[atom])
        rows.append([springs[:, is_cation].sum(1), springs[:, ~is_cation].sum(1)])
    matrices = np.transpose(rows, (2, 0, 1))
    highest = np.linalg.eigvalsh((matrices + matrices.mT) / 2)[:, 1]
    return np.sqrt(highest) * 1000 * units.fs / (2 * np.pi)


def branch_by(calculator, rod, cells):
    forces = [calculator.get_forces(moved) for _, moved in displaced(rod)]
    return optical_branch(rod, forces, cells)


def trained(data, mode, steps=STEPS):
    if not (path := CACHE / f"{Path(data).stem}-{mode}.nnp").exists():
        nnp_uq.train(data, path, steps=steps, long_range=mode)
    return ModelCalculator(path)


def learned(name, mode):
    """On the fly and from nothing, at the default tolerance."""
    start, folder = (
        cached(f"{name}-start", lambda: [cube(name, 2)]),
        CACHE / f"ions-{name}-md-{mode}",
    )
    settings = {"steps": 2000, "timestep": 4, "temperature": 1.2 * KELVIN[name], "long_range": mode}
    reference = {"calculator": "tests.inputs.rigid_ions.RigidIons", "level": "rigid-ions"}
    summary = nnp_uq.run_md(folder, structure=start, reference=reference, **settings)
    print(f"{name}, {mode}: {summary.reference_calls} calls")
    return ModelCalculator(folder / "model.nnp")


def rigid(case):
    name, _, is_md = case.partition("-")
    rod, perfect = cube(name, (2, 2, 8)), cube(name, 4)
    hot = ase.io.read(cached(f"{name}-warm", lambda: warm(cube(name, 4), KELVIN[name], 2, 15)), ":")
    truth, rows = branch_by(RigidIons(), rod, 8), []
    if not is_md:
        apart = schottky(name, 4, False)
        pair = ase.io.read(cached(f"{name}-pair", lambda: [labelled(relaxed(apart, RigidIons()))]))
        formation = pair.get_potential_energy() - 510 / 512 * RigidIons().get_potential_energy(
            perfect
        )
        print(f"{name}: LO {truth[0]:.2f} THz; separated Schottky pair {formation:.3f} eV")
    for mode in MODES:
        model = (
            learned(name, mode) if is_md else trained(cached(name, lambda: small_cells(name)), mode)
        )
        misses = branch_by(model, rod, 8) / truth - 1
        errors = [model.get_forces(frame) - frame.get_forces() for frame in hot]
        rms = [1000 * np.sqrt(np.mean(np.square(v))) for v in (errors, model.results["epistemic"])]
        charge = f"{model.results['charges'][0]:.3f}" if "charges" in model.results else ""
        rows.append([case, mode, charge, f"{np.abs(misses).max():.1%}", *np.round(rms, 1), ""])
        if not is_md:
            energy = relaxed(pair, model).get_potential_energy()
            rows[-1][-1] = (
                f"{energy - 510 / 512 * model.get_potential_energy(perfect) - formation:+.3f}"
            )
    return rows


def hydride_rod(planes):
    """Two atoms wide, with that many (001) planes."""
    half, primitive = planes // 2, bulk("LiH", "rocksalt", a=LATTICES["LiH"])
    return make_supercell(primitive, [[0, 0, 1], [-1, 1, 0], [planes - half, half, -half]])


def hydride_cells():
    """Of up to 16 atoms. Only the rods of seven planes are long enough to show the charges."""
    primitive = bulk("LiH", "rocksalt", a=LATTICES["LiH"])
    shapes = [primitive * 2, cube("LiH", (1, 1, 2)), primitive * 2, cube("LiH", 1)] * 5
    rods = [hydride_rod(planes) for planes in [5, 3, 5, 4] * 3 + [5] * 14 + [7] * 10]
    for seed, shape in enumerate(shapes + rods):
        (atoms := shape.copy()).rattle(0.03 + 0.03 * (seed % 3), seed=seed)
        yield atoms


def hydride():
    rod = hydride_rod(14)
    (gpaw := CACHE / "gpaw-coarse.yaml").write_text(json.dumps(GPAW))
    stores = [CACHE / f"ions-LiH{name}.db" for name in ("", "-rod")]
    nnp_uq.label(cached("LiH-cells", hydride_cells), stores[0], gpaw, workers=1)
    moved = cached("LiH-rod", lambda: [atoms for _, atoms in displaced(rod)])
    nnp_uq.label(moved, stores[1], gpaw, workers=1)
    truth = optical_branch(rod, [frame.forces for frame in LabelStore(stores[1]).frames()], 7)
    rows = [["GPAW", "", *truth.round(2)]]
    for mode in MODES:
        branch = branch_by(model := trained(stores[0], mode, 3000), rod, 7)
        charge = f"{model.results['charges'][0]:.3f}" if "charges" in model.results else ""
        rows.append([mode, charge, *branch.round(2)])
    common.print_table(
        ["LO of LiH, THz", "Li's charge", *(f"q = {n}/7" for n in range(1, 8))], rows
    )


if __name__ == "__main__":
    cases = sys.argv[1:] or ["NaCl", "MgO", "NaCl-md", "MgO-md", "LiH"]
    headings = ["", "long range", "cation's charge", "worst LO error", "force RMSE, meV/Å"]
    rows = [row for case in cases if case != "LiH" for row in rigid(case)]
    if rows:
        common.print_table([*headings, "RMS epistemic", "Schottky pair's error, eV"], rows)
    if "LiH" in cases:
        hydride()
