"""Boxes that learn from regions alone, held against the reference on the whole box.

python -m benchmarks.regions NAME...   growth, or one of RUNS; runs are cached, and resume
"""

import resource
import sys

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk, molecule
from ase.optimize import FIRE
from scipy.spatial.transform import Rotation

import nnp_uq
from benchmarks import common
from benchmarks.drawn_checks import PooledRun, coverage
from benchmarks.models import CACHE
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.pairs import find_pairs
from nnp_uq.reference.naming import Reference
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE
from tests.systems import peptide

LATTICE = 3.59


def stillinger_weber():
    """It needs `pip install matscipy`."""
    from matscipy.calculators.manybody import Manybody
    from matscipy.calculators.manybody.explicit_forms import stillinger_weber as form

    return Manybody(**form.StillingerWeber(form.Stillinger_Weber_PRB_31_5262_Si))


def copper(cells):
    """With a void of 13 atoms and four interstitials for each 4,000 atoms."""
    box = bulk("Cu", a=LATTICE, cubic=True) * cells
    random, count = np.random.default_rng(0), max(round(len(box) / 4000), 1)
    sites = random.choice(len(box) // 4, 5 * count, replace=False) * 4
    added = box.positions[sites[count:]] + (LATTICE / 2, 0, 0)
    voids = [box.get_distances(site, range(len(box)), mic=True) < 3 for site in sites[:count]]
    del box[np.any(voids, 0)]
    for position in added:  # Its six neighbours make room.
        box.append(ase.Atom("Cu", position))
        vectors = box.get_distances(-1, range(len(box) - 1), mic=True, vector=True)
        box.positions[:-1] += 0.2 * vectors * (np.linalg.norm(vectors, axis=1) < 2)[:, None]
    return box


def liquid(molecules, side):
    """On a grid at water's density, each turned until it has room."""
    box, random = Atoms(cell=[3.104 * side] * 3, pbc=True), np.random.default_rng(0)
    for name, site in zip(molecules, np.ndindex(side, side, side), strict=False):
        part, turns = molecule(name), Rotation.random(30, rng=random)
        centred = part.positions - part.get_center_of_mass()
        options = [turn.apply(centred) + 3.104 * np.array(site) for turn in turns]
        gaps = [
            ase.geometry.get_distances(o, box.positions, box.cell, True)[1].min() if box else 0
            for o in options
        ]
        box += Atoms(part.numbers, options[np.argmax(gaps)])
    return box


def magnesia(has_pair):
    """With a Schottky pair whose vacancies are 11 Å apart."""
    box = bulk("MgO", "rocksalt", a=4.2, cubic=True) * 4
    if has_pair:
        del box[[0, np.linalg.norm(box.positions - 6.3, axis=1).argmin()]]
    return box


_COPPER = {"reference": "emt", "region_atoms": 120, "timestep": 5, "integrator": "npt"}
_SILICON = {"reference": {"calculator": "benchmarks.regions.stillinger_weber"}, "region_atoms": 100}
_SILICON |= {"timestep": 2, "friction": 0.02}
_WATER = {"timestep": 0.5, "temperature": 300, "friction": 0.05}
_MAGNESIA = {"reference": {"calculator": "tests.inputs.rigid_ions.RigidIons", "level": "MgO"}}
_MAGNESIA |= {"region_atoms": 100, "steps": 1000, "temperature": 1000, "timestep": 2}
# Each box with the stages of its run.
RUNS = {
    "copper": (
        lambda: copper(10),
        [_COPPER | {"steps": 1000, "temperature": 300, "final_temperature": 1700}],
    ),
    "silicon": (
        lambda: bulk("Si", cubic=True) * 5,
        [
            _SILICON | {"steps": 1000, "temperature": 2000, "final_temperature": 4000},
            _SILICON | {"steps": 2000, "temperature": 2500, "final_temperature": 500},
        ],
    ),
    "water": (
        lambda: liquid(["H2O"] * 64, 4),
        [_WATER | {"reference": "gfn1", "region_atoms": 60, "steps": 2000}],
    ),
    "MgO": (lambda: magnesia(False), [_MAGNESIA]),
    "MgO-pair": (lambda: magnesia(True), [_MAGNESIA]),
    "peptide": (
        lambda: peptide(15),
        [_WATER | {"reference": "gfn1", "region_atoms": 60, "steps": 2000}],
    ),
}


def finished(name, build, stages):
    """Each stage starts from the last one's structure and model."""
    start, model, folders = CACHE / f"regions-{name}-start.xyz", None, []
    if not start.exists():
        ase.io.write(start, build())
    for index, settings in enumerate(stages):
        folders.append(folder := CACHE / f"regions-{name}-{index}")
        interval = max(settings["steps"] // 20, 1)
        own = settings | {"structure": start, "model": model, "interval": interval}
        summary = PooledRun(folder, own).execute()
        assert summary.status == "finished", summary.reason
        start, model = folder / "trajectory.xyz", folder / "model.nnp"
    return folders


def against_the_box(folder, reference):
    """The errors on the saved frames."""
    if not (path := folder / "errors.npy").exists():
        frames = ase.io.iread(folder / "trajectory.xyz")
        np.save(path, [each.get_forces() - reference.get_forces(each.copy()) for each in frames])
    return np.load(path)


def judged(folder, reference):
    errors, summary = against_the_box(folder, reference), nnp_uq.inspect(folder)
    stated, truth = summary["accuracy"], np.sqrt(np.mean(errors**2))
    missed = np.mean(np.linalg.norm(errors, axis=2) > DEFAULT_TOLERANCE)
    return [
        summary["reference_calls"],
        f"{missed:.3%}",
        "{:.2%} to {:.2%}".format(*stated["missed_share_interval"]),
        f"{1000 * truth:.1f}",
        "{:.1f} to {:.1f}".format(*(1000 * end for end in stated["force_rmse_interval"])),
        f"{1000 * stated['cut_rmse']:.1f}",
        f"{coverage(folder, truth):.0%}",
    ]


def formation_energies(calculator):
    """Of a vacancy and an octahedral interstitial, relaxed in 256 atoms."""
    perfect = bulk("Cu", a=LATTICE, cubic=True) * 4
    per_atom = calculator.get_potential_energy(perfect) / len(perfect)
    for defect in (perfect[1:], perfect + Atoms("Cu", [(LATTICE / 2, 0, 0)])):
        defect.calc = calculator
        FIRE(defect, logfile=None).run(fmax=0.02, steps=200)
        yield round(defect.get_potential_energy() - len(defect) * per_atom, 3)


def pair_histogram(frames):
    lengths = [np.linalg.norm(find_pairs(frame, 6.0).vectors, axis=1) for frame in frames]
    return np.histogram(np.concatenate(lengths), 40, (2.0, 6.0))[0] / len(frames)


def growth():
    """The same matter and steps in ever larger boxes."""
    rows = []
    for cells in (6, 13, 30):
        stage = _COPPER | {
            "steps": 30,
            "temperature": 600,
            "integrator": "langevin",
            "spot_checks": 0,
        }
        (folder,) = finished(f"growth-{cells}", lambda n=cells: copper(n), [stage])
        summary, box = nnp_uq.inspect(folder), ase.io.read(folder / "trajectory.xyz")
        call = common.force_call(NNPCalculator(folder / "model.nnp"), box)
        call()
        micro = 1e6 * common.seconds_per_call(call, 2) / len(box)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        rows.append([len(box), summary["reference_calls"], f"{micro:.0f}", f"{peak:.2f}"])
    common.print_table(["atoms", "calls", "µs per atom and step", "peak so far, GB"], rows)


def main(name):
    build, stages = RUNS[name]
    folders, reference = finished(name, build, stages), stages[0]["reference"]
    truth = (Reference.named if isinstance(reference, str) else Reference.parse)(reference).build()
    headings = [name, "calls", "atoms over the tolerance", "stated", "force RMSE, meV/Å", "stated"]
    rows = [[stage, *judged(folder, truth)] for stage, folder in enumerate(folders)]
    common.print_table([*headings, "of it the cut", "draws that hold it"], rows)
    if name == "copper":
        both = {"model": NNPCalculator(folders[-1] / "model.nnp"), "EMT": truth}
        rows = [[who, *formation_energies(calculator)] for who, calculator in both.items()]
        common.print_table(["eV", "vacancy", "interstitial"], rows)
    if name == "silicon":
        compare_quenches(folders[-1], stages[-1])


def compare_quenches(folder, settings):
    """g(r), beside the same potential's own quench from the same melt, in LAMMPS."""
    melt = ase.io.read(nnp_uq.inspect(folder)["settings"]["structure"])
    ase.io.write(CACHE / "melt.data", melt, "lammps-data", masses=True, velocities=True)
    script = f"""
        units metal
        read_data melt.data
        pair_style sw
        pair_coeff * * {common.POTENTIALS}/Si.sw Si
        timestep {settings["timestep"] / 1000}
        fix move all nve
        fix cool all langevin {settings["temperature"]} {settings["final_temperature"]} &
            {0.001 / settings["friction"]} 1
        dump frames all custom {settings["steps"] // 20} quench.dump id type x y z
        run {settings["steps"]}
    """
    common.run_lammps(script, CACHE)
    theirs = ase.io.read(CACHE / "quench.dump", ":", "lammps-dump-text")
    ours = ase.io.read(folder / "trajectory.xyz", ":")
    for stage, frames in (("melt", slice(1, 6)), ("glass", slice(-5, None))):
        a, b = pair_histogram(ours[frames]), pair_histogram(theirs[frames])
        print(f"g(r) of the {stage} differs by {np.abs(a - b).sum() / b.sum():.1%}")


if __name__ == "__main__":
    for each in sys.argv[1:]:
        growth() if each == "growth" else main(each)
