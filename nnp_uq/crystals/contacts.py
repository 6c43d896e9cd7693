"""How near two atoms come, and how much room they take, going by a crystal of their elements."""

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from nnp_uq.data.pairs import find_pairs

REACH = 6.0  # Å
_UNBONDED = (
    1.15  # of a bond's length: how near atoms are taken to come that the crystal keeps apart
)
_MOST_OPEN = 2.5  # of the close-packed volume. Diamond has 2.2, so more is a vacuum.


class Contacts:
    def __init__(self, crystal: Atoms) -> None:
        _, first, second, vectors, _ = find_pairs(crystal, REACH)
        numbers, lengths = crystal.numbers, np.linalg.norm(vectors, axis=1)
        bonds = covalent_radii[:, None] + covalent_radii
        bonds *= np.min(lengths / bonds[numbers[first], numbers[second]], initial=2)
        self.lengths = _UNBONDED * np.maximum(bonds, lengths.min(initial=REACH))
        for ends in ((first, second), (second, first)):
            np.minimum.at(self.lengths, (numbers[ends[0]], numbers[ends[1]]), lengths)
        self._openness = min(crystal.cell.volume / self.packed_volume(numbers), _MOST_OPEN)

    def packed_volume(self, numbers: np.ndarray) -> float:
        return float(np.mean(self.lengths[np.ix_(numbers, numbers)] ** 3) * len(numbers) / 2**0.5)

    def volume(self, numbers: np.ndarray) -> float:
        """Of these atoms, as densely as the crystal has its own."""
        return self._openness * self.packed_volume(numbers)

    def closeness(self, atoms: Atoms) -> float:
        """The shortest distance, as a share of its contact's, and 2 at most."""
        _, first, second, vectors, _ = find_pairs(atoms, REACH)
        contacts = self.lengths[atoms.numbers[first], atoms.numbers[second]]
        return float(np.min(np.linalg.norm(vectors, axis=1) / contacts, initial=2))

    def touching(self, atoms: Atoms, share: float = 1.0) -> Atoms:
        """Scaled to that closeness."""
        for _ in range(2):
            atoms.set_cell(atoms.cell * share / self.closeness(atoms), scale_atoms=True)
        return atoms

    def push_apart(self, atoms: Atoms, share: float, steps: int = 30) -> None:
        """As soft spheres of that share of their size."""
        reach = share * self.lengths[np.ix_(atoms.numbers, atoms.numbers)].max()
        for _ in range(steps):
            _, first, second, vectors, _ = find_pairs(atoms, reach)
            contacts = share * self.lengths[atoms.numbers[first], atoms.numbers[second]]
            overlaps = np.maximum(contacts / np.linalg.norm(vectors, axis=1) - 1, 0)
            if overlaps.max(initial=0) < 0.02:
                return
            np.add.at(atoms.positions, second, 0.3 * overlaps[:, None] * vectors)
            np.add.at(atoms.positions, first, -0.3 * overlaps[:, None] * vectors)
