"""A structure with the labels that it has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from nnp_uq.data.pairs import Pairs, find_pairs
from nnp_uq.data.state import own_state
from nnp_uq.errors import InputError

# A small frame's search costs a good part of its training step. A large one's costs little, and
# its pairs would fill the memory.
_MOST_KEPT_PAIRS = 400


@dataclass(frozen=True, eq=False)
class Frame:
    atoms: Atoms
    energy: float | None = None
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None  # Voigt order
    origin: str = "a frame"  # how messages name it
    dipole: np.ndarray | None = None  # e Å, of a molecule
    charges: np.ndarray | None = None  # e, by whichever partition
    _pairs: dict[float, Pairs] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.atoms)

    @property
    def config_type(self) -> str:
        return str(self.atoms.info.get("config_type", "default"))

    @property
    def charge(self) -> int:
        return own_state(self.atoms).charge or 0

    @property
    def is_labelled(self) -> bool:
        return not (self.energy is None and self.forces is None and self.stress is None)

    @property
    def is_isolated_atom(self) -> bool:
        named = self.config_type.lower().replace("_", "") == "isolatedatom"
        return len(self) == 1 and (named or not self.atoms.pbc.any())

    def pairs(self, cutoff: float, keep: bool = False) -> Pairs:
        if (pairs := self._pairs.get(cutoff)) is None:
            with naming(self.origin):
                pairs = find_pairs(self.atoms, cutoff)
            if keep or len(pairs.first) <= _MOST_KEPT_PAIRS:
                self._pairs[cutoff] = pairs
        return pairs

    def less(self, energy: float, forces: np.ndarray, stress: np.ndarray | None) -> "Frame":
        """With these taken from the labels that it has."""
        own, theirs = (self.energy, self.forces, self.stress), (energy, forces, stress)
        rest: list[Any] = [a if a is None else a - b for a, b in zip(own, theirs, strict=True)]  # type: ignore[operator]
        frame = replace(self, energy=rest[0], forces=rest[1], stress=rest[2])
        object.__setattr__(frame, "_pairs", self._pairs)
        return frame

    def results(self) -> dict[str, float | np.ndarray]:
        """The labels as an ASE calculator would hold them."""
        labels = {
            "energy": self.energy,
            "free_energy": self.energy,
            "forces": self.forces,
            "stress": self.stress,
            "dipole": self.dipole,
            "charges": self.charges,
        }
        return {name: value for name, value in labels.items() if value is not None}

    def to_atoms(self) -> Atoms:
        atoms = self.atoms.copy()
        atoms.calc = SinglePointCalculator(atoms, **self.results())
        return atoms


def elements_of(frames: Sequence[Frame]) -> list[int]:
    return sorted({number for frame in frames for number in frame.atoms.numbers.tolist()})


@contextmanager
def naming(origin: str) -> Iterator[None]:
    """Say which frame an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}" if origin else str(error)) from None
