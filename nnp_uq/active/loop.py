"""The learning loop: predict, decide, label, score, store, learn.

It owns a model, a store and a reference, and nothing else changes them. Dynamics, rounds, audits
and calculators are its clients. Loops that share a store and a model's file follow each other.
A teacher is a second loop inside it, with the model's base, and a store of its own.
"""

import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.active.beginning import start_from_nothing
from nnp_uq.active.calls import Caller
from nnp_uq.active.checks import lot
from nnp_uq.active.first_labels import FIRST_LABELS
from nnp_uq.active.labeller import Labeller
from nnp_uq.active.policy import Decision, Policy
from nnp_uq.active.regions.doubt import doubt_of_box
from nnp_uq.active.regions.settling import settle
from nnp_uq.active.subject import Subject, conditions_of
from nnp_uq.active.teacher import Teacher
from nnp_uq.active.vetting import Absurd, or_raise
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Purpose, Query, Region
from nnp_uq.data.rows import Entry, fingerprint
from nnp_uq.errors import InputError

if TYPE_CHECKING:  # A loop that only labels does without torch.
    from nnp_uq.active.learning_model import LearningModel
    from nnp_uq.active.regions.cutter import Cutter
    from nnp_uq.backends.evaluator import Evaluator
    from nnp_uq.backends.prediction import Prediction
    from nnp_uq.model.model import Model

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    decision: Decision
    prediction: "Prediction | None"  # None for what the model has never met
    label: Label | None = None  # If there is one, the step takes its results.
    after: "Prediction | None" = None  # once the label is learned


