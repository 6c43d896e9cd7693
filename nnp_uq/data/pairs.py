"""Finding the pairs of atoms within a cutoff."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.allocation import check_bytes
from nnp_uq.errors import InputError

COINCIDENT_DISTANCE = 0.01
MAX_NEIGHBOURS = 1000
_SEARCH_BYTES_PER_SLOT = 60
# By the distance in Å. Hydrogen, the densest matter, needs a terapascal to have this many.
_MOST_CONTACTS = {1.0: 6, 2.0: 34}
_WIDEST = 1e5  # Å
# Overlap, Hamiltonian, orbitals, density and the solver's work space, in the smallest basis.
_ORBITAL_MATRICES = 6


class Pairs(NamedTuple):
    """Each pair within the cutoff once, periodic images included."""

    numbers: np.ndarray
    first: np.ndarray
    second: np.ndarray
    vectors: np.ndarray
    excess: np.ndarray | None = None  # for each atom, its structure's charge over its atoms

    def charged(self, total: int) -> "Pairs":
        """Of one structure."""
        size = len(self.numbers)
        return self._replace(excess=np.full(size, total / size)) if total else self

    @property
    def excess_charges(self) -> np.ndarray:
        return np.zeros(len(self.numbers)) if self.excess is None else self.excess


def find_pairs(atoms: Atoms, cutoff: float) -> Pairs:
    """List the pairs of a structure, and refuse a geometry that has no meaning."""
    first, second, vectors, distances = _search(atoms, cutoff, 0, "ijDd")
    if len(distances) and distances.min() < COINCIDENT_DISTANCE:
        closest = distances.argmin()
        raise InputError(
            f"atoms {first[closest]} and {second[closest]} coincide "
            f"({distances[closest]:.1g} Å apart)"
        )
    return Pairs(atoms.numbers.copy(), first.astype(np.int64), second.astype(np.int64), vectors)


def check_orbitals(atoms: Atoms) -> None:
    """For a reference that solves for them in this process."""
    orbitals = int(np.where(atoms.numbers > 2, 4, 1).sum())
    check_bytes(_ORBITAL_MATRICES * 8.0 * orbitals**2)


def check_computable(atoms: Atoms) -> None:
    """Refuse a structure on which a reference would hang or fill the memory."""
    width = max(np.abs(atoms.positions).max(initial=0), np.abs(atoms.cell.array).max())
    if _WIDEST < width < np.inf:
        raise InputError(
            f"the structure is too large: it reaches {width:.1g} Å. Are its lengths in Å?"
        )
    distances = np.linalg.norm(find_pairs(atoms, max(_MOST_CONTACTS)).vectors, axis=1)
    for reach, most in _MOST_CONTACTS.items():
        if (contacts := 2 * np.count_nonzero(distances < reach) / len(atoms)) > most:
            raise InputError(
                f"the structure is too dense: an atom has {contacts:.0f} others within "
                f"{reach:g} Å. Is its cell right, and are its lengths in Å?"
            )


def find_candidates(atoms: Atoms, cutoff: float, skin: float) -> np.ndarray:
    """Rows (i, j, three cell shifts) within the cutoff and the skin, each pair once and sorted."""
    pairs, shifts = _search(atoms, cutoff, skin, "PS")
    rows = np.hstack([pairs, shifts], dtype=np.int32, casting="unsafe")
    if len(turned := np.flatnonzero(rows[:, 0] >= rows[:, 1])):
        leading = np.sign(shifts[turned]) @ (4, 2, 1) + 8 * (rows[turned, 1] - rows[turned, 0])
        turned = turned[leading < 0]
        rows[turned] = rows[turned][:, [1, 0, 2, 3, 4]] * (1, 1, -1, -1, -1)
    order = np.argsort(names := rows[:, 0] * np.int64(len(atoms)) + rows[:, 1])
    is_unique = np.diff(names[order]).all()  # In a large cell, each pair has one image.
    return rows[order if is_unique else np.lexsort(rows.T[::-1])]


def estimate_slots(atoms: Atoms, cutoff: float) -> float:
    """Of all atoms' neighbours, from the density and without a search. Few atoms count as none."""
    if len(atoms) <= MAX_NEIGHBOURS:
        return 0
    per_box = np.square(_atoms_per_box(atoms, cutoff)).sum() / len(atoms) - 1
    if atoms.pbc.all() and atoms.cell.volume > 0:
        per_box = max(per_box, len(atoms) * cutoff**3 / atoms.cell.volume)
    check_neighbours(round(per_box))
    return 4 / 3 * np.pi * per_box * len(atoms)


def check_neighbours(most: int) -> None:
    if most > MAX_NEIGHBOURS:
        raise _too_dense()


def _search(atoms: Atoms, cutoff: float, skin: float, quantities: str) -> list[np.ndarray]:
    import vesin  # It imports torch.

    if len(atoms) == 0:
        raise InputError("the structure has no atoms")
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        raise InputError("a position or cell vector is not finite")
    if len(atoms) > MAX_NEIGHBOURS:
        check_neighbours(_atoms_per_box(atoms, cutoff).max())
        check_bytes(_SEARCH_BYTES_PER_SLOT * estimate_slots(atoms, cutoff))
    search = vesin.NeighborList(cutoff=cutoff + skin, full_list=False, n_threads=1)
    return search.compute(atoms.positions, _search_box(atoms, cutoff), atoms.pbc, quantities)


def _atoms_per_box(atoms: Atoms, side: float) -> np.ndarray:
    boxes = np.floor(atoms.positions / side) @ (1, 2**17, 2**34)
    return np.unique(boxes, return_counts=True)[1]


def _search_box(atoms: Atoms, cutoff: float) -> np.ndarray:
    if not atoms.pbc.any():
        return np.zeros((3, 3))
    periodic = atoms.cell.array[atoms.pbc]
    measure = np.sqrt(abs(np.linalg.det(periodic @ periodic.T)))
    if measure < 1e-6:
        raise InputError("the structure is periodic, but its cell is missing or flat")
    # Checked before the search, which would otherwise fill the memory with images.
    reach = (2 * cutoff, np.pi * cutoff**2, 4 / 3 * np.pi * cutoff**3)[len(periodic) - 1]
    if (len(atoms) if atoms.pbc.all() else 1) * reach / measure > MAX_NEIGHBOURS:
        raise _too_dense()
    box = atoms.cell.copy()
    box[~atoms.pbc] = 0
    return np.array(box.complete()) if not atoms.pbc.all() else box.array


def _too_dense() -> InputError:
    return InputError(
        f"the structure is too dense: over {MAX_NEIGHBOURS} neighbours per atom. "
        "Are its lengths in Å?"
    )


def joined(structures: Sequence[Pairs]) -> Pairs:
    """As one structure, their atoms in order."""
    if len(structures) == 1:
        return structures[0]
    numbers, first, second, vectors, excess = zip(*structures, strict=True)
    shifts = np.repeat([0, *accumulate(map(len, numbers[:-1]))], [*map(len, first)])
    first, second = np.concatenate(first) + shifts, np.concatenate(second) + shifts
    pairs = Pairs(np.concatenate(numbers), first, second, np.concatenate(vectors))
    if all(each is None for each in excess):
        return pairs
    return pairs._replace(excess=np.concatenate([each.excess_charges for each in structures]))
