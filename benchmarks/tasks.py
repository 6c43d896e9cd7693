"""The tasks beside plain ASE on the same reference.

python -m benchmarks.tasks NAME...   near, relax, neb, vibrations, pyscf or profile; runs are cached
"""

import sys

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import add_adsorbate, fcc100, fcc111, molecule
from ase.calculators.calculator import Calculator
from ase.constraints import FixAtoms
from ase.mep import NEB
from ase.optimize import BFGS, FIRE
from ase.vibrations import Vibrations

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE
from nnp_uq.data.restraints import Coordinate, Restraint
from nnp_uq.dynamics.integrators import Dynamics
from nnp_uq.dynamics.settings import DynamicsSettings
from nnp_uq.reference.naming import Reference
from nnp_uq.workflows.tasks.free_energy import Window, joined

MOLECULES = ["CH3CH2OH", "CH3COOH", "C6H6", "CH3CONH2", "trans-butane", "C5H5N"]
SMALL_MOLECULES = ["H2O", "SH2", "NH3", "CH4", "H2CO", "HCN", "CO2", "C2H4", "CH3OH", "H2O2"]
# The model that a task leaves behind takes no part in its result.
QUICK = {"learn": False, "workers": 1}


class Counted(Calculator):
    implemented_properties = ("energy", "forces")
    calls = 0

    def __init__(self, name):
        super().__init__()
        self.inner = Reference.named(name).build()

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        Counted.calls += 1
        (bare := atoms.copy()).set_constraint()
        forces = self.inner.get_forces(bare)
        self.results = {"forces": forces, "energy": self.inner.get_potential_energy(bare)}


def relaxed(atoms, name, fmax=0.002):
    atoms = atoms.copy()
    atoms.calc, Counted.calls = Counted(name), 0
    BFGS(atoms, logfile=None).run(fmax)
    return atoms


def slab(surface, symbol, adsorbate, site):
    atoms = surface(symbol, (3, 3, 3), vacuum=7.0)
    atoms.set_constraint(FixAtoms(mask=atoms.get_tags() == 3))
    add_adsorbate(atoms, adsorbate, 1.8, site)
    return atoms


def near():
    """From ASE's geometries, which are minima at another level of theory."""
    rows = []
    for name in SMALL_MOLECULES:
        energy = relaxed(molecule(name), "xtb", 0.02).get_potential_energy()
        calls = Counted.calls
        found = nnp_uq.relax(molecule(name), CACHE / f"near-{name}", reference="xtb", **QUICK)
        rows.append([name, calls, found.reference_calls, f"{1000 * (found.energy - energy):.1f}"])
    common.print_table(["calls", "BFGS", "relax", "meV above BFGS"], rows)


def relax():
    cases = {name: (molecule(name), "xtb") for name in MOLECULES}
    cases["Au on Cu(111)"] = slab(fcc111, "Cu", "Au", "fcc"), "emt"
    cases["Pt on Al(100)"] = slab(fcc100, "Al", "Pt", "hollow"), "emt"
    rows = []
    for seed, (name, (atoms, reference)) in enumerate(cases.items()):
        atoms.rattle(0.1, seed=seed)
        energy = relaxed(atoms, reference, 0.02).get_potential_energy()
        rows.append([name, Counted.calls])
        for teacher in (None, "gfn1")[: 1 + (reference == "xtb")]:
            folder = CACHE / f"relax-{seed}-{teacher}"
            found = nnp_uq.relax(atoms, folder, reference=reference, teacher=teacher, **QUICK)
            rows[-1] += [found.reference_calls, f"{1000 * (found.energy - energy):.1f}"]
    common.print_table(["calls", "BFGS", "relax", "meV above BFGS", "taught", "meV"], rows)


def reactions():
    oxygens = [(-1.25, -0.9, 0), (1.3, -0.9, 0)]
    carbons = [(-1.18, 0.42, 0), (0, 1.1, 0), (1.24, 0.35, 0)]
    hydrogens = [(-2.15, 0.92, 0), (0, 2.18, 0), (2.18, 0.94, 0), (-0.3, -1.22, 0)]
    start = relaxed(Atoms("O2C3H4", [*oxygens, *carbons, *hydrogens]), "xtb")
    mirrored = Atoms(start.numbers, start.positions[[1, 0, 4, 3, 2, 7, 6, 5, 8]] * (-1, 1, 1))
    yield "malonaldehyde's proton", "xtb", start, mirrored
    start = relaxed(molecule("trans-butane"), "xtb")
    (end := start.copy()).rotate_dihedral(0, 1, 2, 3, 115, indices=[3, 5, 8, 9, 12, 13])
    yield "butane's torsion", "xtb", start, relaxed(end, "xtb")
    start = relaxed(slab(fcc100, "Al", "Au", "hollow"), "emt")
    (end := start.copy()).positions[-1] += start.cell[0] / 3
    yield "Au on Al(100)", "emt", start, relaxed(end, "emt")


