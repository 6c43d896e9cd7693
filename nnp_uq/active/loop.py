"""The learning loop: predict, decide, label, score, store, learn.

Dynamics, rounds, tasks and calculators are its clients. Loops that share a store and a model's
file follow each other.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple, cast

from ase import Atoms

from nnp_uq.active.beginning import start_from_nothing, taught_first_labels
from nnp_uq.active.checks import lot
from nnp_uq.active.consolidation import Emphasis
from nnp_uq.active.fidelity import Fidelity
from nnp_uq.active.fine_tuning import is_contest_due
from nnp_uq.active.policy import Decision
from nnp_uq.active.scouting import is_crowded, scout
from nnp_uq.active.source import Source
from nnp_uq.active.teacher import Teacher
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Purpose, Query
from nnp_uq.data.rows import fingerprint
from nnp_uq.errors import InputError
from nnp_uq.model.model import Model

log = logging.getLogger(__name__)


class Step(NamedTuple):
    decision: Decision
    prediction: Prediction | None  # None for what the model has never met
    label: Label | None = None  # of the whole structure: the step then takes its results
    check: Label | None = None  # of a random region
    jump: float = 0.0  # eV that learning has added to the energy


class Loop:
    """`kelvin` is the run's highest temperature, if it has one."""

    def __init__(
        self, reference: Fidelity, teacher: Teacher | None = None, kelvin: float | None = None
    ) -> None:
        self.reference, self.teacher, self._kelvin = reference, teacher, kelvin
        self._former: Teacher | None = None  # whose calls and time still count

    def step(self, atoms: Atoms, number: int, purpose: Purpose | None = None) -> Step:
        """The model where it can be trusted; the reference where it cannot, or for a purpose."""
        if purpose is not None and not self.reference.scope.of(atoms).is_whole:
            raise InputError("the reference sees regions alone, and cannot confirm a whole box")
        return self._hand_off(self.reference, atoms, number, purpose)

    def _hand_off(
        self,
        fidelity: Fidelity,
        atoms: Atoms,
        number: int,
        purpose: Purpose | None = None,
        ceiling: float = math.inf,
    ) -> Step:
        """One label settles a whole structure. Regions are learned until their box is trusted."""
        self._start(fidelity, atoms)
        scope, geometry, source = fidelity.scope.of(atoms), fingerprint(atoms), fidelity.source
        queries_for, jump = scope.hand_off(atoms, number), 0.0
        handed_off: Purpose | None = None
        prediction, learned = fidelity.predict(atoms), list[Query]()
        while True:
            if fidelity is self.reference and self._consult_teacher(atoms, number, prediction):
                prediction, jump = _renewed(fidelity, atoms, prediction, jump)
            uncertainty = fidelity.uncertainty(prediction, atoms, learned)
            decision = fidelity.policy.decide(number, uncertainty, lot(geometry), ceiling, purpose)
            is_labelled = scope.is_whole and source.find(atoms, geometry) is not None
            if decision.purpose is None and not is_labelled:
                return Step(decision._replace(purpose=handed_off), prediction, jump=jump)
            if decision.purpose == "handoff" and not (scope.is_whole or fidelity.learner.settings):
                raise InputError("the box is too uncertain, and regions help only by learning")
            if fidelity.verify():  # That may have moved the model's zero of energy.
                prediction = fidelity.predict(atoms)
            may_wait = fidelity is self.reference and scope.is_whole and not is_labelled
            may_wait = may_wait and prediction is not None and is_crowded(fidelity, atoms, decision)
            if (
                may_wait
                and not handed_off
                and scout(fidelity, atoms, number, self._kelvin, self.learn)
            ):
                handed_off = "ahead"
                prediction, jump = _renewed(fidelity, atoms, prediction, jump)
                continue
            queries, passed = queries_for(decision, prediction, fidelity.evaluator)
            if passed:
                learned += passed
                continue
            labels = fidelity.label(queries, atoms)
            self._learn(fidelity)
            if scope.is_whole:
                after = fidelity.predict(atoms)
                jump += after.energy - (labels[0].frame.energy or 0.0) if after else math.nan
                return Step(decision, prediction, label=labels[0], jump=jump)
            if decision.purpose != "handoff":
                return Step(decision, prediction, check=labels[0], jump=jump)
            handed_off, learned = decision.purpose, [*learned, *queries]
            prediction, jump = _renewed(fidelity, atoms, prediction, jump)

    def start(self, atoms: Atoms) -> None:
        """Have the store open and a model that has learned it, from nothing if need be."""
        self._start(self.reference, atoms)

    def _start(self, fidelity: Fidelity, atoms: Atoms) -> None:
        fidelity.open(atoms)
        teacher = self.teacher if fidelity is self.reference else None
        if teacher and fidelity.model is not None and fidelity.model.base is None:
            self._release_teacher()
            teacher = None
        # A teacher is tested before a first model is built on it.
        if fidelity.has_labels_to_learn and not (teacher and fidelity.model is None):
            self._learn(fidelity)
        if not fidelity.learner.needs_first_labels:
            return
        rattled = fidelity.scope.of(atoms).rattled(atoms, fidelity.learner.seed)
        if teacher:
            first, probe = next(rattled), next(rattled)
            if self.vet_teacher(fidelity.source.label_one(probe)):
                taught_first_labels(fidelity, teacher, atoms, self._teachers_step)
                self.learn()
            else:
                rattled = chain([first], rattled)
        is_taught = fidelity is self.reference and self.teacher is not None
        start_from_nothing(fidelity, atoms, rattled, is_taught, lambda: self._learn(fidelity))

    def learn(self, seconds: float = math.inf) -> None:
        """Bring the model level with the store, within that time."""
        self._learn(self.reference, time.monotonic() + seconds)

    def consolidate(self, emphasis: Emphasis, check_time: Callable[[], None]) -> None:
        """Learn, and then train for long. Updates fit forces well enough, but not properties."""
        self.learn()
        if self.teacher is not None and self.teacher.model and not self.teacher.model.held_out:
            self.teacher.learner.consolidate(emphasis, check_time)
            self._take_base()
        self.reference.learner.consolidate(emphasis, check_time)

    def _learn(self, fidelity: Fidelity, deadline: float = math.inf) -> None:
        with fidelity.learner.held(deadline):
            if fidelity is self.reference and self.teacher and (new := fidelity.unlearned()):
                with self.teacher.learner.held((time.monotonic() + deadline) / 2):
                    self.teach([label.query for label in new])
            before = fidelity.model
            fidelity.learn()
            if fidelity is self.reference and self.teacher and deadline == math.inf:
                self._choose_way(before)

    def _choose_way(self, before: Model | None) -> None:
        reference = self.reference
        if reference.model is not None and is_contest_due(before, reference.model):
            reference.learner.choose_way(reference.labels())
        if reference.model is not None and reference.model.base is None:
            self._release_teacher()

    def _release_teacher(self) -> None:
        """A model of one network has no more use for it."""
        assert self.teacher is not None and self.reference.model is not None
        if not self.reference.model.history.is_fine_tuned:
            return self.dismiss_teacher("the model has learned the reference without one")
        log.info("The base does better fine-tuned than corrected, so the teacher's work is done")
        self._close_teacher()

    def teach(self, queries: Sequence[Query]) -> None:
        """Have the base learn these, so that it errs there by the teacher's error alone."""
        assert self.teacher is not None
        with self.teacher.forgiven():
            self._start(self.teacher, queries[0].atoms)
            self.teacher.cover(queries)
        self._take_base()

    def _consult_teacher(self, atoms: Atoms, number: int, prediction: Prediction | None) -> bool:
        """Let it teach the base what that is uncertain of. True if the model has changed."""
        if self.teacher is None or prediction is None:
            return False
        ceiling = self.teacher.ceiling(atoms, number, prediction, self.reference)
        if ceiling is not None:
            with self.teacher.forgiven():
                self._hand_off(self.teacher, atoms, number, ceiling=ceiling)
        return self._take_base()

    def _teachers_step(self, atoms: Atoms) -> Frame | Prediction:
        assert self.teacher is not None
        step = self._hand_off(self.teacher, atoms, 0)
        return step.label.frame if step.label else cast(Prediction, step.prediction)

    def _take_base(self) -> bool:
        assert self.teacher is not None
        taught = self.teacher.source.index.geometries
        return self.reference.learner.rebase(self.teacher.model, taught)

    def vet_teacher(self, *probes: Label) -> bool:
        """Whether it is kept, going by one or two of the reference's labels."""
        if self.teacher is not None and (reason := self.teacher.why_useless(probes)):
            self.dismiss_teacher(reason)
        return self.teacher is not None

    def dismiss_teacher(self, reason: str) -> None:
        assert self.teacher is not None
        log.warning("The teacher is no help, so the run goes on without it: %s", reason)
        self._close_teacher()

    def _close_teacher(self) -> None:
        assert self.teacher is not None
        self.teacher.source.caller.close()
        self.teacher, self._former = None, self.teacher

    def check(self, structures: Sequence[Frame]) -> None:
        """Refuse what the methods, the model or the stores do not fit. Nothing is written."""
        self.reference.check(structures)
        if self.teacher is not None:
            self.teacher.check_unchanged(structures[0])

    @property
    def sources(self) -> list[Source]:
        return [each.source for each in (self.reference, self.teacher) if each]

    @property
    def teacher_calls(self) -> int:
        return teacher.source.calls if (teacher := self.teacher or self._former) else 0

    @property
    def seconds(self) -> dict[str, float]:
        """By what they were spent on."""
        own = {"reference": self.reference.source.seconds}
        teacher = self.teacher or self._former
        own["training"] = sum(each.learner.seconds for each in (self.reference, teacher) if each)
        return own | ({"teacher": teacher.source.seconds} if teacher else {})

    def close(self) -> None:
        for source in self.sources:
            source.caller.close()


def _renewed(
    fidelity: Fidelity, atoms: Atoms, before: Prediction | None, jump: float
) -> tuple[Prediction | None, float]:
    """The prediction of a model that has just learned, and the energy's jump so far."""
    after = fidelity.predict(atoms)
    return after, jump + (after.energy - before.energy if before and after else 0.0)
