"""Frequencies' errors and thermochemistry against the truth, and what a solvent does to charges.

python -m benchmarks.thermochemistry NAME...   errors, tuning, pyscf or screening
"""

import sys
import tempfile
from types import SimpleNamespace

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.calculator import Calculator
from ase.optimize import BFGS
from pyscf import dft, gto
from pyscf.hessian import thermo

import nnp_uq
from benchmarks import common
from nnp_uq.reference.asking import ask
from nnp_uq.reference.naming import Reference

# The errors were designed on the first set, and the second had no part in that.
TUNING = [
    *("NH3", "CH4", "CO2", "H2CO", "CH3OH", "C2H6", "CH3CN", "HCOOH", "C6H6", "CH3CHO", "SiH4"),
    *("H2O2", "N2", "H2O", "HCN", "C2H2", "PH3", "CH3Cl", "BF3", "CF4", "C3H6_D3h", "C3H4_D2d"),
    *("C2H4", "CH3CH2OH", "CH3OCH3", "CH3COOH", "H3CNH2", "C5H5N", "C4H4O", "isobutane", "CH3SH"),
]
HELD_OUT = [
    *("CO", "HF", "SO2", "OCS", "NCCN", "NF3", "HCF3", "HCCl3", "Si2H6", "C3H4_C3v", "N2H4"),
    *("CH3COCH3", "CH3NO2", "CH3CONH2", "CH2OCH2", "C3H8", "C4H4NH", "CH3SiH3", "HCOOCH3"),
]
# The reference, and the noise that is added to its forces in eV/Å and to its energy in eV.
CONDITIONS = [
    *[(name, 0, 0) for name in ("xtb", "xtb/water")],
    *[("xtb", *noise) for noise in ((2e-4, 0), (2e-4, 3e-6), (0, 1e-5), (1e-3, 1e-4))],
]
KCAL = units.kcal / units.mol
KELVIN = 298.15


class Noisy(Calculator):
    implemented_properties = ("energy", "forces")

    def __init__(self, name, forces, energy, seed):
        super().__init__()
        self.inner, self.noise = Reference.named(name).build(), (forces, energy)
        self.random = np.random.default_rng(seed)

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        forces, energy = self.inner.get_forces(atoms), self.inner.get_potential_energy(atoms)
        self.results["forces"] = self.random.normal(forces, self.noise[0])
        self.results["energy"] = self.random.normal(energy, self.noise[1])


def vibrations(atoms, reference, **settings):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"temperature": KELVIN, "learn": False, "workers": 1} | settings
        return nnp_uq.vibrations(atoms, folder, reference=reference, **settings)


def minimum_and_frequencies(name, reference, seed, step=0.002):
    """By central differences, on a reference that is converged a hundred times more tightly."""
    (atoms := molecule(name)).rattle(0.01, seed=seed)
    atoms.calc = Reference.named(reference).build()
    atoms.calc.set(accuracy=0.01)
    BFGS(atoms, logfile=None).run(0.001, 300)
    centre, rows = atoms.get_positions(), []
    for move in step * np.eye(centre.size).reshape(centre.size, -1, 3):
        sides = [Atoms(atoms.numbers, centre + sign * move) for sign in (-1, 1)]
        rows.append(np.subtract(*map(atoms.calc.get_forces, sides)).ravel() / (2 * step))
    roots = np.sqrt(atoms.get_masses()).repeat(3)
    arms = centre - atoms.get_center_of_mass()
    rigid = [np.tile(axis, len(atoms)) for axis in np.eye(3)]
    rigid += [np.cross(axis, arms).ravel() for axis in np.eye(3)]
    turns, sizes, _ = np.linalg.svd((np.array(rigid) * roots).T)
    basis = turns[:, np.count_nonzero(sizes > 0.05) :] / roots[:, None]
    curvatures = np.linalg.eigvalsh(basis.T @ (rows + np.transpose(rows)) @ basis / 2)
    quantum = units._hbar * units.J * units.s / units.invcm
    return atoms.copy(), quantum * np.sign(curvatures) * np.sqrt(np.abs(curvatures))


def by_pyscf(atoms, energy, frequencies, soft_modes=0.0, spin=0, pascal=101325):
    """Its enthalpy, temperature times entropy and Gibbs energy, in eV, and its symmetry number."""
    geometry = list(zip(atoms.symbols, atoms.positions, strict=True))
    system = gto.M(atom=geometry, spin=spin, verbose=0)
    method = SimpleNamespace(mol=system, e_tot=energy / units.Hartree)
    atomic = np.abs(frequencies) * units.invcm / units.Hartree * np.sqrt(units._amu / units._me)
    found = thermo.thermo(method, atomic, KELVIN, pascal, bool(soft_modes), False, soft_modes)
    values = found["H_tot"][0], KELVIN * found["S_tot"][0], found["G_tot"][0]
    return np.array(values) * units.Hartree, found["sym_number"][0]


