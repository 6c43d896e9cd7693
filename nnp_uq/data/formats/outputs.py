"""Programs' outputs that ASE reads, with what it overlooks: failed SCF cycles, charge and spin."""

import io
import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import ase.io
from ase import Atoms, units
from ase.io.aims import get_header_chunk, read_aims_output
from ase.io.formats import ioformats

from nnp_uq.data.conventions import adopt_isotopes
from nnp_uq.data.fields import results_of, set_results
from nnp_uq.data.source import Source, listed
from nnp_uq.data.xyz import open_text
from nnp_uq.errors import InputError


class Program(NamedTuple):
    """Patterns in its output."""

    failure: str  # of an SCF cycle, printed no later than on the line of its energy
    energy: str  # once for each step
    charge: str = ""
    multiplicity: str = ""


PROGRAMS = {
    "abinit-out": Program(r"(?i)not enough SCF cycles to converge", r"^\s*etotal\s+-?\d"),
    "aims-output": Program(
        r"(?i)self-consistency cycle (did )?not converge", r"\| Total energy corrected"
    ),
    "castep-castep": Program(r"has not reached the groundstate", r"^Final energy"),
    "espresso-out": Program(r"convergence NOT achieved", r"^!+\s+total energy"),
    "gamess-us-out": Program(
        r"SCF IS UNCONVERGED",
        r"^\s*FINAL \S+ ENERGY IS",
        r"CHARGE OF MOLECULE\s*=\s*(-?\d+)",
        r"SPIN MULTIPLICITY\s*=\s*(\d+)",
    ),
    "gaussian-out": Program(
        r"Convergence criterion not met",
        r"SCF Done:",
        r"Charge =\s*(-?\d+) Multiplicity",
        r"Charge =\s*-?\d+ Multiplicity =\s*(\d+)",
    ),
    "gpaw-out": Program(r"Did not converge", r"^Extrapolated:"),
    "nwchem-out": Program(
        r"Calculation failed to converge",
        r"Total (DFT|SCF) energy =",
        r"^\s+[Cc]harge\s+[:=]\s+(-?\d+)(?:\.0+)?\s",
        r"Spin multiplicity:\s+(\d+)",
    ),
    "orca-output": Program(
        r"SCF NOT CONVERGED|Wavefunction not fully converged",
        r"FINAL SINGLE POINT ENERGY.*",
        r"Total Charge\s+Charge\s+\.+\s+(-?\d+)",
        r"Multiplicity\s+Mult\s+\.+\s+(\d+)",
    ),
}


_ORCA_ATOMS = re.compile(r"CARTESIAN COORDINATES \(ANGSTROEM\)\n-+\n((?:.*\S.*\n)+)")


def read_output(source: Source, form: str) -> list[Atoms]:
    program = PROGRAMS[form]
    with open_text(source.path, errors="replace") as file:
        text = file.read()
    structures, failed = [], []
    # ASE stops at the end of the first of Gaussian's jobs.
    for job in re.split(r"Normal termination of Gaussian.*", text):
        frames, faults = _frames(job, form), _failed_steps(job, program)
        _carry_cell(frames, job, form)
        if form == "espresso-out":
            _adopt_pw_masses(frames, job, source)
            faults = [any(each) for each in zip_longest(faults, _short_of_threshold(job))]
        failed += _per_frame(faults, frames, "energy")
        for key in ("charge", "multiplicity"):
            _declare(frames, key, getattr(program, key), job, source)
        if form == "gaussian-out":
            _drop_turned_forces(frames, job, source)
            _drop_turned_dipoles(frames, job)
        structures += frames
    drop_unconverged(structures, failed, source)
    for atoms in structures:  # GPAW's forces belong to a free energy that ASE sets aside.
        if "free energy" in (parts := getattr(atoms.calc, "energy_contributions", {})):
            entropy_term = parts["free energy"] - parts["extrapolated"]
            atoms.calc.results["free_energy"] = atoms.calc.results["energy"] + entropy_term
    return structures


def drop_unconverged(structures: Sequence[Atoms], failed: Sequence[bool], source: Source) -> None:
    """The structures stay, so that frames keep their numbers and can be labelled again."""
    indices = [index for index, is_failed in enumerate(failed) if is_failed]
    for index in indices:
        structures[index].calc = None
    if indices:
        source.note(f"the SCF did not converge, so there is no label in frame {listed(indices)}")


