"""The learning loop: predict, decide, label, score, store, learn.

It owns a model, a store and a reference, and nothing else changes them. Dynamics, rounds, audits
and calculators are its clients. Loops that share a store and a model's file follow each other.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ase import Atoms

from nnp_uq.active.calls import Caller
from nnp_uq.active.checks import lot
from nnp_uq.active.first_labels import FIRST_LABELS, rattled_copies
from nnp_uq.active.ledger import Ledger
from nnp_uq.active.policy import Decision, Policy
from nnp_uq.active.subject import Subject, conditions_of
from nnp_uq.active.vetting import Absurd, Results, Vetting
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Miss, Purpose, Query
from nnp_uq.data.rows import Entry, fingerprint
from nnp_uq.errors import ReferenceFailed
from nnp_uq.executors.child import Failure

if TYPE_CHECKING:  # A loop that only labels does without torch.
    from nnp_uq.active.learning_model import LearningModel
    from nnp_uq.backends.prediction import Prediction
    from nnp_uq.model.model import Model

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    decision: Decision
    prediction: "Prediction | None"  # None for what the model has never met
    label: Label | None = None  # If there is one, the step takes its results.
    after: "Prediction | None" = None  # once the label is learned


class Loop:
    subject: Subject  # from the first `check` on

    def __init__(
        self,
        labels: Path,
        caller: Caller | None,
        learner: "LearningModel | None" = None,
        policy: Policy | None = None,
    ) -> None:
        self._caller, self.learner, self.policy = caller, learner, policy
        self.ledger = Ledger(labels, self._notice)
        self.calls, self.seconds = 0, 0.0  # of the reference, for this loop
        self.before_call: Callable[[], None] = lambda: None  # It may raise, to forbid the call.
        self._vetting = Vetting(self.ledger, self._ask)
        self._conditions: object = None
        self._first_rows: int | None = None  # that the store had when it was opened
        self._is_behind = True  # The model may lack some of the store's labels.

    @property
    def caller(self) -> Caller:
        assert self._caller is not None
        return self._caller

    @property
    def model(self) -> "Model | None":
        return self.learner.model if self.learner else None

    def step(self, atoms: Atoms, number: int, purpose: Purpose | None = None) -> Outcome:
        """The hand-off: the model where it can be trusted, the reference where it cannot."""
        assert self.policy is not None
        self._get_ready(atoms)
        prediction, geometry = self.predict(atoms), fingerprint(atoms)
        if purpose is None:
            decision = self.policy.decide(
                number, self._uncertainty(prediction, atoms), lot(geometry)
            )
        else:
            decision = Decision(purpose, self.policy.threshold)
        if decision.purpose is None and self.ledger.find(atoms, geometry) is None:
            return Outcome(decision, prediction)
        if self.verify():  # That may have moved the model's zero of energy.
            prediction = self.predict(atoms)
        query = Query(
            atoms.copy(),
            decision.purpose or "given",
            step=number,
            forecast=prediction.forecast if prediction else None,
            chance=decision.chance,
            wait=decision.wait,
        )
        label = self.label_one(query)
        self.learn()
        return Outcome(decision, prediction, label, self.predict(atoms))

    def knows(self, atoms: Atoms) -> bool:
        """Whether the model has met the elements, and the state."""
        return self.model is not None and self.subject.is_known_to(self.model, atoms)

    def predict(self, atoms: Atoms) -> "Prediction | None":
        evaluator = self.learner.evaluator if self.learner else None
        return evaluator.predict_known(atoms) if evaluator and self.knows(atoms) else None

    def _uncertainty(self, prediction: "Prediction | None", atoms: Atoms) -> float:
        """The largest of a free atom, or NaN if the model cannot vouch for it."""
        if prediction is None or not (self.learner and self.learner.is_calibrated):
            return math.nan
        if not math.isfinite(prediction.epistemic.sum() + prediction.forces.sum()):
            return math.nan
        return float(prediction.epistemic[free_atoms(atoms)].max(initial=0))

    def label_one(self, query: Query) -> Label:
        ((_, result),) = self.label([query])
        return _or_raise(result)

    def label(self, queries: Sequence[Query]) -> Results:
        """Each query's index with its label, once that is on disk. None is computed twice."""
        self.ledger.read()
        twins: dict[object, list[int]] = {}
        for index, query in enumerate(queries):
            geometry = fingerprint(query.atoms)
            if (stored := self.ledger.find(query.atoms, geometry)) is not None:
                yield index, stored
            else:
                moments = query.atoms.get_initial_magnetic_moments().tobytes()
                twins.setdefault((geometry, moments), []).append(index)
        groups = list(twins.values())
        for group, result in self._vetting.sound_results([queries[own[0]] for own in groups]):
            yield from ((index, result) for index in groups[group])

    def _ask(self, queries: Sequence[Query]) -> Results:
        """Call the reference; score, vet and store each result as it comes."""
        if not queries:
            return
        self.before_call()
        structures = [query.atoms for query in queries]
        # Before any result comes back: little may stand between it and the disk.
        expected = [self._expected(query) for query in queries]
        answers = self.caller.run(structures, f"{self.ledger.path.absolute()} {self.subject.level}")
        largest = max(structures, key=len)
        for _ in queries:
            started = time.monotonic()
            try:
                with self.ledger.store.room_for(largest):
                    index, answer = next(answers)
            finally:  # A failure takes time too.
                self.seconds += time.monotonic() - started
            if isinstance(answer, Failure):
                yield index, answer
                continue
            query = queries[index]
            label = Label(query, answer, Miss.of(query, answer.frame))
            label = self._vetting.judged(label, expected[index])
            self.calls += 1
            yield index, self.ledger.add(label)
        next(answers, None)  # The last result is safe too.

    def _expected(self, query: Query) -> "Prediction | None":
        """Only a calibrated model of the reference's own level can speak against a result."""
        is_fit = self.model and self.model.level and self.model.calibration.is_established
        return self.predict(query.atoms) if is_fit and query.purpose != "check" else None

    def _notice(self, entry: Entry) -> None:
        self._is_behind = True
        if self.policy is not None and entry.standing == "good":
            self.policy.observe(entry.purpose, entry.miss, entry.wait)

    def learn(self) -> None:
        """Bring the model level with the store: after a new label, a kill or an exclusion."""
        if (learner := self.learner) is None or learner.settings is None:
            return
        with learner.held():
            self.ledger.read()
            store = self.ledger.store
            learner.forget([store.get(row).frame for row in store.withdrawn()])
            mark = learner.model.history.last_label if learner.model else None
            rows = store.labels(after=store.first_row_of(mark))
            new = [each for each in rows if each.is_in_use and each.query.purpose != "check"]
            # With no mark, the model may have been trained on the store's earlier labels.
            earlier = 0 if mark or learner.model is None else self._first_rows or 0
            if new and self._caller is not None:
                self.verify()
                if learner.model is None:
                    first = new[: max(FIRST_LABELS, len(new) // 4)]
                    learner.begin([each.frame for each in first], self.subject.level)
                learner.study([e.frame for e in new], [e.frame for e in new if e.row > earlier])
            self._is_behind = False

    def exclude(self, rows: Sequence[int], restore: bool = False) -> None:
        """Take labels out of use, or back into it, and mend the model."""
        self.ledger.read()
        labels = [self.ledger.store.get(row) for row in rows]
        self.ledger.store.upgrade()
        for label in labels:
            if restore:
                self.ledger.check_room_for(label)
                self.ledger.set_standing(label.row, "good")
            elif label.standing == "good":
                self.ledger.set_standing(label.row, "excluded", "by the user")
        self.learn()
        if restore and self.learner is not None:
            with self.learner.held():
                frames = [label.frame for label in labels if label.query.purpose != "check"]
                self.learner.study(frames, tests=(), marks=False)

    def check(self, structures: Sequence[Frame]) -> None:
        """Refuse structures that the reference, model or store do not fit. Nothing is written."""
        self.subject, self._conditions = Subject(self.caller.calculator, structures), None
        if self.learner is not None:
            self.learner.check_level(self.subject.level)
            self.subject.check_model(self.learner.model)
        if self.ledger.exists:
            self.ledger.read()
            self.subject.check_store(self.ledger)

    def open(self) -> None:
        """Have the store ready for labels of the structures that were checked."""
        if self._first_rows is not None:
            return
        ledger = self.ledger
        if not ledger.exists:
            ledger.create(self.subject.level)
        ledger.store.upgrade()
        if (original := self.subject.label_to_repeat(ledger)) is not None:
            self._vetting.check_repeats(original)
        ledger.store.upgrade(self.subject.level)
        self._first_rows = ledger.rows

    def verify(self) -> bool:
        """Test a model's and imported labels of uncertain level, once. True if that was now."""

        def relabel(imported: Atoms) -> Frame | None:
            if (atoms := self.subject.alike(imported)) is None:
                return None
            ((_, result),) = self.label([Query(atoms, "check")])
            # It is only compared with a known label, and that comparison names the fault best.
            return (result.label if isinstance(result, Absurd) else _or_raise(result)).frame

        if self.learner is None or self.learner.is_verified:
            return False
        self.learner.verify(relabel, self.subject.level)
        self.subject.check_model(self.learner.model)
        return True

    def _get_ready(self, atoms: Atoms) -> None:
        assert self.learner is not None and self.policy is not None
        if (conditions := conditions_of(atoms, self.caller.calculator)) != self._conditions:
            self.check([Frame(atoms, origin="")])
            self.open()
            self._conditions = conditions
        self.ledger.read(surely=False)
        if self.policy.tolerance is not None:
            self.verify()
        has_enough = self.model is not None or self.ledger.rows >= FIRST_LABELS
        if (self._is_behind and has_enough) or self.learner.is_outdated:
            self.learn()
        if self.learner.needs_first_labels:
            self._start_from_nothing(atoms, self.learner)

    def _start_from_nothing(self, atoms: Atoms, learner: "LearningModel") -> None:
        """Learn shaken copies, until enough of them have tested the model to calibrate it."""
        log.info("Starting from nothing: labelling rattled copies of the structure")
        self.label_one(Query(atoms.copy(), "start"))
        for count, rattled in enumerate(rattled_copies(atoms, learner.seed), start=2):
            ((_, result),) = self.label([Query(rattled, "rattled")])
            if isinstance(result, Absurd) or self.caller.is_out_of_time:
                _or_raise(result)
            elif isinstance(result, Failure):
                log.warning("Skipping a rattled copy: %s", result.cause)
            if count >= FIRST_LABELS:
                self.learn()
            if not learner.needs_first_labels:
                return
        learner.may_lack_calibration = True


def _or_raise(result: Label | Failure) -> Label:
    if isinstance(result, Failure):
        raise ReferenceFailed(result.cause)
    return result
