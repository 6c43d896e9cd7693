"""Cutting the structures that a reference is shown of a box that is too large for it."""

import copy
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms
from ase.data import covalent_radii
from pydantic import Field, field_validator

from nnp_uq.active.regions.cells import cut_cell
from nnp_uq.active.regions.clusters import cut_cluster
from nnp_uq.active.regions.formal import FormalStates, by_formula, formal_states, usual_states
from nnp_uq.active.regions.matter import Matter
from nnp_uq.active.regions.seams import relax_seam
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.compositions import formula_of
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.records import Region
from nnp_uq.data.state import State, declare, own_state
from nnp_uq.errors import InputError, RegionFailed
from nnp_uq.settings import Settings

Cut = tuple[Atoms, Region]
_SQUEEZED = 0.6  # in sums of covalent radii


class RegionSettings(Settings):
    region_atoms: int | None = Field(None, ge=2)
    region_kind: Literal["auto", "cell", "cluster"] = "auto"
    ion_charges: dict[str, int] = {}  # noqa: RUF012  (by formula; pydantic copies it)
    radical_spins: dict[str, int] = {}  # noqa: RUF012  (unpaired electrons)

    @field_validator("ion_charges", mode="before")
    @classmethod
    def _from_flags(cls, value: Any) -> Any:
        return (
            dict(each.partition("=")[::2] for each in value) if isinstance(value, list) else value
        )

    def cutter(self) -> "Cutter | None":
        return Cutter(self) if self.region_atoms else None


class Cutter:
    def __init__(self, settings: RegionSettings) -> None:
        assert settings.region_atoms is not None
        self.most = settings.region_atoms
        self._charges, self._spins = map(by_formula, (settings.ion_charges, settings.radical_spins))
        self.kind = settings.region_kind

    def scaled(self, factor: float) -> "Cutter":
        (other := copy.copy(self)).most = max(int(factor * self.most), 1)
        return other

    def is_needed_for(self, atoms: Atoms) -> bool:
        return len(atoms) > self.most

    def samples(self, box: Atoms, needs_cell: bool = False) -> list[Cut]:
        """One around each element. It refuses a box that cannot be cut."""
        if self.kind == "auto":  # Once: a run does not change its kind of label.
            self.kind = "cluster" if self._is_molecular(box) and not needs_cell else "cell"
        matter = self._matter(box)
        if (
            self.kind == "cluster"
            and (is_network := ~matter.is_molecular & matter.is_covalent).any()
        ):
            raise InputError(
                f"atom {is_network.argmax()} is in a covalent network, which no cluster can be "
                "cut from: leave the kind of region to be chosen"
            )
        self._check_size(matter, int(matter.sizes.argmax()))
        self._check_charge(box, states := self._states(matter))
        firsts = np.unique(box.numbers, return_index=True)[1].tolist()
        return [self._cut(matter, states, atom) for atom in firsts]

    def around(self, box: Atoms, centres: Iterator[int], model: Evaluator | None) -> Iterator[Cut]:
        states = self._states(matter := self._matter(box))
        return (self._cut(matter, states, centre, model) for centre in centres)

    def _is_molecular(self, box: Atoms) -> bool:
        """Ions alone are a salt, of which a cluster would be all surface."""
        matter, is_ion = Matter(box), np.isin(box.symbols, list(self._charges))
        is_bound = matter.is_molecular & (np.bincount(matter.molecules)[matter.molecules] > 1)
        is_held = matter.is_complex & (not box.pbc.any())
        return bool(is_bound.any() and (is_bound | is_ion | is_held).all())

    def _matter(self, box: Atoms) -> Matter:
        return Matter(box, self.most if self.kind == "cluster" else np.inf)

    def _states(self, matter: Matter) -> FormalStates | None:
        if self.kind == "cluster" or self._charges:
            return formal_states(matter, self._charges, self._spins)
        return usual_states(matter)

    def _cut(
        self,
        matter: Matter,
        states: FormalStates | None,
        centre: int,
        model: Evaluator | None = None,
    ) -> Cut:
        if not self.is_needed_for(matter.box):
            everything = np.roll(np.arange(len(matter.box)), -centre)
            return matter.box[everything], Region(everything, everything >= 0)
        self._check_size(matter, centre)
        if self.kind == "cell":
            atoms, region = cut_cell(matter, centre, self.most, states and states.charges)
        else:
            atoms, region = cut_cluster(matter, centre, self.most)
            self._check_size(matter, centre, len(atoms))
        own = region.box_atoms[is_own := atoms.numbers == matter.box.numbers[region.box_atoms]]
        if states is not None:
            declare(atoms, State(*(int(each[own].sum()) or None for each in states)))
        if self.kind == "cell" and model is not None and model.model.knows(atoms.numbers):

            def predict(moved: Atoms) -> tuple[np.ndarray, np.ndarray]:
                (prediction,) = model.predict_frames([Frame(moved)])
                return prediction.forces, prediction.epistemic

            relax_seam(atoms, region.core, predict)
        if self.kind == "cell":
            _check_seam(atoms, region)
        if "initial_magmoms" in matter.box.arrays:
            moments = matter.box.arrays["initial_magmoms"][region.box_atoms]
            moments[~is_own] = 0  # of the caps
            atoms.set_initial_magnetic_moments(moments)
        if len(fixed := np.flatnonzero(~free_atoms(matter.box)[region.box_atoms])):
            atoms.set_constraint(FixAtoms(fixed))
        return atoms, region

    def _check_size(self, matter: Matter, atom: int, capped: int = 0) -> None:
        own = matter.box.numbers[matter.units == matter.units[atom]]
        if (size := max(len(own), capped)) <= self.most:
            return
        what, why = "molecule or group", "it has no single bond to cut"
        if matter.is_complex[atom]:
            what, why = "complex", "a metal keeps its ligands"
        elif self.kind == "cell":
            what, why = "molecule", "a cell takes molecules whole"
        raise RegionFailed(
            f"the {what} {formula_of(own)}, of atom {atom}, needs {size} atoms, and {why}: raise "
            f"region_atoms from {self.most} to that at least"
        )

    def _check_charge(self, box: Atoms, states: FormalStates | None) -> None:
        declared = own_state(box)
        if states is None and any(declared):
            raise InputError(
                f"a cell that is cut from a box cannot share its {declared}: give the ions' "
                "charges, as in --ion-charge Na=1"
            )
        if states is not None and (total := states.charges.sum()) != (declared.charge or 0):
            raise InputError(
                f"the ions' charges add up to {total}, and the box has {declared.charge or 0}: "
                "give each ion's, as in --ion-charge Na=1"
            )


def _check_seam(atoms: Atoms, region: Region) -> None:
    radii = covalent_radii[atoms.numbers]
    _, first, second, vectors, _ = find_pairs(atoms, 2 * _SQUEEZED * radii.max())
    is_close = np.linalg.norm(vectors, axis=1) < _SQUEEZED * (radii[first] + radii[second])
    is_across = np.abs(atoms.positions[second] - atoms.positions[first] - vectors).max(1) > 1e-6
    for pair in np.flatnonzero(is_close & is_across):
        one, other = region.box_atoms[[first[pair], second[pair]]]
        raise RegionFailed(
            f"the seam of the region around atom {region.box_atoms[0]} cannot be relaxed: atoms "
            f"{one} and {other} meet across it. Raise region_atoms"
        )
