"""Putting a learning loop together from a user's settings."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.calls import Caller
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.learning_model import Import, LearningModel, Options
from nnp_uq.active.loop import Loop
from nnp_uq.active.policy import Policy
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.teacher import Teacher
from nnp_uq.active.update import LearningSettings
from nnp_uq.data.store import teachers_file
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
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
    kelvin: float | None = None  # at which a teacher explores

    @classmethod
    def of(cls, settings: Any, labels: Path, output: Path, **others: Any) -> "Recipe":
        """From the settings of a command."""
        own = {
            "reference": settings.reference,
            "model": settings.model,
            "learning": settings.learning if getattr(settings, "learn", True) else None,
            "options": Options(
                settings.backend, settings.device, getattr(settings, "dtype", "float32")
            ),
            "seed": settings.seed,
            "imports": [Import.read(path, settings) for path in settings.replay],
            "start_from": settings.start_from,
            "teacher": settings.teacher,
            "regions": settings if isinstance(settings, RegionSettings) else RegionSettings(),
            "state": (settings.charge, settings.spin),
            "label_minutes": settings.label_minutes,
        }
        return cls(labels=labels, output=output, **own | others)

    def loop(self, policy: Policy | None = None) -> Loop:
        """Nothing is written yet."""
        if self.learning is None and self.teacher is not None:
            raise InputError("a teacher needs learning")
        caller, cutter = self._caller(self.reference), self.regions.cutter()
        learner = self._learner(self.output, self.imports, is_base=False)
        teacher = None
        if self.teacher is not None and self.model and load_model(self.model).base is None:
            log.warning("%s has learned the reference directly: no teacher is asked", self.model)
        elif self.teacher is not None:
            base = self._learner(teachers_file(self.output), (), is_base=True)
            own = Policy(None, None, CheckPlan(0.0))
            own.follow(policy or own)
            inner = Loop(
                teachers_file(self.labels), self._caller(self.teacher), base, own, None, cutter
            )
            teacher = Teacher(inner, self.kelvin)
        return Loop(self.labels, caller, learner, policy, teacher, cutter)

    def _caller(self, method: Reference | BaseCalculator) -> Caller:
        # A region has a state of its own, and a teacher may be deaf to any.
        if (
            isinstance(method, Reference)
            and not self.regions.region_atoms
            and method is self.reference
        ):
            method = method.with_state(*self.state)
        return Caller(method, self.label_minutes)

    def _learner(self, output: Path, imports: Sequence[Import], is_base: bool) -> LearningModel:
        common = self.learning, self.options, self.seed
        return LearningModel(self.model, output, *common, imports, self.start_from, is_base)
