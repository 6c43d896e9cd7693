"""Telling an absurd result from a surprising one.

A reference can end well and return nonsense: a parser's zeros, another unit, another run's energy.
A real surprise has an energy and forces that belong together, at a size that matter can have.
"""

from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import Pairs

# No bond pulls with a fifth of this, in eV/Å. Atoms that are squeezed together may push harder.
_MOST_FORCE = 100.0
_MOST_STRESS = 5.0  # eV/Å³, or 800 GPa
# Of what a calibrated model expects, error bar included. Its worst misses are a fifth of that.
_MOST_SURPRISE = 100.0
# An unexpected or uncertain force does work over this length at most, in Å, and a stress over
# this strain.
_REACH, _STRAIN = 1.0, 0.3
# An energy may also be off by this many error bars, and by so many eV in all and for each atom.
_BARS, _SLACK, _SLACK_PER_ATOM = 5.0, 1.0, 0.05
_BONDED = 1.3  # in sums of covalent radii
# Atoms displaced by about this much, in bond lengths, have lost the symmetry that cancels forces.
_ASYMMETRY = 0.005
# Between structures within this many Å, the forces at the two ends foretell the energy.
_NEAR = 0.5


class Step(NamedTuple):
    """From one label to another of the same atoms."""

    moves: np.ndarray  # beyond those of the cell's strain
    # The changes in energy that they foretell, by the trapezoid rule.
    by_forces: float
    by_stress: float

    @classmethod
    def between(cls, known: Frame, new: Frame) -> "Step | None":
        """None if they are too far apart."""
        before, after = known.atoms, new.atoms
        if not np.array_equal(before.numbers, after.numbers) or any(before.pbc != after.pbc):
            return None
        moments = before.get_initial_magnetic_moments(), after.get_initial_magnetic_moments()
        if not np.array_equal(*moments) or known.charge != new.charge:
            return None
        if known.energy is None or known.forces is None or new.forces is None:
            return None
        moves, work = after.positions - before.positions, 0.0
        if before.pbc.any() and not np.array_equal(before.cell, after.cell):
            if known.stress is None or new.stress is None:
                return None
            strain = np.linalg.solve(before.cell, after.cell - before.cell)
            moves -= before.positions @ strain
            shears = (strain + strain.T)[[1, 0, 0], [2, 2, 1]]
            work = before.cell.volume * (known.stress + new.stress) @ [*strain.diagonal(), *shears]
            if abs(after.cell - before.cell).max() > _NEAR:
                return None
        if np.linalg.norm(moves, axis=1).max() > _NEAR:
            return None
        return cls(moves, -((known.forces + new.forces) * moves).sum() / 2, work / 2)


class Expectation(NamedTuple):
    """What the result should be near, by a model or by a label of a structure close by."""

    energy: float
    forces: np.ndarray
    stress: np.ndarray | None
    energy_bar: float = 0.0
    force_bars: np.ndarray | None = None  # of each atom
    row: int | None = None  # of that label

    @classmethod
    def from_neighbour(cls, known: Frame, row: int, new: Frame) -> "Expectation | None":
        """From the label in that row. None if it is too far away."""
        if (step := Step.between(known, new)) is None:
            return None
        assert known.energy is not None and known.forces is not None
        energy = known.energy + step.by_forces + step.by_stress
        return cls(energy, known.forces, known.stress, row=row)


def objection(result: Frame, expected: Expectation | None = None) -> str | None:
    """Why the result cannot be right, if it cannot."""
    radii = covalent_radii[result.atoms.numbers]
    pairs = result.pairs(2 * _BONDED * radii.max())
    closeness = (radii[pairs.first] + radii[pairs.second]) / np.linalg.norm(pairs.vectors, axis=1)
    reason = _zeros(result, pairs, closeness) or _too_large(result, pairs, closeness)
    return reason or (_unexplained(result, expected) if expected else None)


def _zeros(result: Frame, pairs: Pairs, closeness: np.ndarray) -> str | None:
    weights = np.clip(closeness - 1 / _BONDED, 0, None)
    if not weights.any():
        return None
    if result.energy == 0:
        return "its energy is exactly zero"
    pulls = weights[:, None] * pairs.vectors / np.linalg.norm(pairs.vectors, axis=1)[:, None]
    lopsided = np.zeros((len(result), 3))
    np.add.at(lopsided, pairs.first, pulls)
    np.add.at(lopsided, pairs.second, -pulls)
    # A pair can sit at its very minimum.
    if len(result) > 2 and not np.any(result.forces) and abs(lopsided).max() > _ASYMMETRY:
        return "its forces are all exactly zero, and no symmetry makes them so"
    return None


def _too_large(result: Frame, pairs: Pairs, closeness: np.ndarray) -> str | None:
    squeeze = np.ones(len(result))
    for ends in (pairs.first, pairs.second):
        np.maximum.at(squeeze, ends, closeness**6)
    lengths = np.linalg.norm(np.asarray(result.forces), axis=1)
    atom = int((lengths / squeeze).argmax())
    if lengths[atom] > _MOST_FORCE * squeeze[atom]:
        return f"atom {atom} has a force of {lengths[atom]:.3g} eV/Å, and nothing is that close"
    stress = 0.0 if result.stress is None else abs(result.stress).max()
    if stress > _MOST_STRESS * squeeze.max():
        return f"its stress is {stress:.3g} eV/Å³, which no matter of that density has"
    return None


def _unexplained(result: Frame, expected: Expectation) -> str | None:
    assert result.energy is not None and result.forces is not None
    largest, usual = (np.linalg.norm(f, axis=1).max() for f in (result.forces, expected.forces))
    bars = expected.force_bars
    if bars is not None and largest > max(_MOST_SURPRISE * (usual + bars.max()), _MOST_FORCE / 10):
        return f"its forces reach {largest:.3g} eV/Å, where the model expects {usual:.2g}"
    surprises = np.linalg.norm(result.forces - expected.forces, axis=1)
    allowed = _REACH * (surprises.sum() + (0 if bars is None else bars.sum()))
    if result.stress is not None and expected.stress is not None:
        surprise = np.linalg.norm(result.stress - expected.stress)
        allowed += _STRAIN * result.atoms.cell.volume * surprise
    allowed += _BARS * expected.energy_bar + _SLACK + _SLACK_PER_ATOM * len(result)
    if abs(gap := result.energy - expected.energy) > allowed:
        witness = "the model" if expected.row is None else f"the label in row {expected.row}"
        return (
            f"its energy is {abs(gap):.3g} eV from what {witness} leads one to expect, "
            f"and its forces explain {allowed:.2g} at most"
        )
    return None