def neb():
    rows = []
    for index, (name, reference, start, end) in enumerate(reactions()):
        found = nnp_uq.neb(start, end, CACHE / f"neb-{index}", reference=reference, **QUICK)
        images = [*(start.copy() for _ in range(8)), ase.io.read(CACHE / f"neb-{index}/path.xyz")]
        band, counts = NEB(images, climb=True, method="improvedtangent"), []
        band.interpolate("idpp", apply_constraint=False)
        first = [image.get_positions() for image in images]
        for optimiser in (BFGS, FIRE):  # The better counts.
            for image, positions in zip(images, first, strict=True):
                image.positions, image.calc, Counted.calls = positions, Counted(reference), 0
            if optimiser(band, logfile=None).run(0.03, 150):
                energies = [image.get_potential_energy() for image in images]
                counts.append((Counted.calls, max(energies) - energies[0]))
        calls, barrier = min(counts)
        ours = found.reference_calls, found.calls["mode"]
        rows.append([name, calls, *ours, f"{barrier:.4f}", f"{found.barrier:.4f}"])
    headings = ["", "ASE's calls", "ours", "of them for curvatures", "ASE's barrier, eV", "ours"]
    common.print_table(headings, rows)


def compared(name, atoms, found, truth):
    errors = np.abs(np.array(found.frequencies) - truth)
    zero_point = 1000 * (found.zero_point_energy - truth[truth > 0].sum() * units.invcm / 2)
    calls = f"{found.reference_calls} of {6 * len(atoms)}"
    return name, calls, f"{errors.mean():.1f}", f"{errors.max():.1f}", f"{zero_point:.2f}"


HEADINGS = ["", "calls", "mean error, cm⁻¹", "largest", "zero-point error, meV"]


def vibrations():
    _, _, start, end = next(reactions())
    nnp_uq.neb(start, end, CACHE / "neb-fine", reference="xtb", fmax=0.003, **QUICK)
    cases = {"ethanol": relaxed(molecule("CH3CH2OH"), "xtb")}
    cases["malonaldehyde's saddle"], rows = ase.io.read(CACHE / "neb-fine/saddle.xyz"), []
    for index, (name, atoms) in enumerate(cases.items()):
        found = nnp_uq.vibrations(atoms, CACHE / f"vibrations-{index}", reference="xtb", **QUICK)
        atoms.calc = Counted("xtb")
        (plain := Vibrations(atoms, name=str(CACHE / f"vibrations-ase-{index}"))).run()
        truth = plain.get_frequencies()
        truth = np.sort((truth.real - truth.imag)[np.argsort(np.abs(truth))[6:]])
        rows.append(compared(name, atoms, found, truth))
    common.print_table(HEADINGS, rows)


def pyscf():
    from pyscf import dft, gto
    from pyscf.hessian import thermo

    level = {"reference": "pbe/def2-svp", **QUICK}
    nnp_uq.relax(molecule("CH3OH"), CACHE / "relax-pyscf", fmax=0.003, teacher="xtb", **level)
    atoms = ase.io.read(CACHE / "relax-pyscf/relaxed.xyz")
    found = nnp_uq.vibrations(atoms, CACHE / "vibrations-pyscf", **level)
    system = gto.M(
        atom=list(zip(atoms.symbols, atoms.positions, strict=True)), basis="def2-svp", verbose=0
    )
    hessian = dft.RKS(system, xc="pbe").density_fit().run().Hessian().kernel()
    truth = thermo.harmonic_analysis(system, hessian, mass=atoms.get_masses())["freq_wavenumber"]
    common.print_table(HEADINGS, [compared("methanol", atoms, found, truth.real)])


def profile(steps=6000):
    start = Atoms(
        "OCNH3",
        [
            (1.2, 0.24, 0),
            (0, 0.42, 0),
            (-0.94, -0.56, 0),
            (-0.45, 1.43, 0),
            (-0.64, -1.53, 0),
            (-1.93, -0.35, 0),
        ],
    )
    start, coordinate = relaxed(start, "xtb"), Coordinate.parse("dihedral 0 1 2 4")
    settings = {
        "coordinate": "dihedral 0 1 2 4",
        "range": (0, 108),
        "temperature": 300,
        "steps": steps,
    }
    found = nnp_uq.profile(start, CACHE / "profile", reference="xtb", workers=1, **settings)
    print(found, flush=True)
    stiffness, windows = units.kB * 300 / np.radians(0.4 * 12) ** 2, []
    dynamics = DynamicsSettings(steps=steps, temperature=300, timestep=0.5, friction=0.02)
    start.calc = Reference.named("xtb").build()
    for index, centre in enumerate(found.coordinate):
        start.set_constraint(restraint := Restraint(coordinate, centre, stiffness))
        run = Dynamics(start, dynamics, (1, index))
        values = [coordinate.of(start)[0] for step in run.steps() if step]
        windows.append(Window(restraint, np.array(values[steps // 10 :: 5]), np.zeros(2)))
    truth = joined(windows, 300)
    gaps = np.array(found.free_energy) - truth["free_energy"]
    within = np.mean(np.abs(gaps) <= 2 * np.hypot(found.error, truth["error"]))
    barriers = [
        f"{each['barrier']:.3f} ± {each['barrier_error']:.3f}" for each in (vars(found), truth)
    ]
    headings = ["calls", "barrier, eV", "xtb's own", "points within two errors"]
    common.print_table(headings, [[found.reference_calls, *barriers, f"{within:.0%}"]])


if __name__ == "__main__":
    for each in sys.argv[1:]:
        {task.__name__: task for task in (near, relax, neb, vibrations, pyscf, profile)}[each]()
