"""One level of theory in a run: the source of its labels, the model that learns them, and the
policy that says when to ask. The reference is one, and a teacher is another."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ase import Atoms

from nnp_uq.active.first_labels import FIRST_LABELS
from nnp_uq.active.learner import Learner
from nnp_uq.active.policy import Policy
from nnp_uq.active.scope import Scope
from nnp_uq.active.source import Source
from nnp_uq.active.system import conditions_of
from nnp_uq.active.vetting import Absurd, or_raise
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import check_room_for_solvent, has_solvent
from nnp_uq.data.records import Label, Query
from nnp_uq.data.rows import Entry
from nnp_uq.data.state import own_state
from nnp_uq.model.model import Model
from nnp_uq.reference.sanity import Expectation


class Fidelity:
    def __init__(self, source: Source, learner: Learner, policy: Policy, scope: Scope) -> None:
        self.source, self.learner, self.policy, self.scope = source, learner, policy, scope
        # A structure, a model and what that says of it, from a client who has worked it out.
        self.foreseen: tuple[Atoms, Model, Prediction] | None = None
        self._conditions: object = None
        self._is_behind = True  # The model may lack some of the store's labels.
        source.index.notice, source.expect = self._notice, self._expected

    @property
    def model(self) -> Model | None:
        return self.learner.model

    @property
    def evaluator(self) -> Evaluator:
        assert self.learner.evaluator is not None
        return self.learner.evaluator

    @property
    def has_labels_to_learn(self) -> bool:
        """A first model waits for several, unless it is a correction."""
        least = 1 if self.learner.base else FIRST_LABELS
        has_enough = self.model is not None or self.source.index.rows >= least
        return (self._is_behind and has_enough) or self.learner.is_outdated

    def check(self, structures: Sequence[Frame]) -> None:
        """Refuse structures that the method, model or store do not fit. Nothing is written."""
        method, self._conditions = self.source.caller.calculator, None
        shown = [part for f in structures for part in self.scope.of(f.atoms).shown(f, method)]
        self.source.check(shown)
        for frame in structures if has_solvent(self.source.system.level) else ():
            check_room_for_solvent(frame.atoms)  # A box's clusters would pass.
        self.learner.check_level(self.source.system.level)
        self._check_model()

    def open(self, atoms: Atoms) -> None:
        """Have the store ready for this structure, and take in what others have added to it."""
        if (conditions := conditions_of(atoms, self.source.caller.calculator)) != self._conditions:
            self.check([Frame(atoms, origin="")])
            self.source.open()
            self._conditions = conditions
        self.source.index.read(surely=False)
        if self.policy.tolerance is not None:
            self.verify()

    def verify(self) -> bool:
        """Test a model's and imported labels of uncertain level, once. True if that was now."""

        def relabel(imported: Atoms) -> Frame | None:
            if (atoms := self.source.system.alike(imported)) is None:
                return None
            ((_, result),) = self.source.label([Query(atoms, "check")])
            # It is only compared with a known label, and that comparison names the fault best.
            return (result.label if isinstance(result, Absurd) else or_raise(result)).frame

        if self.learner.is_verified:
            return False
        self.learner.verify(relabel, self.source.system.level)
        self._check_model()
        return True

    def knows(self, atoms: Atoms) -> bool:
        """Whether the model has met the elements, and the state. A box's is its regions'."""
        if (model := self.model) is None or not model.knows(atoms.numbers):
            return False
        is_whole = self.scope.of(atoms).is_whole
        return not is_whole or model.knows_state(atoms.numbers, self.source.system.state(atoms))

    def predict(self, atoms: Atoms) -> Prediction | None:
        """None for what the model has never met."""
        if not self.knows(atoms):
            return None
        if self.foreseen and self.foreseen[0] is atoms and self.foreseen[1] is self.model:
            return self.foreseen[2]
        return self.evaluator.predict_known(atoms, self.charge(atoms))

    def charge(self, atoms: Atoms) -> int:
        """The method may have one of its own, but not for a box that it is never shown."""
        is_whole = self.scope.of(atoms).is_whole
        return (self.source.system.state(atoms) if is_whole else own_state(atoms)).charge or 0

    def with_forecast(self, query: Query) -> Query:
        prediction = self.predict(query.atoms)
        return replace(query, forecast=prediction.forecast if prediction else None)

    def label(self, queries: Sequence[Query], atoms: Atoms) -> list[Label]:
        """The queries that one step of these atoms has made."""
        queries = list(map(self.with_forecast, queries))
        if queries[0].purpose != "spot" or not self.policy.needs_half:
            return self.source.label_all(queries)
        check = self.scope.of(atoms).paired(queries[0], Query(atoms), self.evaluator, self.source)
        label = self.source.label_one(check)
        if check.half is not None:
            self.policy.check_cut()
        return [label]

    def uncertainty(
        self, prediction: Prediction | None, atoms: Atoms, learned: Sequence[Query] = ()
    ) -> float:
        """What meets the threshold. It is NaN if the model cannot vouch for the structure."""
        if prediction is None or not self.learner.is_calibrated:
            return math.nan
        if not math.isfinite(prediction.epistemic.sum() + prediction.forces.sum()):
            return math.nan
        return self.scope.of(atoms).uncertainty(prediction.epistemic, atoms, learned)

    def unlearned(self) -> list[Label]:
        """The labels in use that follow the last one which the model has learned."""
        self.source.index.read()
        store, model = self.source.index.store, self.model
        return self.labels(store.first_row_of(model.history.last_label if model else None))

    def labels(self, after: int = 0) -> list[Label]:
        """Those in use, after that row."""
        rows = self.source.index.store.labels(after=after)
        return [each for each in rows if each.is_in_use and each.query.purpose != "check"]

    def learn(self) -> None:
        """Bring the model level with the store: after a new label, a kill or an exclusion."""
        if (learner := self.learner).settings is None:
            return
        with learner.held():
            learner.forget(self.source.index.store)
            # With no mark, the model may have been trained on the store's earlier labels.
            is_marked = learner.model is None or learner.model.history.last_label
            earlier = 0 if is_marked else self.source.first_rows or 0
            if new := self.unlearned():
                self.verify()
                fair = [each for each in new if each.row > earlier and not each.query.is_shaken]
                learner.take(new, fair, self.source.system.level)
            self._is_behind = False

    def _check_model(self) -> None:
        if (model := self.model) is not None:
            self.source.system.check_learned(model.level, model.states or {}, model.replay)

    def _expected(self, query: Query) -> Expectation | None:
        """Only a calibrated model of the method's own level can speak against a result."""
        is_fit = self.model and self.model.level and self.learner.is_calibrated
        if not is_fit or query.purpose == "check" or (said := self.predict(query.atoms)) is None:
            return None
        bars = said.energy_deviation, said.epistemic
        return Expectation(said.energy, said.forces, said.stress, *bars)

    def _notice(self, entry: Entry) -> None:
        self._is_behind = True
        if entry.standing == "good":
            # How busy a run is says how many steps lie near the threshold, but not how many atoms.
            wait = entry.wait if self.scope.is_whole else None
            self.policy.observe(entry.purpose, entry.miss, wait)
