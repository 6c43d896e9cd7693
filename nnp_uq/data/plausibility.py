"""Whether labels can be those of matter, in Å and eV, and agree with each other."""

import math
from collections.abc import Sequence

import numpy as np
from ase import units
from ase.data import chemical_symbols

from nnp_uq.data.frames import Frame
from nnp_uq.data.source import Source
from nnp_uq.data.state import own_state
from nnp_uq.data.units import Quantity, factor
from nnp_uq.errors import InputError

_SAMPLE = 50
# The most that bonds pull with, in eV/Å and eV/Å³. Only nuclei that are pressed together give more.
_STRONGEST: dict[Quantity, float] = {"forces": 20.0, "stress": 1.0}
# One frame may pass its limit, which is an estimate, but not this many times.
_MARGIN = 10
# Of a frame's largest value: they choose among the units that a file may be in.
_TYPICAL = {"forces": 2.0, "stress": 0.02}
_OTHER_UNITS = {
    "forces": ("kcal/mol/angstrom", "kJ/mol/angstrom", "meV/angstrom"),
    "stress": ("GPa", "kbar", "bar"),
}
# Ziegler, Biersack and Littmark's screening of two nuclei: shares, and their decay rates.
_SCREENING = np.array([[0.1818, 0.5099, 0.2802, 0.02817], [3.2, 0.9423, 0.4029, 0.2016]])
_REPULSION_RANGE = 3.0  # Å
# Of an atom with all its electrons, in hartree: Thomas and Fermi's energy with two corrections.
_Z = np.arange(len(chemical_symbols))
_ATOM_ENERGIES = -0.7687 * _Z ** (7 / 3) + 0.5 * _Z**2 - 0.2699 * _Z ** (5 / 3)
# Over a step this short, in Å, the mean force gives the change in energy.
_SHORT_STEP = 0.1
# In eV per atom. Carbon and tungsten, the most strongly bound, have about 9.
_STRONGEST_BINDING, _WEAKEST_BINDING = -15.0, 3.0
# In eV per atom: two calculations of one structure agree better than this.
_SAME_ENERGY = 0.01


def check_labels(frames: Sequence[Frame], source: Source) -> None:
    """Refuse a file's labels if they are in another unit, or are those of no matter."""
    for quantity in _STRONGEST:
        _check_size([f for f in frames if getattr(f, quantity) is not None], quantity, source)
    if not source.fixes_units:
        _check_energies([frame for frame in frames if frame.energy is not None], source)
        _check_work(frames, source)


def _check_size(frames: Sequence[Frame], quantity: Quantity, source: Source) -> None:
    if not frames:
        return
    sizes = np.array([np.abs(getattr(frame, quantity)).max() for frame in frames])
    unit, typical = "eV/Å" if quantity == "forces" else "eV/Å³", float(np.median(sizes))

    def excess(index: int) -> float:
        is_small = sizes[index] < _STRONGEST[quantity]
        return 0.0 if is_small else sizes[index] / _limit(frames[index], quantity)

    if not source.fixes_units and np.median([excess(i) for i in _sample(len(frames))]) > 1:
        fault = (
            f"its {quantity} typically reach{'es' * (quantity == 'stress')} {typical:.4g} {unit}"
        )
        fault += ", which no matter has at these distances"
        if quantity not in source.known_units and not (
            quantity == "forces" and "energy" in source.known_units
        ):
            raise InputError(f"{source.path}: {fault}. {_likely_unit(typical, quantity)}")
        source.note(f"{fault}: check the unit")
    for index in np.flatnonzero(sizes > _MARGIN * _STRONGEST[quantity]).tolist():
        if excess(index) > _MARGIN:
            raise InputError(
                f"{frames[index].origin}: no matter has {quantity} of {sizes[index]:.4g} {unit} "
                "at these distances. Remove the frame, or check the unit"
            )


def _likely_unit(size: float, quantity: Quantity) -> str:
    def distance(unit: str) -> float:
        return abs(math.log(abs(size * factor(unit, quantity)) / _TYPICAL[quantity]))

    first, second = sorted(_OTHER_UNITS[quantity], key=distance)[:2]
    flags = f"--{quantity}-unit {first}"
    if quantity == "forces":
        flags = f"--energy-unit {first.removesuffix('/angstrom')} {flags}"
    return f"The unit is likely {first}, or else {second}: give it, as in {flags}"


def _limit(frame: Frame, quantity: Quantity) -> float:
    """What bonds pull with, and what the nuclei would push with if there were no bonds."""
    numbers, first, second, vectors, _ = frame.pairs(_REPULSION_RANGE)
    one, other, distances = numbers[first], numbers[second], np.linalg.norm(vectors, axis=1)
    scaled = distances * (one**0.23 + other**0.23) / (0.8854 * units.Bohr)
    decays = np.outer(scaled, _SCREENING[1])
    screened = ((1 + decays) * np.exp(-decays)) @ _SCREENING[0]
    pushes = units.Hartree * units.Bohr * one * other / distances**2 * screened
    if quantity == "forces":
        return _STRONGEST[quantity] + float(pushes.max(initial=0))
    return _STRONGEST[quantity] + float(pushes @ distances) / (3 * frame.atoms.cell.volume)


