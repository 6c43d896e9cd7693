"""What is measured on a stream of frames, and what comes of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from ase import Atoms

from nnp_uq.analysis.series import BLOCKS


class Snapshot(NamedTuple):
    positions: np.ndarray  # never wrapped into the cell
    momenta: np.ndarray
    forces: np.ndarray
    cell: np.ndarray
    energy: float
    charges: np.ndarray | None = None
    dipole: np.ndarray | None = None
    follows_label: bool = False  # Since the last frame, the reference or a new model has spoken.


class Sampling(NamedTuple):
    """How the frames were made. None stands for what is not known, or was not held."""

    atoms: Atoms
    frames: int
    spacing: float | None = None  # fs between frames
    friction: float | None = None  # 1/fs
    kelvin: float | None = None
    pressure: float | None = None  # GPa

    def block_of(self, frame: int) -> int:
        return frame * BLOCKS // self.frames


class Grid(NamedTuple):
    name: str
    unit: str
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Estimate:
    """A number or, on a `grid`, a curve. 1.96 times an error is half of a 95% interval."""

    name: tuple[str, ...]
    unit: str
    value: Any
    error: Any
    grid: Grid | None = None
    details: dict[str, Any] = field(default_factory=dict)
    # Of a plain average: its value for one structure and its potential energy.
    of_structure: Callable[[Atoms, float], Any] | None = None
    model_error: Any = None
    model_error_from: Literal["reference", "models"] | None = None
    shift: Any = None  # that the reference's checks would add to the value


class Refusal(NamedTuple):
    """What the frames cannot give, and what would."""

    name: tuple[str, ...]
    why: str
    longer: float | None = None  # a factor on the run's length
    spacing: float | None = None  # fs between frames, at most
    needs: Literal["no friction", "weak friction", "pressure", "conditions"] | None = None


class Observable(Protocol):
    """What it chooses from its first run, such as a cutoff or a band, it keeps for later ones."""

    def begin(self) -> None: ...

    def add(self, frame: int, snapshot: Snapshot) -> None: ...

    def results(self) -> Iterator[Estimate | Refusal]: ...


def sampled_atoms(atoms: Atoms, most: int) -> np.ndarray:
    """Spread evenly over each element's, so that a large box takes no more memory."""
    kinds = [np.flatnonzero(atoms.numbers == number) for number in np.unique(atoms.numbers)]
    return np.sort(np.concatenate([own[:: -(-len(own) * len(kinds) // most)] for own in kinds]))


def by_element(atoms: Atoms, among: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of those atoms."""
    symbols = np.array(atoms.get_chemical_symbols())
    return {str(each): among & (symbols == each) for each in dict.fromkeys(symbols[among])}
