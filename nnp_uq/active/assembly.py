"""Putting a learning loop together from a user's settings."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.calls import Caller
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.fidelity import Fidelity
from nnp_uq.active.learner import Learner, Options
from nnp_uq.active.loop import Loop
from nnp_uq.active.policy import Policy
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.regions.scope import scope_for
from nnp_uq.active.settings import LearningSettings
from nnp_uq.active.source import Source
from nnp_uq.active.teacher import Teacher
from nnp_uq.active.verification import Import
from nnp_uq.data.store import teachers_file
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.model.coulomb import LongRange
from nnp_uq.model.file import load_model
from nnp_uq.reference.naming import Reference

log = logging.getLogger(__name__)


class Recipe(NamedTuple):
    reference: Reference | BaseCalculator
    labels: Path
    output: Path
    model: PathLike | None
    learning: LearningSettings | None
    options: Options
    seed: int = 0
    imports: Sequence[Import] = ()
    start_from: PathLike | None = None
    teacher: Reference | BaseCalculator | None = None
    regions: RegionSettings = RegionSettings()
    state: tuple[int | None, int | None] = (None, None)  # the charge and spin that were asked for
    label_minutes: float | None = None
    kelvin: float | None = None  # at which a teacher explores, and the model looks ahead
    long_range: LongRange = "auto"

    def loop(self, policy: Policy | None = None) -> Loop:
        """Nothing is written yet. Without a policy, no step is checked at random."""
        if self.learning is None and self.teacher is not None:
            raise InputError("a teacher needs learning")
        policy, scope = policy or Policy(None, None, CheckPlan(0.0)), scope_for(self.regions)
        source = Source(self.labels, self._caller(self.reference))
        reference = Fidelity(source, self._learner(self.output, self.imports, False), policy, scope)
        if self.teacher is None:
            return Loop(reference, kelvin=self.kelvin)
        if self.model and load_model(self.model).base is None:
            log.warning("%s has learned the reference directly: no teacher is asked", self.model)
            return Loop(reference, kelvin=self.kelvin)
        source = Source(teachers_file(self.labels), self._caller(self.teacher))
        base = self._learner(teachers_file(self.output), (), is_base=True)
        teacher = Teacher(source, base, scope.for_teacher(), self.kelvin)
        teacher.policy.follow(policy)
        return Loop(reference, teacher, self.kelvin)

    def _caller(self, method: Reference | BaseCalculator) -> Caller:
        # A region has a state of its own, and a teacher may be deaf to any.
        if (
            isinstance(method, Reference)
            and not self.regions.region_atoms
            and method is self.reference
        ):
            method = method.with_state(*self.state)
        return Caller(method, self.label_minutes)

    def _learner(self, output: Path, imports: Sequence[Import], is_base: bool) -> Learner:
        return Learner(
            self.model,
            output,
            self.learning,
            self.options,
            self.seed,
            imports,
            self.start_from,
            is_base,
            self.long_range,
        )
