"""Molecules and water, with the Coulomb term and without.

python -m benchmarks.charges DATA [NAME...]   of those in CASES; labels and models are cached
"""

import re
import shutil
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import molecule
from ase.md.verlet import VelocityVerlet
from tblite.ase import TBLite

import nnp_uq
from benchmarks import common, regions
from benchmarks.models import CACHE
from nnp_uq.backends.coulomb.field import Field
from nnp_uq.calculators import AdaptiveCalculator
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.labels import read_frames
from nnp_uq.data.store import LabelStore
from nnp_uq.data.structures import starting_point

MODES, KCAL = ("auto", "off"), units.kcal / units.mol
PBE = "calculator: nnp_uq.calculators.PySCFCalculator\n"
PBE += "arguments: {xc: pbe, basis: 6-31g, grid_level: 1, conv_tol: 1e-8}\n"


def labels(name, structures, reference, **options):
    ase.io.write(path := CACHE / f"charges-{name}.xyz", structures)
    nnp_uq.label(path, path.with_suffix(".db"), reference, workers=1, **options)
    return path.with_suffix(".db")


def trained(name, data, steps, mode="auto"):
    if not (path := CACHE / f"charges-{name}-{mode}.nnp").exists():
        nnp_uq.train(data, path, steps=steps, long_range=mode)
    return ModelCalculator(path)


def force_rmse(model, frames):
    errors = [model.get_forces(frame.atoms) - frame.forces for frame in frames]
    return round(1000 * float(np.sqrt(np.mean(np.square(np.concatenate(errors))))), 1)


def approach(distance):
    """Of a chloride to the back of chloromethane."""
    atoms = molecule("CH3Cl")
    axis = atoms.positions[0] - atoms.positions[1]
    atoms += Atoms("Cl", [atoms.positions[0] + distance * axis / np.linalg.norm(axis)])
    atoms.info["charge"] = -1
    return atoms


def dimer(distance):
    """Hydrogen-bonded, with the oxygens that far apart."""
    donor = [(0, 0, 0), (0.96, 0.09, 0), (-0.32, 0.91, 0)]
    acceptor = np.array([(0, 0, 0), (0.36, -0.47, 0.76), (0.36, -0.47, -0.76)])
    return Atoms("OH2OH2", [*donor, *(acceptor + np.array([distance, 0, 0]))])


def scan(name, build, distances):
    """Each energy's error as the scan goes, and that of the saved model afterwards."""
    structures, rows = [build(distance) for distance in distances], []
    charge = structures[0].info.get("charge", 0)
    truth = [TBLite(charge=charge, verbosity=0).get_potential_energy(a) for a in structures]
    for mode in MODES:
        shutil.rmtree(folder := CACHE / f"charges-{name}-{mode}", ignore_errors=True)
        folder.mkdir()
        calculator = AdaptiveCalculator(None, "xtb", labels=folder / "labels.db", long_range=mode)
        during = [calculator.get_potential_energy(atoms) for atoms in structures]
        saved = ModelCalculator(calculator.output)
        after = [saved.get_potential_energy(atoms) for atoms in structures]
        errors = np.abs(np.subtract([during, after], truth)) / KCAL
        worst = [f"{row.max():.2f} at {distances[row.argmax()]:.1f} Å" for row in errors]
        tail = errors[1][distances >= 5].max()
        rows.append([mode, calculator.reference_calls, *worst, f"{tail:.2f}"])
    headings = ["calls", "worst error, kcal/mol", "the saved model's", "and from 5 Å on"]
    common.print_table([name, *headings], rows)


def sn2(data):
    scan("sn2", approach, np.geomspace(30, 2.8, 60))
    scan("sn2-outwards", approach, np.geomspace(2.8, 30, 60))


def water_dimer(data):
    scan("dimer", dimer, np.geomspace(2.7, 15, 40))


def dipole(data):
    (method := CACHE / "pbe-6-31g.yaml").write_text(PBE)
    sets = {"train": "train.xyz", "test": "test_MD.xyz"}
    taken = {"train": "::6", "test": "::25"}
    stores = {
        name: labels(
            f"dipole-{name}",
            [starting_point(a) for a in ase.io.read(data / "ethanol" / file, taken[name])],
            method,
        )
        for name, file in sets.items()
    }
    model, frames = trained("dipole", stores["train"], 2000), LabelStore(stores["test"]).frames()
    truths = np.array([frame.dipole for frame in frames])
    errors = [model.get_dipole_moment(frame.atoms) for frame in frames] - truths
    share = np.linalg.norm(errors) / np.linalg.norm(truths)
    stated = model.model.coulomb.dipole_error * 3 / units.Debye
    print(
        f"Ethanol's dipole on {len(frames)} test frames is off by {share:.1%} of its length. "
        f"A component's RMSE is {np.std(errors) / units.Debye:.3f} D, and {stated:.3f} is stated."
    )


