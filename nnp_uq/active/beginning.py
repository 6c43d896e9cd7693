"""The labels that take a run from nothing to a model that can judge itself."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ase import Atoms
from ase.calculators.calculator import Calculator

from nnp_uq.active.fidelity import Fidelity
from nnp_uq.active.first_labels import FIRST_LABELS
from nnp_uq.active.source import Source
from nnp_uq.active.teacher import Teacher
from nnp_uq.active.vetting import Absurd, or_raise
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Query
from nnp_uq.data.structures import without_momenta
from nnp_uq.dynamics.integrators import Dynamics
from nnp_uq.dynamics.settings import DynamicsSettings, fitting_timestep
from nnp_uq.errors import BlowUp
from nnp_uq.executors.child import Failure

log = logging.getLogger(__name__)

_FIRST_TAUGHT_LABELS = 10  # One makes a correction, and nine calibrate it.
_ROOM_TEMPERATURE = 300.0
# A short exploration has to reach what a long run will, and its forces need only be plausible.
_HOTTER, _ROUGH_TOLERANCE = 1.6, 0.6
_STEPS, _INTERVAL, _FRICTION = 2400, 20, 0.01  # the last for each step

TeachersStep = Callable[[Atoms], Frame | Prediction]


def start_from_nothing(
    fidelity: Fidelity,
    atoms: Atoms,
    rattled: Iterator[Query],
    is_taught: bool,
    learn: Callable[[], None],
) -> None:
    """Learn rattled copies, until enough of them have tested the model to calibrate it."""
    source, learner = fidelity.source, fidelity.learner
    if not learner.needs_first_labels:
        return
    log.info("Starting from nothing: rattled copies go into %s", source.index.path.name)
    if fidelity.scope.of(atoms).is_whole and not is_taught:
        source.label_one(Query(atoms.copy(), "start"))
    for query in rattled:
        _try_to_label(source, [query])
        if source.index.rows >= FIRST_LABELS:
            learn()
        if not learner.needs_first_labels:
            return
    learner.may_lack_calibration = True


def taught_first_labels(
    reference: Fidelity,
    teacher: Teacher,
    atoms: Atoms,
    rattled: Iterator[Query],
    step: TeachersStep,
) -> None:
    """Have the reference label what the teacher explores or, of a box, rattled regions."""
    if (count := _FIRST_TAUGHT_LABELS - reference.source.index.rows) <= 0:
        return
    queries = islice(rattled, count)
    if (scope := reference.scope.of(atoms)).is_whole:
        log.info("The teacher explores, to choose the reference's first structures")
        frames = _explored(teacher, atoms, step)
        picks = scope.picks(teacher.evaluator, frames, count) if frames else []
        queries = islice((Query(each, "explored") for each in picks), count)
    _try_to_label(reference.source, list(queries))


def _explored(teacher: Teacher, start: Atoms, step: TeachersStep) -> list[Frame]:
    """Frames of a short, heated run on the base, which learns as it goes."""
    kelvin = teacher.kelvin or start.get_temperature() or _ROOM_TEMPERATURE
    atoms, timestep, frames = without_momenta(start), fitting_timestep(start), []
    atoms.calc = _OnBase(step)
    settings = DynamicsSettings(
        steps=_STEPS, temperature=_HOTTER * kelvin, timestep=timestep, friction=_FRICTION / timestep
    )
    teacher.policy.aim_at(_ROUGH_TOLERANCE)  # until it is next consulted
    with teacher.forgiven(), suppress(BlowUp):
        for number in Dynamics(atoms, settings, teacher.learner.seed).steps():
            if number and number % _INTERVAL == 0:
                frames.append(Frame(without_momenta(atoms)))
    return frames


class _OnBase(Calculator):
    implemented_properties = ["energy", "forces"]  # noqa: RUF012

    def __init__(self, step: TeachersStep) -> None:
        super().__init__()
        self._step = step

    def calculate(self, atoms: Any = None, *arguments: Any) -> None:
        super().calculate(atoms)
        self.results = self._step(without_momenta(atoms)).results()


def _try_to_label(source: Source, queries: Sequence[Query]) -> None:
    """Others would serve as well, so a failure is passed over."""
    for _, result in list(source.label(queries)):
        if isinstance(result, Absurd) or source.caller.is_out_of_time:
            or_raise(result)
        elif isinstance(result, Failure):
            log.warning("Skipping one of the first structures: %s", result.cause)