def _frames(text: str, form: str) -> list[Atoms]:
    # ASE would look for the bands of pw.x's failed step, and lose the steps before it.
    text = re.sub(r"End of self-consistent calculation(?=\s+convergence NOT)", "", text)
    # ASE needs a count of atoms that ORCA 4 prints only with a gradient.
    file = io.StringIO(
        _ORCA_ATOMS.sub(
            lambda rows: f"Number of atoms ... {len(rows[1].splitlines())}\n{rows[0]}", text
        )
    )
    stopped = InputError("its SCF did not converge, so it holds no label")
    has_failure = re.search(PROGRAMS[form].failure, text)
    try:
        if form == "aims-output":  # Its steps are sound even if the job ran out of time.
            frames = list(read_aims_output(file, slice(None), non_convergence_ok=True))
            for atoms in frames:  # ASE leaves their velocities in Å/ps.
                if "momenta" in atoms.arrays:
                    atoms.arrays["momenta"] /= 1000 * units.fs
        else:
            frames = list(ase.io.iread(file, ":", form))
    except Exception as error:
        if has_failure:
            raise stopped from error
        if not re.search(PROGRAMS[form].energy, text, re.MULTILINE):
            what = ioformats[form].description
            raise InputError(f"this {what} ends before its first energy") from error
        raise
    if has_failure and not frames:
        raise stopped
    return frames


def _carry_cell(frames: Sequence[Atoms], text: str, form: str) -> None:
    """A cell that stays as it is may be printed only once."""
    cell = get_header_chunk(io.StringIO(text)).initial_cell if form == "aims-output" else None
    for atoms in frames:
        if atoms.cell.rank:
            cell = atoms.cell
        elif cell is not None:
            atoms.cell, atoms.pbc = cell, True
            set_results(atoms, results_of(atoms))


def _adopt_pw_masses(frames: Sequence[Atoms], text: str, source: Source) -> None:
    table = re.search(r"atomic species +valence +mass.*\n((?:.*\S.*\n)+)", text)
    masses = dict(re.findall(r"(?m)^ *(\S+) +[\d.]+ +([\d.]+)", table[1])) if table else {}
    names = re.findall(r"(?m)^ *\d+ +(\S+) +tau\(", text)
    for atoms in frames:
        if len(own := [float(masses[n]) for n in names[: len(atoms)] if n in masses]) == len(atoms):
            adopt_isotopes(atoms, own, source)


def _short_of_threshold(text: str) -> list[bool]:
    """With scf_must_converge off, pw.x says of every cycle that it converged."""
    asked = re.findall(r"(?m)^\s+(?:scf )?convergence threshold\s*=\s*(\S+)", text)
    reached = re.findall(r"(?m)^!.*\n(?:.*\n){0,2}?.*scf accuracy\s*<\s*(\S+)", text)
    # Twice, since both are printed with few digits.
    return [float(each) > 2 * max(map(float, asked), default=math.inf) for each in reached]


def _failed_steps(text: str, program: Program) -> list[bool]:
    ends = [found.end() for found in re.finditer(program.energy, text, re.MULTILINE)]
    steps = (text[start:end] for start, end in zip([0, *ends], ends, strict=False))
    return [bool(re.search(program.failure, step)) for step in steps]


def _per_frame(faults: Sequence[bool], frames: Sequence[Atoms], result: str) -> list[bool]:
    """Where steps and frames cannot be paired, one step's fault is every frame's."""
    have = [result in results_of(atoms) for atoms in frames]
    remaining = iter(faults if len(faults) == sum(have) else [any(faults)] * len(frames))
    return [has and next(remaining) for has in have]


def _declare(frames: Sequence[Atoms], key: str, pattern: str, text: str, source: Source) -> None:
    values = {int(value) for value in re.findall(pattern, text, re.MULTILINE)} if pattern else set()
    if len(values) > 1:
        source.note(f"it has more than one {key}, so its frames are given none")
    for atoms in frames if len(values) == 1 else ():
        atoms.info[key] = min(values)


def _drop_turned_forces(frames: Sequence[Atoms], text: str, source: Source) -> None:
    """Gaussian gives forces in the input's axes, and may print positions in its own alone."""
    steps = text.split("Forces (Hartrees/Bohr)")[:-1]
    turned = [not re.search(r"(Input|Z-Matrix) orientation:", step) for step in steps]
    for atoms, is_turned in zip(frames, _per_frame(turned, frames, "forces"), strict=True):
        if is_turned:
            set_results(atoms, {k: v for k, v in results_of(atoms).items() if k != "forces"})
            source.note(
                "forces are dropped where it has positions in the standard orientation only, "
                "since they are in other axes: run Gaussian with NoSymm or Geom=PrintInputOrient"
            )


def _drop_turned_dipoles(frames: list[Atoms], text: str) -> None:
    """Gaussian gives them in its own axes, where the positions are read in the input's."""
    if "Standard orientation:" in text and re.search(r"(Input|Z-Matrix) orientation:", text):
        for atoms in frames:
            set_results(atoms, {k: v for k, v in results_of(atoms).items() if k != "dipole"})