def cation(data):
    """Each model takes as many steps for each of its frames."""
    structures = [starting_point(a) for a in ase.io.read(data / "ethanol/train.xyz", "::2")]
    states = {"molecule": {"charge": 0, "spin": 0}, "cation": {"charge": 1, "spin": 1}}
    stores, tests = {}, {}
    for name, state in states.items():
        stores[name] = labels(name, structures[:400], "xtb", **state)
        tests[name] = LabelStore(labels(f"{name}-test", structures[400:], "xtb", **state)).frames()
    rows = []
    for mode in MODES:
        both = trained("both", list(stores.values()), 16000, mode)
        for name, frames in tests.items():
            own = trained(name, stores[name], 8000, mode)
            rows.append([mode, name, force_rmse(own, frames), force_rmse(both, frames)])
    common.print_table(["long range", "force RMSE, meV/Å", "own model", "shared"], rows)


def others(data):
    """Their labels show no charges, so they must be learned as before."""
    sets = {"acetylacetone": ("train_300K", "test_MD_600K"), "silicon": ("train", "test")}
    rows = []
    for name, files in sets.items():
        training, test = (data / name / f"{file}.xyz" for file in files)
        frames = read_frames([test])
        rows.append([name, *(force_rmse(trained(name, training, 3000, m), frames) for m in MODES)])
    common.print_table(["force RMSE, meV/Å", *MODES], rows)


def water_models():
    """On the clusters that a run on regions has labelled."""
    (folder,) = regions.finished("water", *regions.RUNS["water"])
    return folder, {mode: trained("water", folder / "labels.db", 6000, mode) for mode in MODES}


def water(data):
    folder, models = water_models()
    boxes = [starting_point(a) for a in ase.io.read(folder / "trajectory.xyz", "8::4")]
    frames = LabelStore(labels("water-boxes", boxes, "gfn1")).frames()
    rows = [[mode, force_rmse(model, frames)] for mode, model in models.items()]
    rows.append(["the run's own", force_rmse(ModelCalculator(folder / "model.nnp"), frames)])
    print(f"{len(LabelStore(folder / 'labels.db'))} clusters")
    common.print_table(["long range", "force RMSE on the box, meV/Å"], rows)


def cost(data):
    folder, models = water_models()
    box, rows = starting_point(ase.io.read(folder / "trajectory.xyz")), []
    for repeats, calls, rounds in (((4, 2, 2), 3, 8), ((12, 12, 11), 1, 2)):
        size, peaks, timers = len(atoms := box * repeats), [], []
        for model in models.values():
            tracemalloc.start()
            (call := common.force_call(ModelCalculator(model.model, backend="native"), atoms))()
            peaks.append(tracemalloc.get_traced_memory()[1] / size / 1000)
            tracemalloc.stop()
            timers.append(lambda call=call, calls=calls: common.seconds_per_call(call, calls))
        on, off = 1e6 * np.median(common.in_turns(timers, rounds), 0) / size
        rows.append([size, *np.round([on, off, on / off, *peaks], 2)])
    headings = ["µs per atom", "without", "ratio", "NumPy's peak, kB per atom", "without"]
    common.print_table(["atoms of water", *headings], rows)


def drift(data):
    folder, models = water_models()
    rows = []
    for mode, model in models.items():
        (atoms := starting_point(ase.io.read(folder / "trajectory.xyz"))).calc = model
        dynamics, totals = VelocityVerlet(atoms, 0.25 * units.fs), []
        for _ in range(4000):
            dynamics.step()
            totals.append(1e6 * atoms.get_total_energy() / len(atoms))
        slope = np.polyfit(np.linspace(0, 1, len(totals)), totals, 1)[0]
        rows.append([mode, f"{slope:.2f}", f"{np.std(totals):.1f}"])
    common.print_table(["long range", "drift, µeV per atom and ps", "ripple, µeV per atom"], rows)


def ranks(data):
    """It needs LAMMPS and both cores. The part that every rank repeats is timed by itself."""
    folder, models = water_models()
    (place := CACHE / "charges-lammps").mkdir(exist_ok=True)
    nnp_uq.export(
        CACHE / "charges-water-auto.nnp", place / "potential.lmp", elements="H O", overwrite=True
    )
    atoms = starting_point(ase.io.read(folder / "trajectory.xyz")) * (6, 5, 5)
    ase.io.write(place / "water.data", atoms, "lammps-data", specorder=["H", "O"], masses=True)
    script = "units metal\nread_data water.data\ninclude potential.lmp\nrun 1\nrun 8\n"
    said = [common.run_lammps(script, place, count) for count in (1, 2)]
    one, two = (float(re.findall(r"Loop time of (\S+)", each)[-1]) / 8 for each in said)
    charges, field = models["auto"].get_charges(atoms), Field()
    mesh = partial(field.potentials, atoms.positions, charges, atoms.cell.array, np.zeros((1, 13)))
    mesh()
    share = common.seconds_per_call(mesh, 5) / one
    print(
        f"{len(atoms)} atoms: two ranks {one / two:.2f} times one; the mesh is {share:.1%} of one"
    )


CASES = {
    case.__name__: case
    for case in (sn2, water_dimer, dipole, cation, others, water, cost, drift, ranks)
}

if __name__ == "__main__":
    for each in sys.argv[2:] or CASES:
        started = time.monotonic()
        CASES[each](Path(sys.argv[1]))
        print(f"{each}: {time.monotonic() - started:.0f} s", flush=True)