class Loop(Labeller):
    def __init__(
        self,
        labels: Path,
        caller: Caller | None,
        learner: "LearningModel | None" = None,
        policy: Policy | None = None,
        teacher: Teacher | None = None,
        cutter: "Cutter | None" = None,
    ) -> None:
        super().__init__(labels, caller)
        self.learner, self.policy, self.teacher, self.cutter = learner, policy, teacher, cutter
        self.energy_jumps = 0.0  # eV that learning has added within steps, before their decisions
        # A structure, a model and what that says of it, from a client who has worked it out.
        self.foreseen: tuple[Atoms, Model, Prediction] | None = None
        self._conditions: object = None
        self._is_behind = True  # The model may lack some of the store's labels.

    @property
    def model(self) -> "Model | None":
        return self.learner.model if self.learner else None

    @property
    def times(self) -> dict[str, float]:
        """In seconds, by what they were spent on."""
        times = {"reference": self.seconds, "training": self.learner.seconds if self.learner else 0}
        if self.teacher is not None:
            theirs = self.teacher.loop.times
            times |= {
                "teacher": theirs["reference"],
                "training": times["training"] + theirs["training"],
            }
        return times

    @property
    def evaluator(self) -> "Evaluator":
        assert self.learner is not None and self.learner.evaluator is not None
        return self.learner.evaluator

    def step(
        self, atoms: Atoms, number: int, purpose: Purpose | None = None, ceiling: float = math.inf
    ) -> Any:
        """The hand-off: the model where it can be trusted, the reference where it cannot.

        It gives an `Outcome` or, for a box, `Settled`. `ceiling` caps the threshold.
        """
        assert self.policy is not None
        self.start(atoms)
        if self.is_box(atoms):
            if purpose is not None:
                raise InputError("the reference sees regions alone, and cannot confirm a whole box")
            return settle(self, atoms, number, ceiling)
        prediction, geometry = self.consulted(atoms, number), fingerprint(atoms)
        if purpose is None:
            doubt = self.doubt_of(prediction, atoms)
            decision = self.policy.decide(number, doubt, lot(geometry), ceiling)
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
        is_new = geometry not in self.ledger.geometries
        with self.learner.rehearsing(len(atoms)) if self.learner and is_new else nullcontext():
            label = self.label_one(query)
        self.learn()
        return Outcome(decision, prediction, label, self.predict(atoms))

    def consulted(self, atoms: Atoms, number: int) -> "Prediction | None":
        """The prediction, once the teacher has taught the base what that doubts."""
        before = self.predict(atoms)
        if self.teacher is None or before is None or before.beneath is None:
            return before
        assert self.policy is not None
        is_doubted = not self.doubt_of(before, atoms) <= self.policy.threshold
        self.teacher.consult(atoms, number, before.beneath, self.policy, is_doubted)
        if not self._take_base() or (after := self.predict(atoms)) is None:
            return before
        self.energy_jumps += after.energy - before.energy
        return after

    def teach(self, queries: Sequence[Query]) -> None:
        """Have the teacher label these, and the base learn them."""
        assert self.teacher is not None
        self.teacher.cover(queries)
        self._take_base()

    def _take_base(self) -> bool:
        """True if the teacher's loop had a new one."""
        assert self.learner is not None and self.teacher is not None
        if is_new := self.learner.rebase(self.teacher.base, self.teacher.loop.ledger.geometries):
            self._tell_policy()
        return is_new

    def knows(self, atoms: Atoms) -> bool:
        """Whether the model has met the elements, and the state. A box's is its regions'."""
        if self.model is None or self.is_box(atoms):
            return self.model is not None and self.model.knows(atoms.numbers)
        return self.subject.is_known_to(self.model, atoms)

    def predict(self, atoms: Atoms) -> "Prediction | None":
        if not self.knows(atoms):
            return None
        if self.foreseen and self.foreseen[0] is atoms and self.foreseen[1] is self.model:
            return self.foreseen[2]
        return self.evaluator.predict_known(atoms)

    def query(
        self, atoms: Atoms, purpose: Purpose, region: Region | None = None, **facts: Any
    ) -> Query:
        """With what the model expects of it."""
        prediction = self.predict(atoms)
        forecast = prediction.forecast if prediction else None
        return Query(atoms, purpose, forecast=forecast, region=region, **facts)

    def doubt(self, epistemic: np.ndarray, atoms: Atoms) -> float:
        """What meets the threshold: the largest of a free atom, unless it is a box."""
        free = epistemic[free_atoms(atoms)]
        if self.is_box(atoms) and len(free):
            return doubt_of_box(free)
        return float(free.max(initial=0))

    def doubt_of(self, prediction: "Prediction | None", atoms: Atoms) -> float:
        """NaN if the model cannot vouch for it."""
        if prediction is None or not (self.learner and self.learner.is_calibrated):
            return math.nan
        is_finite = math.isfinite(prediction.epistemic.sum() + prediction.forces.sum())
        return self.doubt(prediction.epistemic, atoms) if is_finite else math.nan

    def is_box(self, atoms: Atoms) -> bool:
        return self.cutter is not None and self.cutter.is_needed_for(atoms)

    def _expected(self, query: Query) -> "Prediction | None":
        """Only a calibrated model of the reference's own level can speak against a result."""
        is_fit = self.model and self.model.level and self.model.calibration.is_established
        return self.predict(query.atoms) if is_fit and query.purpose != "check" else None

    def _notice(self, entry: Entry) -> None:
        self._is_behind = True
        if self.policy is not None and entry.standing == "good":
            # How busy a run is says how many steps lie near the threshold, but not how many atoms.
            self.policy.observe(entry.purpose, entry.miss, None if self.cutter else entry.wait)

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
                if self.teacher is not None:
                    self.teach([each.query for each in new])
                fair = [each for each in new if each.row > earlier and not each.query.is_shaken]
                learner.take(new, fair, self.subject.level)
            self._is_behind = False
        self._tell_policy()

    def _tell_policy(self) -> None:
        if self.policy is not None and self.learner is not None:
            self.policy.familiar = self.learner.familiar_doubt()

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
                self.learner.study(frames, tests={}, marks=False)

    def check(self, structures: Sequence[Frame]) -> None:
        """Refuse structures that the reference, model or store do not fit. Nothing is written."""
        self.subject = Subject(self.caller.calculator, structures, self.cutter)
        self._conditions = None
        if self.learner is not None:
            self.learner.check_level(self.subject.level)
            self.subject.check_model(self.learner.model)
        if self.ledger.exists:
            self.ledger.read()
            self.subject.check_store(self.ledger)

    def verify(self) -> bool:
        """Test a model's and imported labels of uncertain level, once. True if that was now."""

        def relabel(imported: Atoms) -> Frame | None:
            if (atoms := self.subject.alike(imported)) is None:
                return None
            ((_, result),) = self.label([Query(atoms, "check")])
            # It is only compared with a known label, and that comparison names the fault best.
            return (result.label if isinstance(result, Absurd) else or_raise(result)).frame

        if self.learner is None or self.learner.is_verified:
            return False
        self.learner.verify(relabel, self.subject.level)
        self.subject.check_model(self.learner.model)
        return True

    def start(self, atoms: Atoms) -> None:
        """Have the store open and a model that has learned it, from nothing if need be."""
        assert self.learner is not None
        if (conditions := conditions_of(atoms, self.caller.calculator)) != self._conditions:
            self.check([Frame(atoms, origin="")])
            self.open()
            self._conditions = conditions
        self.ledger.read(surely=False)
        if self.policy is not None and self.policy.tolerance is not None:
            self.verify()
        if self.teacher is not None and self.model is not None and self.model.base is None:
            self.dismiss_teacher("the model has learned the reference without one")
        has_enough = self.model is not None or (
            self.ledger.rows >= FIRST_LABELS and not self.teacher
        )
        if (self._is_behind and has_enough) or self.learner.is_outdated:
            self.learn()
        if self.learner.needs_first_labels:
            start_from_nothing(self, atoms, self.learner)

    def vet_teacher(self, *probes: Label) -> bool:
        """Whether it is kept, going by one or two of the reference's labels."""
        if self.teacher is not None and (reason := self.teacher.why_useless(probes)):
            self.dismiss_teacher(reason)
        return self.teacher is not None

    def dismiss_teacher(self, reason: str) -> None:
        assert self.teacher is not None
        log.warning("The teacher is no help, so the run goes on without it: %s", reason)
        self.teacher.loop.close()
        self.teacher = None

    def close(self) -> None:
        self.caller.close()
        if self.teacher is not None:
            self.teacher.loop.close()
