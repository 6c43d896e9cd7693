"""A region as a cluster of whole molecules, and of capped pieces of large ones."""

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.spatial import KDTree

from nnp_uq.active.regions.matter import Matter, Surroundings
from nnp_uq.data.records import Region

# The core is this share of a cluster's atoms, from its centre.
_CORE = 0.2
_CAP_RADIUS = 0.33  # Å, which gives a hydrogen atom its usual distance from carbon


def cut_cluster(matter: Matter, centre: int, most: int) -> tuple[Atoms, Region]:
    """The nearest units, up to the first that does not fit. Caps come last, and each has the
    index of the atom that it stands in for."""
    near = matter.holding(centre, 3 * most if len(matter.cut_bonds.first) else most + 1)
    bonds, is_kept = _CutBonds(matter, near), np.zeros(len(near.units), bool)
    for unit in dict.fromkeys(near.units.tolist()):
        larger = bonds.closed(is_kept | (near.units == unit))
        if larger.sum() + bonds.open(larger).sum() > most and is_kept.any():
            break
        is_kept = larger
    kept, capped = np.flatnonzero(is_kept), bonds.open(is_kept)
    anchors, replaced = bonds.own[capped], bonds.partners[capped]
    radii = covalent_radii[near.numbers[anchors]]
    # A cap's bond is as stretched as the one that it replaces.
    shares = (radii + _CAP_RADIUS) / (radii + covalent_radii[matter.box.numbers[replaced]])
    caps = near.positions[anchors] + shares[:, None] * bonds.vectors[capped]
    atoms = Atoms([*near.numbers[kept], *[1] * len(caps)], np.vstack([near.positions[kept], caps]))
    core = np.arange(len(atoms)) < max(_CORE * len(kept), 1)
    core[1 : len(kept)] &= ~np.isin(kept[1:], anchors)
    return atoms, Region(np.r_[near.indices[kept], replaced], core)


class _CutBonds:
    """Those that leave the atoms around a centre. `own` and `others` are places among these."""

    def __init__(self, matter: Matter, near: Surroundings) -> None:
        first, second, vectors = matter.cut_bonds
        nearby = np.flatnonzero(np.isin(first, near.indices))
        self.own, bonds = np.nonzero(near.indices[:, None] == first[nearby])
        self.partners, self.vectors = second[nearby[bonds]], vectors[nearby[bonds]]
        ends = near.positions[self.own] + self.vectors
        # One that is not among them gets the place after the last.
        self.others = KDTree(near.positions).query(ends, distance_upper_bound=1e-3)[1]
        self._units = near.units

    def open(self, is_kept: np.ndarray) -> np.ndarray:
        return is_kept[self.own] & ~np.append(is_kept, False)[self.others]

    def closed(self, is_kept: np.ndarray) -> np.ndarray:
        """With any unit that has an atom for which two caps would stand in, and collide."""
        while True:
            caps = np.bincount(self.others[self.open(is_kept)], minlength=len(is_kept) + 1)[:-1]
            if caps.max() < 2:
                return is_kept
            is_kept = is_kept | np.isin(self._units, self._units[caps > 1])
