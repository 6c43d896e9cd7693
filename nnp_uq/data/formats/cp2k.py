"""CP2K's output of one structure, and the folder of a run of several steps."""

import re
from pathlib import Path

import numpy as np
from ase import Atoms, units

from nnp_uq.data.fields import set_results
from nnp_uq.data.formats.outputs import drop_unconverged
from nnp_uq.data.formats.through_dpdata import read_labelled
from nnp_uq.data.source import Source
from nnp_uq.data.xyz import open_text, parse_xyz_frame, split_xyz
from nnp_uq.errors import InputError

POSITIONS = "*-pos-*.xyz"
_ENERGY, _FAILURE = r"ENERGY\| Total FORCE_EVAL.*\s(\S+)\n", "SCF run NOT converged"
# A share: dpdata's hartree is not quite ASE's.
_SAME_ENERGY = 2e-8


def read_output(source: Source) -> list[Atoms]:
    text = _text(source.path)
    if len(re.findall(_ENERGY, text)) > 1:
        raise InputError("it is CP2K's log of several steps: name the folder of its run")
    if _has_failed(text):
        raise InputError("its SCF did not converge, so it holds no label")
    try:
        structures = read_labelled(source, "cp2k/output", "CP2K's output")
    except AssertionError as error:
        raise InputError(
            f"dpdata {error}: CP2K must have finished, with PRINT_LEVEL MEDIUM and &FORCES ON"
        ) from error
    return _as_it_ran(structures, text, source)


def read_run(source: Source) -> list[Atoms]:
    folder, source.fixes_units = source.path, True
    logs = map(_text, sorted([*folder.glob("*.log"), *folder.glob("*.out")]))
    text, (positions, *others) = "".join(t for t in logs if "CP2K|" in t), folder.glob(POSITIONS)
    if others or not text:
        raise InputError("a CP2K run needs one file of positions, and its log as .log or .out")
    if (forces := positions.with_name(positions.name.replace("-pos-", "-frc-"))).exists():
        structures = _from_trajectories(positions, forces, text, source)
    else:
        try:
            structures = read_labelled(source, "cp2k/aimd_output", "a CP2K run without forces")
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"it has no {forces.name}, and dpdata cannot take the forces from its log. "
                "Have CP2K print &MOTION/PRINT/FORCES, or convert it with cp2kdata"
            ) from error
    # By their energies, since a run may save only some of its steps.
    *parts, _ = re.split(_ENERGY, text)
    steps = zip(parts[::2], parts[1::2], strict=True)
    failed = [float(energy) for step, energy in steps if _has_failed(step)]
    energies = [atoms.calc.results["energy"] / units.Hartree for atoms in structures]
    faults = [bool(np.isclose(energy, failed, _SAME_ENERGY).any()) for energy in energies]
    drop_unconverged(structures, faults, source)
    return _as_it_ran(structures, text, source)


def _from_trajectories(positions: Path, forces: Path, text: str, source: Source) -> list[Atoms]:
    by_step = {frame.info["i"]: frame.positions for frame in _frames(forces)}
    if is_held := bool(by_step) and not np.any([*by_step.values()], axis=(0, 2)).all():
        source.note("its forces are dropped, since CP2K prints zeros for atoms that are held")
    structures, cells = _frames(positions), _cells(source.path, text)
    for atoms in structures:
        step, results = atoms.info["i"], {"energy": atoms.info.pop("E") * units.Hartree}
        if (cell := cells.get(step, cells.get(None))) is None:
            raise InputError(f"it has no cell for step {step}: have CP2K print &MOTION/PRINT/CELL")
        if step in by_step and not is_held:
            results["forces"] = by_step[step] * units.Hartree / units.Bohr
        atoms.cell = cell
        set_results(atoms, results)
    source.note("assuming CP2K's default units in its XYZ files: Å and hartree/bohr")
    return structures


def _cells(folder: Path, text: str) -> dict[int | None, np.ndarray]:
    """By step, or under None if the cell stays the same."""
    if path := next(folder.glob("*.cell"), None):
        return {int(row[0]): row[2:11].reshape(3, 3) for row in np.loadtxt(path, ndmin=2)}
    rows = re.findall(r"CELL\| Vector . \[angstrom\]:\s+(\S+)\s+(\S+)\s+(\S+)", text)
    if not rows or re.search(r"(?i)(ensemble|run) type\s+(NP|MSST|CELL_OPT)", text):
        return {}
    return {None: np.array(rows[:3], float)}


def _as_it_ran(structures: list[Atoms], text: str, source: Source) -> list[Atoms]:
    axes = re.findall(r"(?:POISSON|CELL)\| Periodicity\s+(\w+)", text)
    state = dict(re.findall(r"DFT\| (Charge|Multiplicity)\s+(-?\d+)", text))
    for atoms in structures:
        atoms.pbc = [all(axis in each for each in axes) for axis in "XYZ"]
        atoms.info.update({name.lower(): int(value) for name, value in state.items()})
    if "STRESS|" in text and not any("virial" in atoms.info for atoms in structures):
        source.note("its stress is not read, as this version of CP2K prints it")
    return structures


def _has_failed(step: str) -> bool:
    """An outer loop may converge after an inner one has not."""
    return _FAILURE in step and "SCF run converged" not in step.rpartition(_FAILURE)[2]


def _frames(path: Path) -> list[Atoms]:
    return [parse_xyz_frame(text, f"{path}, frame {i}") for i, text in enumerate(split_xyz(path))]


def _text(path: Path) -> str:
    with open_text(path, errors="replace") as file:
        return file.read()
