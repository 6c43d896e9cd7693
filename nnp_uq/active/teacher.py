"""A cheap method beside the reference. The model's base learns it, from a store of its own."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from ase import Atoms

from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.fidelity import Fidelity
from nnp_uq.active.learner import Learner
from nnp_uq.active.policy import Policy
from nnp_uq.active.scope import Scope
from nnp_uq.active.source import Source
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.data.records import Label, Purpose, Query
from nnp_uq.errors import InputError, ReferenceFailed, RegionFailed
from nnp_uq.reference.levels import level_of, needs_test

log = logging.getLogger(__name__)

# A teacher is of use if its forces miss the reference's by less than this share of their size.
_USEFUL = 0.7


class Teacher(Fidelity):
    """`kelvin` is the run's temperature, if it has one."""

    def __init__(self, source: Source, base: Learner, scope: Scope, kelvin: float | None) -> None:
        super().__init__(source, base, Policy(None, None, CheckPlan(0.0)), scope)
        self.kelvin, self._has_failed = kelvin, False

    def check_unchanged(self, structure: Frame) -> None:
        """Refuse another teacher than the one whose labels the base has learned."""
        method, index = self.source.caller.calculator, self.source.index
        level: Level | None = None
        with suppress(InputError):  # One that cannot take the structure is dismissed later.
            shown = self.scope.of(structure.atoms).shown(structure, method)
            level = level_of(method, shown[0].atoms)
        if level is not None:
            needs_test(self.model.level if self.model else None, level, "the earlier teacher")
            needs_test(index.store.level if index.exists else None, level, "the earlier teacher")

    def ceiling(
        self, atoms: Atoms, number: int, prediction: Prediction, reference: Fidelity
    ) -> float | None:
        """None if the base is sure enough. Else a cap on the teacher's threshold for this step."""
        if prediction.beneath is None:
            return None
        self.policy.follow(reference.policy)
        threshold, ceiling = reference.policy.threshold, math.inf
        if not reference.uncertainty(prediction, atoms) <= threshold:
            ceiling = self.scope.of(atoms).teachers_share * threshold
        uncertainty = self.scope.of(atoms).uncertainty(prediction.beneath, atoms)
        decision = self.policy.decide(number, uncertainty, 1.0, ceiling)
        return ceiling if decision.purpose else None

    def cover(self, queries: Sequence[Query], purpose: Purpose = "given") -> None:
        """Label and learn what can be, before a failure is raised."""
        own = [
            self.with_forecast(Query(each.atoms, purpose, region=each.region)) for each in queries
        ]
        results = [result for _, result in self.source.label(own)]
        self.learn()
        for result in results:
            if not isinstance(result, Label):
                raise ReferenceFailed(result.cause)

    def why_useless(self, probes: Sequence[Label]) -> str | None:
        """By the reference's forces on a rattled structure, or by their change between two.

        Near a minimum the forces themselves say little: each method's lies elsewhere.
        """
        queries = [Query(each.query.atoms, "rattled", region=each.query.region) for each in probes]
        try:
            self.check([Frame(query.atoms, origin="") for query in queries])
            self.source.open()
            own = self.source.label_all(queries)
        except (InputError, ReferenceFailed) as error:
            return None if self.source.caller.is_out_of_time else str(error)
        truth, guess = (
            np.diff(np.array([each.frame.forces for each in labels]), len(labels) - 1, axis=0)
            for labels in (probes, own)
        )
        share = np.linalg.norm(truth - guess) / (np.linalg.norm(truth) + 1e-12)
        if share < _USEFUL:
            return None
        return f"its forces miss the reference's by {share:.0%} of their size"

    @contextmanager
    def forgiven(self) -> Iterator[None]:
        try:
            yield
        except (InputError, ReferenceFailed, RegionFailed) as error:
            if not self._has_failed:
                log.warning("Where the teacher fails, the reference alone is asked: %s", error)
            self._has_failed = True