def coverage(names):
    rows, truths = [], {}
    for reference, *noise in CONDITIONS:
        misses, bars, gibbs = [], [], []
        for seed, name in enumerate(names):
            if (name, reference) not in truths:
                truths[name, reference] = minimum_and_frequencies(name, reference, seed)
            atoms, truth = truths[name, reference]
            found = vibrations(atoms, Noisy(reference, *noise, seed))
            misses += np.abs(found.frequencies - truth).tolist()
            bars += found.frequency_errors
            ours, true = (by_pyscf(atoms, 0, f, 100.0)[0][2] for f in (found.frequencies, truth))
            gibbs.append((abs(ours - true), found.gibbs_energy_error))
        ratios, (off, stated) = np.divide(misses, bars), np.transpose(gibbs)
        rows.append(
            [
                *(reference, "{:g}, {:g}".format(*noise), len(ratios)),
                *(f"{np.sqrt(np.mean(np.square(each))):.1f}" for each in (misses, bars)),
                *(f"{np.mean(ratios < n):.0%}" for n in (1, 2, 3)),
                *(f"{ratios.max():.1f}", f"{1000 * off.max():.1f}"),
                f"{np.count_nonzero(off < 2 * stated)} of {len(off)}",
            ]
        )
    headings = ["", "noise, eV/Å and eV", "modes", "RMS miss, cm⁻¹", "RMS stated", "within 1 error"]
    headings += ["2", "3", "most", "G's largest miss, meV", "G within 2 errors"]
    common.print_table(headings, rows)


def errors():
    coverage(HELD_OUT)


def tuning():
    coverage(TUNING)


def pyscf(basis="6-31g"):
    """On our frequencies, and on PySCF's own analytic Hessian."""
    rows = []
    for name, spin in (("H2O", 0), ("NH3", 0), ("CO2", 0), ("O2", 2), ("CH3", 1), ("CH3OH", 0)):
        level = {"reference": f"pbe/{basis}", "spin": spin, "learn": False, "workers": 1}
        with tempfile.TemporaryDirectory() as folder:
            nnp_uq.relax(molecule(name), f"{folder}/minimum", fmax=0.003, **level)
            atoms, modes = ase.io.read(f"{folder}/minimum/relaxed.xyz"), f"{folder}/modes"
            found = [
                nnp_uq.vibrations(atoms, modes, temperature=KELVIN, soft_modes=soft, **level)
                for soft in (0, 100)
            ]
        geometry = list(zip(atoms.symbols, atoms.positions, strict=True))
        system = gto.M(atom=geometry, basis=basis, spin=spin, verbose=0)
        method = (dft.UKS if spin else dft.RKS)(system, xc="pbe").density_fit().run()
        hessian = method.Hessian().kernel()
        if len(found[0].frequencies) == 3 * len(atoms) - 5:  # PySCF needs it exactly straight.
            axis = atoms.get_distance(0, 1, vector=True) / atoms.get_distance(0, 1)
            atoms.positions = np.outer(atoms.positions @ axis, axis)
            system = system.set_geom_(atoms.positions, inplace=False)
        truth = thermo.harmonic_analysis(system, hessian)["freq_wavenumber"].real
        misses, number = [], found[0].symmetry_number
        for ours, frequencies in (*((each, each.frequencies) for each in found), (found[0], truth)):
            theirs, their_number = by_pyscf(atoms, ours.energy, frequencies, ours.soft_modes, spin)
            # PySCF's tolerance finds no symmetry in a relaxed geometry.
            theirs += units.kB * KELVIN * np.log(number / their_number) * np.array([0, -1, 1])
            mine = ours.enthalpy, KELVIN * ours.entropy, ours.gibbs_energy
            misses.append(f"{np.abs(mine - theirs).max() / KCAL:.5f}")
        ratios = np.abs(found[0].frequencies - truth) / found[0].frequency_errors
        within = f"{np.count_nonzero(ratios < 2)} of {len(ratios)}"
        stated, worst = found[0].gibbs_energy_error / KCAL, np.abs(found[0].frequencies - truth)
        rows.append([name, number, *misses, f"{stated:.5f}", f"{worst.max():.1f}", within])
    headings = ["largest of ΔH, TΔS and ΔG, kcal/mol", "σ", "same frequencies", "with soft modes"]
    headings += ["PySCF's Hessian", "G's stated error", "worst frequency, cm⁻¹", "within 2 errors"]
    common.print_table(headings, rows)


def screening(reference="hf/6-31g/water"):
    """The force between two ions beyond the network's cutoff, which a Coulomb term would give."""
    rows = []
    for distance in (6.0, 9.0, 12.0):
        pair = Atoms("NaCl", [(0, 0, 0), (0, 0, distance)])
        label = ask(Reference.named(reference).build(), pair).frame
        vacuum = -label.charges.prod() * units.Hartree * units.Bohr / distance**2
        forces = (f"{1000 * each:.1f}" for each in (label.forces[0, 2], vacuum))
        rows.append([distance, f"{label.charges[0]:.2f}", *forces])
    headings = ["Na to Cl, Å", "charge", f"{reference}, meV/Å", "those charges in a vacuum"]
    common.print_table(headings, rows)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        {case.__name__: case for case in (errors, tuning, pyscf, screening)}[each]()
