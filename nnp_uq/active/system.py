"""The system under study, as a method would treat it: its level of theory and its states."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.store_index import StoreIndex
from nnp_uq.data.compositions import States, check_one_spin, declarations, formula_of, including
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.level import Level, check_same_level
from nnp_uq.data.peers import Peers
from nnp_uq.data.records import Label
from nnp_uq.data.state import State, declare, declared_state
from nnp_uq.errors import InputError
from nnp_uq.reference.levels import level_of, needs_test, state_of
from nnp_uq.reference.programs.assembly import Assembly

_CANDIDATES = 8


def conditions_of(atoms: Atoms, reference: BaseCalculator | None = None) -> object:
    """All besides the geometry that can change what the reference would say, or is asked."""
    return (
        atoms.numbers.tobytes(),
        atoms.pbc.tobytes(),
        declarations(atoms),
        repr(getattr(reference, "parameters", None)),
        atoms.constraints and free_atoms(atoms).tobytes(),
    )


class System:
    """Refuses a structure that the reference cannot take, before any is labelled."""

    def __init__(self, reference: BaseCalculator, structures: Sequence[Frame]) -> None:
        self._reference, self._states = reference, dict[str, tuple[State, ...]]()
        self._declared: dict[str, State] = {}
        self._last_state: tuple[object, State] = None, State()
        for frame in structures:
            with naming(frame.origin):
                level, state = level_of(reference, frame.atoms), state_of(reference, frame.atoms)
                if frame is structures[0]:
                    self.level = level
                check_same_level(self.level, level, structures[0].origin, "this frame")
                formula = formula_of(frame.atoms.numbers)
                check_one_spin(self._states, formula, state, "another frame")
            self._states[formula] = including(self._states.get(formula, ()), state)
            self._declared[formula] = declared_state(frame.atoms)
        self._cells = [frame for frame in structures if frame.atoms.pbc.any()]
        if self._cells:
            Peers(self.level).check(self._cells, "another frame")

    @property
    def has_plane_waves(self) -> bool:
        return any(each.program.needs_cell for each in Assembly.of(self._reference).members())

    def check_learned(self, level: Level | None, states: States, frames: Sequence[Frame]) -> None:
        """Refuse a model of other labels. One without a level learns its states by a test."""
        if level is not None:
            self._check_spins(states, "the model")
        if self._cells:
            # Labels of unrecorded level may have had k-points that suited each cell.
            Peers(level, [frame.atoms for frame in frames]).check(self._cells, "the model")

    def check_store(self, store_index: StoreIndex) -> None:
        if store_index.store.level is None:
            raise InputError(
                f"{store_index.path} is an ASE database with no record of its level of theory: "
                "train on it, and keep new labels in another file"
            )
        needs_test(store_index.store.level, self.level, str(store_index.path))
        self._check_spins(store_index.states, str(store_index.path))
        store_index.check_cells(self._cells)

    def _check_spins(self, theirs: States, holder: str) -> None:
        for formula, states in self._states.items():
            for state in states:
                check_one_spin(theirs, formula, state, holder)

    def label_to_repeat(self, store_index: StoreIndex) -> Label | None:
        """A small one, if only a test can tell whether the store is of the reference's level."""
        if not needs_test(store_index.store.level, self.level, str(store_index.path)):
            return None
        good = [entry for entry in store_index.store.entries() if entry.standing == "good"]
        good.sort(key=lambda entry: (entry.formula not in self._states, entry.atoms))
        labels = [store_index.store.get(entry.row) for entry in good[:_CANDIDATES]]
        # A lone atom or a perfect crystal has no forces at any level.
        return max(labels, key=lambda each: np.std(np.asarray(each.frame.forces)), default=None)

    def state(self, atoms: Atoms) -> State:
        # MD asks at every step.
        if (name := (atoms.numbers.tobytes(), declarations(atoms))) != self._last_state[0]:
            self._last_state = name, state_of(self._reference, atoms)
        return self._last_state[1]

    def alike(self, imported: Atoms) -> Atoms | None:
        """A copy that the reference treats at this level. If it declares no state, it takes that
        of these structures, where it can."""
        ours = self._declared.get(formula_of(imported.numbers), next(iter(self._declared.values())))
        for fallback in (ours, State()):
            work = imported.copy()
            work.info = {}
            declare(work, declared_state(imported).otherwise(fallback))
            try:
                state_of(self._reference, work)
                if level_of(self._reference, work) == self.level:
                    return work
            except InputError:
                continue
        return None
