"""Structures and labels for the tests. EMT and PySCF label them on the spot.

Workers import this within a label's time limit, so it must not import torch.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc100, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.cluster import Icosahedron
from ase.constraints import FixAtoms
from scipy.spatial.transform import Rotation

from nnp_uq.data.store import fingerprint

TINY = {"channels": 4, "hidden": 8, "radial_hidden": 4, "degrees": (2, 1), "cutoff": 4.0}


def alloy(atoms, seed, spread):
    atoms.symbols[::3] = "Au"
    atoms.rattle(spread, seed=seed)
    return atoms


def crystal(seed=0, spread=0.08):
    atoms = bulk("Cu", a=3.75, cubic=True)
    strain = np.random.default_rng(seed).normal(0, 0.01, (3, 3))
    atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
    return alloy(atoms, seed, spread)


def skewed_cell(seed=0):
    """Two atoms in a cell far smaller than the cutoff, with a needlessly oblique basis."""
    atoms = bulk("Cu", a=3.8) * (2, 1, 1)
    atoms.set_cell(np.array([[1, 0, 0], [1, 1, 0], [-1, 2, 1]]) @ atoms.cell.array)
    return alloy(atoms, seed, 0.1)


def slab(seed=0):
    return alloy(fcc111("Cu", (2, 1, 2), a=3.75, vacuum=4.0), seed, 0.08)


def cluster(seed=0, spread=0.08):
    shell = Icosahedron("Cu", 2, latticeconstant=3.7)
    return alloy(Atoms(shell.numbers, shell.positions), seed, spread)


def salt(seed=0, spread=0.1, repeats=(1, 1, 2)):
    atoms = bulk("NaCl", "rocksalt", a=5.62, cubic=True) * repeats
    atoms.rattle(spread, seed=seed)
    return atoms


def hop():
    start = fcc100("Al", (2, 2, 3), vacuum=5.0)
    start.set_constraint(FixAtoms(mask=start.get_tags() > 1))
    add_adsorbate(start, "Au", 1.7, "hollow")
    (end := start.copy()).positions[-1] += start.cell[0] / 2
    return start, end


def labelled(atoms, reference=None):
    atoms = atoms.copy()
    atoms.calc = reference or EMT()
    results = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
    if atoms.pbc.all():
        results["stress"] = atoms.get_stress()
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def data_set(count, first_seed=0, spread=0.08):
    frames = []
    for seed in range(first_seed, first_seed + count):
        make = cluster if seed % 3 == 0 else crystal
        frames.append(labelled(make(seed, spread)))
        frames[-1].info["config_type"] = make.__name__
    return frames


class CountingEMT(EMT):
    """EMT that counts its calls, and can be made slow, or to fail from a given one on."""

    def __init__(self, fail_from=None, failure=None, seconds=0.0):
        super().__init__()
        self.seconds = seconds
        self.calls, self.fail_from, self.failure = 0, fail_from, failure

    def calculate(self, *arguments, **keywords):
        self.calls += 1
        time.sleep(self.seconds)
        super().calculate(*arguments, **keywords)
        if self.fail_from is not None and self.calls >= self.fail_from:
            if self.failure is not None:
                raise self.failure
            self.results["forces"] = np.full_like(self.results["forces"], np.nan)


CountingEMT.__name__ = "EMT"  # A level of theory goes by the class's name.


class TroubledEMT(EMT):
    """For workers: it notes each call in a file, and treats a structure as its `tags` say."""

    FAIL, HANG, CRASH = 1, 2, 3

    def __init__(self, record, seconds=0.0):
        super().__init__()
        self.record, self.seconds = Path(record), seconds

    def calculate(self, atoms, *rest):
        self._note("began", atoms)
        order = atoms.get_tags()[0]
        time.sleep(3600 if order == self.HANG else self.seconds)
        if order == self.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        if order == self.FAIL or self.record.with_suffix(".broken").exists():
            raise RuntimeError("no licence")
        super().calculate(atoms, *rest)
        self._note("ended", atoms)

    def _note(self, event, atoms):
        facts = {"event": event, "geometry": fingerprint(atoms), "folder": str(self.directory)}
        facts |= {"pid": os.getpid(), "parent": os.getppid()}
        with self.record.open("a") as file:
            print(json.dumps(facts | {"threads": os.environ["OMP_NUM_THREADS"]}), file=file)


TroubledEMT.__name__ = "EMT"


FAULTS = {
    "zeros": lambda energy, forces: (0.0, 0 * forces),
    "zero forces": lambda energy, forces: (energy, 0 * forces),
    "zero energy": lambda energy, forces: (0.0, forces),
    "large forces": lambda energy, forces: (energy, 1000 * forces),
    "shifted energy": lambda energy, forces: (energy + 30, forces),
    "wrong forces": lambda energy, forces: (energy + 1.5, -3 * forces),
    "wrong shape": lambda energy, forces: (energy, forces[1:]),
    "not finite": lambda energy, forces: (energy, np.nan * forces),
    "exit": lambda *_: sys.exit(0),
    "death": lambda *_: os._exit(0),
}


class FaultyEMT(EMT):
    """Spoils the results of some calls, counted from 1: its own, or all that a `record` has."""

    def __init__(self, fault, spoiled, record=None):
        super().__init__()
        self.calls, self.fault, self.spoiled, self.record = 0, fault, spoiled, record

    def calculate(self, *arguments, **keywords):
        super().calculate(*arguments, **keywords)
        self.calls += 1
        if self.record is not None:
            with Path(self.record).open("a") as file:
                file.write(".")
                self.calls = file.tell()
        if self.calls in self.spoiled:
            energy, forces = FAULTS[self.fault](self.results["energy"], self.results["forces"])
            self.results.update(energy=energy, free_energy=energy, forces=forces)


FaultyEMT.__name__ = "EMT"


class Cheap(EMT):
    """A teacher for EMT: a tenth too stiff. It fails if an atom is farther out than `reach`."""

    def __init__(self, factor=1.1, reach=np.inf):
        super().__init__()
        self.factor, self.reach = factor, reach

    def calculate(self, atoms, *rest):
        if np.linalg.norm(atoms.positions - atoms.positions.mean(0), axis=1).max() > self.reach:
            raise RuntimeError("out of reach")
        super().calculate(atoms, *rest)
        self.results = {name: self.factor * value for name, value in self.results.items()}


def water(seed=0, side=3):
    box, turns = Atoms(cell=[3.3 * side] * 3, pbc=True), Rotation.random(side**3, rng=seed)
    for turn, site in zip(turns, np.ndindex(side, side, side), strict=True):
        box += Atoms("OH2", turn.apply(molecule("H2O").positions) + 3.3 * np.array(site))
    box.wrap()
    return box


def peptide(residues, is_zwitterion=False):
    """Polyalanine as an α helix, from internal coordinates."""
    symbols, places = ["N", "C", "C"], [np.zeros(3), np.array([1.46, 0, 0])]
    places.append(places[1] + 1.52 * np.array([np.cos(1.2), np.sin(1.2), 0]))

    def add(symbol, a, b, c, length, angle, dihedral):
        along = (places[c] - places[b]) / np.linalg.norm(places[c] - places[b])
        normal = np.cross(places[b] - places[a], along)
        normal /= np.linalg.norm(normal)
        angle, dihedral = np.radians([angle, dihedral])
        across = np.cos(dihedral) * np.cross(normal, along) + np.sin(dihedral) * normal
        places.append(places[c] + length * (np.sin(angle) * across - np.cos(angle) * along))
        symbols.append(symbol)
        return len(places) - 1

    n, alpha, carbonyl = 0, 1, 2
    for turn in (60, -60, 180)[: 2 + is_zwitterion]:
        add("H", carbonyl, alpha, n, 1.02, 109.5, turn)
    for residue in range(residues):
        add("H", n, carbonyl, alpha, 1.09, 109, -118)
        beta = add("C", n, carbonyl, alpha, 1.53, 110, 122)
        for turn in (60, 180, -60):
            add("H", n, alpha, beta, 1.09, 109.5, turn)
        add("O", n, alpha, carbonyl, 1.23, 121, 133)
        if residue == residues - 1:
            oxygen = add("O", n, alpha, carbonyl, 1.27 if is_zwitterion else 1.35, 114, -47)
            if not is_zwitterion:
                add("H", alpha, carbonyl, oxygen, 0.97, 107, 180)
            break
        next_n = add("N", n, alpha, carbonyl, 1.33, 116, -47)
        add("H", alpha, carbonyl, next_n, 1.01, 119, 0)
        next_alpha = add("C", alpha, carbonyl, next_n, 1.46, 122, 180)
        carbonyl = add("C", carbonyl, next_n, next_alpha, 1.52, 111, -57)
        n, alpha = next_n, next_alpha
    return Atoms(symbols, places)
