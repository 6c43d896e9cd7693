"""What the reference is shown of a structure: all of it, or regions that are cut from it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.first_labels import rattled_copies
from nnp_uq.active.policy import Decision
from nnp_uq.active.ranking import ranked
from nnp_uq.active.source import Source
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Query
from nnp_uq.training.split import spread


class Asked(NamedTuple):
    queries: Sequence[Query]
    passed: Sequence[Query] = ()  # instead: uncertain for what no label of them would show


class HandOff(Protocol):
    def __call__(
        self, decision: Decision, prediction: Prediction | None, evaluator: Evaluator
    ) -> Asked:
        """What to label next, for one step that needs the reference."""


class Scope(Protocol):
    is_whole: bool  # A label is then of the structure itself, and the step takes its forces.
    # Before the reference is asked, a teacher gets the base under this share of the threshold.
    teachers_share: float

    def of(self, atoms: Atoms) -> "Scope":
        """The scope for this structure: a small one is shown whole."""

    def for_teacher(self) -> "Scope":
        """A cheap method can be shown more."""

    def label_size(self, atoms: Atoms) -> int:
        """The most atoms that the method is shown of this structure."""

    def shown(self, frame: Frame, method: BaseCalculator) -> list[Frame]:
        """Samples of what the method would be asked. A structure that gives none is refused."""

    def uncertainty(
        self, epistemic: np.ndarray, atoms: Atoms, learned: Sequence[Query] = ()
    ) -> float:
        """What meets the threshold, once these parts of the structure are `learned`."""

    def rattled(self, atoms: Atoms, seed: int) -> Iterator[Query]:
        """For a start from nothing."""

    def explored(self, frames: Sequence[Atoms], count: int, seed: int) -> list[Query]:
        """An even sample of a teacher's exploration."""

    def hand_off(self, atoms: Atoms, step: int) -> HandOff: ...

    def picks(self, evaluator: Evaluator, pool: Sequence[Frame], count: int) -> list[Atoms]:
        """Those structures from a pool whose labels would teach most."""

    def audited(self, saved: Query, atom: int, evaluator: Evaluator | None) -> Query:
        """What checks a saved frame, and that atom in it, against the forces that were used."""

    def paired(self, check: Query, box: Query, evaluator: Evaluator, source: Source) -> Query:
        """The check, once that has been labelled which shows what its cut leaves out."""


class Whole:
    is_whole, teachers_share = True, 0.5

    def of(self, atoms: Atoms) -> Scope:
        return self

    def for_teacher(self) -> Scope:
        return self

    def label_size(self, atoms: Atoms) -> int:
        return len(atoms)

    def shown(self, frame: Frame, method: BaseCalculator) -> list[Frame]:
        return [frame]

    def uncertainty(
        self, epistemic: np.ndarray, atoms: Atoms, learned: Sequence[Query] = ()
    ) -> float:
        return float(epistemic[free_atoms(atoms)].max(initial=0))

    def rattled(self, atoms: Atoms, seed: int) -> Iterator[Query]:
        return (Query(copy, "rattled") for copy in rattled_copies(atoms, seed))

    def explored(self, frames: Sequence[Atoms], count: int, seed: int) -> list[Query]:
        return [Query(each, "explored") for each in spread(frames, count)]

    def hand_off(self, atoms: Atoms, step: int) -> HandOff:
        return lambda decision, prediction, evaluator: Asked([decision.query(atoms.copy(), step)])

    def picks(self, evaluator: Evaluator, pool: Sequence[Frame], count: int) -> list[Atoms]:
        return [pool[index].atoms for index, _ in islice(ranked(evaluator, pool), count)]

    def audited(self, saved: Query, atom: int, evaluator: Evaluator | None) -> Query:
        return saved

    def paired(self, check: Query, box: Query, evaluator: Evaluator, source: Source) -> Query:
        return check
