"""Keeping absurd results out of use: each is stored as suspect, and asked for again."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from nnp_uq.active.store_index import StoreIndex
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Query
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.executors.child import Failure
from nnp_uq.reference.consistency import ForceCheck
from nnp_uq.reference.sanity import Expectation, objection

log = logging.getLogger(__name__)

_WITNESSES_KEPT = 16
_FIRST_ROWS = 32  # of a store, whose forces are checked when it is opened
# One program repeats itself better than this: RMS in eV/Å, and eV per atom.
_SAME_FORCES, _SAME_ENERGY = 0.003, 0.0005

Results = Iterator[tuple[int, Label | Failure]]


@dataclass(frozen=True)
class Absurd(Failure):
    """The reference has given a result that cannot be right, and then done so again."""

    label: Label


def or_raise(result: Label | Failure) -> Label:
    if isinstance(result, Failure):
        raise ReferenceFailed(result.cause)
    return result


class Vetting:
    """`ask` computes queries, has each result `judged`, and stores it."""

    def __init__(self, store_index: StoreIndex, ask: Callable[[Sequence[Query]], Results]) -> None:
        self._index, self._ask = store_index, ask
        # Without a model, recent labels of structures close by say what to expect.
        self._witnesses: deque[Label] = deque(maxlen=_WITNESSES_KEPT)
        self._accusers: dict[Query, Label] = {}
        self._originals: dict[Query, Label] = {}
        self._forces = ForceCheck()

    def sound_results(self, queries: Sequence[Query]) -> Results:
        suspects: list[tuple[int, Label]] = []
        for index, result in self._ask(queries):
            if isinstance(result, Label) and not result.is_in_use:
                log.warning("Asking again, as row %d is suspect: %s", result.row, result.reason)
                suspects.append((index, result))
            else:
                yield index, self._noted(result)
        recurring = []
        for place, result in self._ask([queries[index] for index, _ in suspects]):
            if isinstance(result, Label) and not result.is_in_use:
                recurring.append((*suspects[place], result))
            else:
                yield suspects[place][0], self._noted(result)
        for index, first, second in recurring:
            yield index, self._appeal(first, second)

    def check_stored_forces(self, has_plane_waves: bool) -> None:
        """Earlier commands' labels count too, however few each has computed."""
        store_index = self._index
        self._forces = ForceCheck(has_plane_waves)
        rows = (row for row in range(1, store_index.rows + 1) if row not in store_index.withdrawn)
        for row in islice(rows, _FIRST_ROWS):
            if not self._forces.is_cleared:
                self._check_forces(store_index.store.get(row))

    def _check_forces(self, label: Label) -> None:
        if cause := self._forces.objection(label.row, label.frame):
            self._index.suspect_all("the reference's forces do not belong to its energies")
            self._witnesses.clear()
            raise ReferenceFailed(
                f"{cause}. {self._index.path} keeps the labels as suspect, and none is used. "
                "Mend the reference, and repeat the command"
            )

    def check_repeats(self, original: Label) -> None:
        """Refuse a reference that does not give this label again."""
        self._originals[query := Query(original.frame.atoms, "check")] = original
        ((_, again),) = self._ask([query])
        if isinstance(again, Failure):
            raise ReferenceFailed(again.cause)
        if not again.is_in_use:
            raise InputError(
                f"levels of theory cannot be mixed: the reference was tested against "
                f"{self._index.path}, whose row {again.row} keeps the result: {again.reason}"
            )

    def judged(self, label: Label, expected: Expectation | None) -> Label:
        if (original := self._originals.pop(label.query, None)) is not None:
            gap = _disagreement(original.frame, label.frame)
            reason = gap and f"it repeats row {original.row}, but {gap}"
        elif expected is not None:
            reason = objection(label.frame, expected)
        else:
            reason = objection(label.frame) or self._by_witness(label)
        return replace(label, standing="suspect", reason=reason) if reason else label

    def _noted(self, result: Label | Failure) -> Label | Failure:
        if isinstance(result, Label):
            self._witnesses.append(result)
            self._check_forces(result)
        return result

    def _by_witness(self, label: Label) -> str | None:
        for witness in self._witnesses:
            if expected := Expectation.from_neighbour(witness.frame, witness.row, label.frame):
                if reason := objection(label.frame, expected):
                    self._accusers[label.query] = witness
                return reason
        return None

    def _appeal(self, first: Label, second: Label) -> Label | Absurd:
        """If one earlier label alone speaks against a result that recurs, that is tried too."""
        store_index, witness = self._index, self._accusers.pop(second.query, None)
        if witness is not None and _disagreement(first.frame, second.frame) is None:
            if witness in self._witnesses:
                self._try_again(witness)
            if witness.row in store_index.withdrawn:
                store_index.set_standing(second.row, "good")
                return store_index.store.get(second.row)
        return Absurd(
            f"the reference gave an absurd result twice: {second.reason}. Rows {first.row} and "
            f"{second.row} of {store_index.path} keep it, and are not used. Check the reference's "
            f"settings and units. If the result is right, restore row {second.row} with "
            "`nnp-uq exclude --restore`",
            second,
        )

    def _try_again(self, witness: Label) -> None:
        self._witnesses.clear()
        ((_, again),) = self._ask([replace(witness.query)])
        if isinstance(again, Label) and again.is_in_use:
            gap = _disagreement(witness.frame, again.frame)
            if gap is not None:
                self._index.set_standing(witness.row, "suspect", f"computed again, {gap}")


def _disagreement(old: Frame, new: Frame) -> str | None:
    forces = np.sqrt(np.mean((np.asarray(old.forces) - np.asarray(new.forces)) ** 2))
    energy = abs((old.energy or 0.0) - (new.energy or 0.0))
    if forces <= _SAME_FORCES and energy <= _SAME_ENERGY * len(old):
        return None
    return f"the energy differs by {energy:.3g} eV, and the forces by {forces:.2g} eV/Å"
