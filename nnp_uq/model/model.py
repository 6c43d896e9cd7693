"""A model: a sum of terms, with the labels that it needs to go on learning."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from pydantic import ConfigDict

from nnp_uq.data.compositions import States, has_state, states_for
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.data.state import State, declared_state, own_state
from nnp_uq.errors import InputError
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.coulomb import Coulomb, LongRange
from nnp_uq.model.network_term import NetworkTerm
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.model.spacing import Spacing
from nnp_uq.model.wall import Wall
from nnp_uq.settings import Settings
from nnp_uq.uncertainty.calibration import Calibration, Score

# A run on a model alone stops at this uncertainty in eV/Å, where forces miss by 1 eV/Å and more.
# A coarse model may reach this multiple of what it had on the structures that calibrated it.
_UNCERTAINTY_LIMIT, _COARSE_LIMIT = 0.5, 3.0

Term = NetworkTerm | Coulomb | Wall


class History(Settings):
    """Where a model came from."""

    model_config = ConfigDict(extra="ignore")

    training: dict[str, Any] | None = None  # settings, steps and seconds of `train`
    updates: int = 0  # on-the-fly updates since
    rejected_updates: int = 0  # those of them that left the weights as they were
    ancestor: str | None = None  # SHA-256 of the file that those started from, or "nothing"
    last_label: str | None = None  # fingerprint of the last stored label that it has learned
    is_fine_tuned: bool = False  # from a teacher's base, which a high rate would make it forget


@dataclass(frozen=True, eq=False)
class Model:
    members: list[Potential]  # more than one make an ensemble
    elements: list[int]
    offsets: Offsets
    calibration: Calibration = field(default_factory=lambda: Calibration.fit([], ELEMENT_ROWS))
    level: Level | None = None
    replay: list[Frame] = field(default_factory=list)
    held_out: list[Frame] = field(default_factory=list)
    # Recent reference results, each scored before the model learned it.
    trials: list[Score] = field(default_factory=list)
    history: History = field(default_factory=History)
    spacing: Spacing | None = None  # once it has learned on the fly
    states: States | None = None  # of its labels; None while it is being made
    # Of a taught model: what has learned the teacher. The members then learn the reference less it.
    base: "Model | None" = None
    wall: Wall | None = None  # Formats 1 and 2 had none.
    coulomb: Coulomb | None = None  # nor this
    long_range: LongRange = "off"  # whether learning is to give it one

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The network that learns the reference comes first. A base gives its network alone."""
        others = [term for term in (self.coulomb, self.wall) if term is not None]
        return (*(part._network for part in self.parts), *others)

    @property
    def has_charges(self) -> bool:
        return self.coulomb is not None and self.coulomb.is_determined

    @property
    def _network(self) -> NetworkTerm:
        is_updated = self.history.updates > self.history.rejected_updates
        return NetworkTerm(self.members, self.offsets, self.calibration, self.spacing, is_updated)

    def with_wall(self, frames: Iterable[Frame], earlier: Wall | None = None) -> "Model":
        """One that is zero on these labels, on its own, and on those of the earlier wall."""
        if earlier is None:
            frames = [*frames, *(f for part in self.parts for f in (*part.replay, *part.held_out))]
        walls = earlier, self.base.wall if self.base else None
        return replace(self, wall=Wall.of(frames, self.shape.cutoff, *walls))

    @property
    def parts(self) -> "list[Model]":
        return [self] if self.base is None else [self, self.base]

    def stripped(self) -> "Model":
        """It predicts the same, and holds none of the frames that it was made from."""
        base = self.base and self.base.stripped()
        return replace(self, replay=[], held_out=[], trials=[], base=base)

    @property
    def shape(self) -> Architecture:
        return self.members[0].network.shape

    @cached_property
    def uncertainty_limit(self) -> float:
        """The `epistemic`, in eV/Å, past which a run on this model alone stops."""
        networks = [term for term in self.terms if isinstance(term, NetworkTerm)]
        familiar = math.hypot(*(term.calibration.familiar_deviation for term in networks))
        return max(_UNCERTAINTY_LIMIT, _COARSE_LIMIT * familiar)

    @cached_property
    def _is_known(self) -> np.ndarray:
        return np.isin(np.arange(ELEMENT_ROWS), self.elements)

    def knows(self, numbers: np.ndarray) -> bool:
        return bool(self._is_known[numbers].all())

    def check_elements(self, numbers: np.ndarray) -> None:
        if not self.knows(numbers):
            unseen = sorted(set(numbers.tolist()) - set(self.elements))
            raise InputError(
                f"the model has not seen {_symbols(unseen)}: it knows {_symbols(self.elements)}"
            )

    def check_calibrated(self) -> None:
        if not self.calibration.is_established:
            raise InputError("the model is not calibrated, so no threshold can vouch for it")

    def knows_state(self, numbers: np.ndarray, state: State) -> bool:
        if self.states is None or state == State():
            return True
        return has_state(states_for(self.states, numbers), state)

    def charge_of(self, atoms: Atoms) -> int:
        """A structure that declares none is neutral, unless no label like it was."""
        if (charge := own_state(atoms).charge) is not None or not self._has_ions:
            return charge or 0
        assert self.states is not None
        charges = {each.charge or 0 for each in states_for(self.states, atoms.numbers)}
        if 0 not in charges and len(charges) > 1:
            listed = " and ".join(map(str, sorted(charges)))
            raise InputError(f"the model has learned the charges {listed}: say which this has")
        return min(charges, key=abs)

    @cached_property
    def _has_ions(self) -> bool:
        return any(state.charge for each in (self.states or {}).values() for state in each)

    def check_structure(self, atoms: Atoms) -> None:
        """Nothing in a structure's features says that its charge or spin is new."""
        self.check_elements(atoms.numbers)
        state = own_state(atoms)
        if self.knows_state(atoms.numbers, state):
            return
        assert self.states is not None
        labels = states_for(self.states, atoms.numbers)
        if all(each.spin is None for each in labels):  # Initial moments are then no evidence.
            state = State(state.charge, declared_state(atoms).spin)
        if not has_state(labels, state):
            raise InputError(
                f"the model cannot take {state}: its labels have "
                f"{', or '.join(sorted(map(str, labels)))}. Learn this state from a reference or, "
                "if the labels are of it, remove what the structure declares"
            )


def _symbols(numbers: list[int]) -> str:
    return ", ".join(chemical_symbols[number] for number in numbers)
