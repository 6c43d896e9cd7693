"""What a learning run and the first rank of its LAMMPS tell each other."""

from typing import Any, NamedTuple

import numpy as np

# The columns of a step's table, which has a row for each atom in the order of their IDs.
NUMBER, MASS, POSITION, VELOCITY, FORCE = 0, 1, slice(2, 5), slice(5, 8), slice(8, 11)
ENERGY, EPISTEMIC, ALEATORIC, BASE_EPISTEMIC, CHARGE, COLUMNS = range(11, 17)


class Plan(NamedTuple):
    """The run's first word."""

    script: str
    elements: tuple[str, ...]
    cutoff: float
    place: dict[str, Any] | None  # of the `Halted` to go on from


class Step(NamedTuple):
    """LAMMPS needs forces, and this is what its model says. Without one, that is all zeros."""

    table: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray
    virial: np.ndarray  # stress × volume
    elapsed: float  # fs since the last one; 0 outside dynamics
    fixes: tuple[str, ...] = ()  # the commands of those that act on the atoms


class Amendment(NamedTuple):
    """What LAMMPS is to use instead."""

    forces: np.ndarray
    energies: np.ndarray
    epistemic: np.ndarray
    virial: np.ndarray  # the change in it


class Reply(NamedTuple):
    amendment: Amendment | None
    model: str | None  # a new one for the steps to come
    restart: str | None  # a file to write, as soon as a `run` can halt
    charge: int  # of the box


class Halted(NamedTuple):
    """The restart file is written. The answer is whether to go on."""

    place: dict[str, Any]  # as JSON; empty once the script has ended
