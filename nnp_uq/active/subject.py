"""The structures that a loop is about, as its reference would treat them, and what they fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.ledger import Ledger
from nnp_uq.data.compositions import check_one_state, declarations, formula_of
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.level import check_same_level
from nnp_uq.data.peers import Peers
from nnp_uq.data.records import Label
from nnp_uq.data.state import State, declare, declared_state
from nnp_uq.errors import InputError
from nnp_uq.reference.levels import level_of, needs_test, state_of
from nnp_uq.reference.programs.assembly import Assembly

if TYPE_CHECKING:
    from nnp_uq.active.regions.cutter import Cutter
    from nnp_uq.model.model import Model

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


def _shown(frame: Frame, cutter: "Cutter", reference: BaseCalculator) -> list[Frame]:
    """What the reference would see of it."""
    if not cutter.is_needed_for(frame.atoms):
        return [frame]
    needs_cell = any(program.needs_cell for program in Assembly.of(reference).summands())
    with naming(frame.origin):
        return [
            Frame(part, origin=frame.origin) for part, _ in cutter.samples(frame.atoms, needs_cell)
        ]


class Subject:
    """Refuses a structure that the reference cannot take, before any is labelled."""

    def __init__(
        self, reference: BaseCalculator, structures: Sequence[Frame], cutter: "Cutter | None" = None
    ) -> None:
        if cutter is not None:
            structures = [part for frame in structures for part in _shown(frame, cutter, reference)]
        self._reference, self._states = reference, dict[str, State]()
        self._declared: dict[str, State] = {}
        self._last_known: tuple[Model, bytes, bool] | None = None
        for frame in structures:
            with naming(frame.origin):
                level, state = level_of(reference, frame.atoms), state_of(reference, frame.atoms)
                if frame is structures[0]:
                    self.level = level
                check_same_level(self.level, level, structures[0].origin, "this frame")
                formula = formula_of(frame.atoms.numbers)
                check_one_state(self._states, formula, state, "another frame")
            self._states[formula], self._declared[formula] = state, declared_state(frame.atoms)
        self._cells = [frame for frame in structures if frame.atoms.pbc.any()]
        if self._cells:
            Peers(self.level).check(self._cells, "another frame")

    @property
    def has_plane_waves(self) -> bool:
        return any(each.program.needs_cell for each in Assembly.of(self._reference).members())

    def check_model(self, model: "Model | None") -> None:
        """A model without a level learns its states when its labels are tested."""
        if model is not None and model.level is not None:
            for formula, state in self._states.items():
                check_one_state(model.states or {}, formula, state, "the model")
        if model is not None and self._cells:
            learned = [frame.atoms for frame in model.replay]
            # Labels of unrecorded level may have had k-points that suited each cell.
            Peers(model.level, learned).check(self._cells, "the model")

    def check_store(self, ledger: Ledger) -> None:
        if ledger.store.level is None:
            raise InputError(
                f"{ledger.path} is an ASE database with no record of its level of theory: "
                "train on it, and keep new labels in another file"
            )
        needs_test(ledger.store.level, self.level, str(ledger.path))
        for formula, state in self._states.items():
            check_one_state(ledger.states, formula, state, str(ledger.path))
        ledger.check_cells(self._cells)

    def label_to_repeat(self, ledger: Ledger) -> Label | None:
        """A small one, if only a test can tell whether the store is of the reference's level."""
        if not needs_test(ledger.store.level, self.level, str(ledger.path)):
            return None
        good = [entry for entry in ledger.store.entries() if entry.standing == "good"]
        good.sort(key=lambda entry: (entry.formula not in self._states, entry.atoms))
        labels = [ledger.store.get(entry.row) for entry in good[:_CANDIDATES]]
        # A lone atom or a perfect crystal has no forces at any level.
        return max(labels, key=lambda each: np.std(np.asarray(each.frame.forces)), default=None)

    def state(self, atoms: Atoms) -> State:
        return self._states.get(formula_of(atoms.numbers)) or state_of(self._reference, atoms)

    def is_known_to(self, model: "Model", atoms: Atoms) -> bool:
        last, numbers = self._last_known, atoms.numbers
        if last is None or last[0] is not model or last[1] != numbers.tobytes():
            is_known = model.knows(numbers) and model.knows_state(numbers, self.state(atoms))
            last = self._last_known = model, numbers.tobytes(), is_known
        return last[2]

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