def _check_energies(frames: Sequence[Frame], source: Source) -> None:
    if not frames:
        return
    energies = np.array([frame.energy for frame in frames])
    depths = energies / [_ATOM_ENERGIES[frame.atoms.numbers].sum() for frame in frames]
    # Relativity and bonds deepen an energy by a quarter at most.
    if (depths > 2 * units.Hartree).any():
        likely = min(
            ("kcal/mol", "kJ/mol", "meV"),
            key=lambda unit: abs(math.log(depths.max() * factor(unit, "energy") / units.Hartree)),
        )
        raise InputError(
            f"{frames[depths.argmax()].origin}: an energy of {energies[depths.argmax()]:.6g} eV "
            f"is far below that of its atoms with all their electrons. If the unit is {likely}, "
            f"give --energy-unit {likely}"
        )
    # With core potentials this can be chance, so it is no error.
    if "energy" not in source.known_units and abs(np.median(depths) - 1) < 0.02:
        source.note(
            "its energies are taken as eV, but are just those of its atoms in hartree. "
            "If that is their unit, give --energy-unit hartree and --forces-unit"
        )


def _check_work(frames: Sequence[Frame], source: Source) -> None:
    """Where frames follow each other closely, the forces must explain the changes in energy."""
    rows = []
    for a, b in (frames[start : start + 2] for start in _sample(len(frames) - 1)):
        if a.energy is None or b.energy is None or a.forces is None or b.forces is None:
            continue
        if not (_is_same_system(a, b) and np.array_equal(a.atoms.cell, b.atoms.cell)):
            continue
        if np.abs(step := b.atoms.positions - a.atoms.positions).max() < _SHORT_STEP:
            rows.append((-np.vdot(a.forces + b.forces, step) / 2, b.energy - a.energy))
    if len(rows) < 5:
        return
    work, change = np.array(rows).T
    if not (work.any() and change.any()):
        return
    ratio = work @ change / (work @ work)
    is_proportional = np.linalg.norm(change - ratio * work) < 0.1 * np.linalg.norm(change)
    # Ry for hartree, or bohr for Å, is a factor of two: the smallest mistake that there is.
    if is_proportional and not 0.7 < ratio < 1.4:
        cause = (
            "If they are gradients, put a minus before their unit, as in --forces-unit=-eV/angstrom"
            if ratio < 0
            else "One of them is in another unit: give --energy-unit and --forces-unit"
        )
        raise InputError(
            f"{source.path}: its energies and forces contradict each other: from frame to frame "
            f"the energy changes by {ratio:.3g} times the work of the forces. {cause}"
        )


def conflicting_energies(frames: Sequence[Frame]) -> str | None:
    """A message, if one structure has two energies."""
    seen: dict[int, Frame] = {}
    for frame in frames:
        if frame.energy is None or len(frame) == 1:
            continue
        first = seen.setdefault(hash(frame.atoms.positions.tobytes()), frame)
        gap = abs(frame.energy - (first.energy or 0.0))
        is_apart = gap > _SAME_ENERGY * len(frame)
        if is_apart and first.atoms == frame.atoms and _is_same_system(first, frame):
            return (
                f"{first.origin} and {frame.origin} are one structure, with energies {gap:.3g} eV "
                "apart: are they of one level of theory?"
            )
    return None


def isolated_energies(frames: Sequence[Frame]) -> dict[int, float]:
    """Of the neutral lone atoms, which must be of the same level of theory as the other frames."""
    energies: dict[int, float] = {}
    for frame in frames:
        if frame.is_isolated_atom and frame.energy is not None and not is_charged(frame):
            number = int(frame.atoms.numbers[0])
            if abs(energies.setdefault(number, frame.energy) - frame.energy) > 1e-3:
                raise InputError(
                    f"{frame.origin}: a second, different energy for a lone "
                    f"{chemical_symbols[number]} atom"
                )
    if energies:
        _check_binding(frames, energies)
    return energies


def is_charged(frame: Frame) -> bool:
    return bool(own_state(frame.atoms).charge)


def _check_binding(frames: Sequence[Frame], energies: dict[int, float]) -> None:
    lone = np.full(len(chemical_symbols), np.nan)
    lone[list(energies)] = list(energies.values())
    # The lowest frame of each set of elements is bound, unless its atoms are pressed together.
    lowest: dict[bytes, tuple[float, str]] = {}
    for frame in frames:
        if frame.energy is None or frame.is_isolated_atom or is_charged(frame):
            continue
        if frame.forces is not None and np.abs(frame.forces).max() > _STRONGEST["forces"]:
            continue
        numbers = frame.atoms.numbers
        found = (frame.energy - lone[numbers].sum()) / len(frame), frame.origin
        if not np.isnan(found[0]):
            key = np.unique(numbers).tobytes()
            lowest[key] = min(found, lowest.get(key, found))
    for binding, origin in lowest.values():
        if not _STRONGEST_BINDING < binding < _WEAKEST_BINDING:
            raise InputError(
                f"{origin} lies {abs(binding):.4g} eV per atom "
                f"{'below' if binding < 0 else 'above'} its lone atoms, and no bond explains that: "
                "the isolated-atom energies are of another code or level of theory. "
                "Remove them, or give --offsets fitted"
            )


def _is_same_system(a: Frame, b: Frame) -> bool:
    one, other = a.atoms, b.atoms
    return (
        np.array_equal(one.numbers, other.numbers)
        and own_state(one) == own_state(other)
        and np.array_equal(one.get_initial_magnetic_moments(), other.get_initial_magnetic_moments())
    )


def _sample(count: int) -> range:
    return range(0, count, max(1, count // _SAMPLE))
