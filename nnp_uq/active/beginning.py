"""The labels that take a run from nothing to a model that can judge itself."""

import logging
from collections.abc import Callable, Iterator, Sequence

from ase import Atoms

from nnp_uq.active.exploring import explored
from nnp_uq.active.fidelity import Fidelity
from nnp_uq.active.first_labels import FIRST_LABELS
from nnp_uq.active.source import Source
from nnp_uq.active.teacher import Teacher
from nnp_uq.active.trial_run import Forces
from nnp_uq.active.vetting import Absurd, or_raise
from nnp_uq.data.records import Query
from nnp_uq.executors.child import Failure

log = logging.getLogger(__name__)

_FIRST_TAUGHT_LABELS = 10  # One makes a correction, and nine calibrate it.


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
    step: Forces,
) -> None:
    """Have the reference label what the teacher explores."""
    if (count := _FIRST_TAUGHT_LABELS - reference.source.index.rows) <= 0:
        return
    log.info("The teacher explores, to choose the reference's first structures")
    frames, scope = explored(teacher, atoms, step), reference.scope.of(atoms)
    # Evenly spaced frames teach more than the most uncertain ones.
    _try_to_label(reference.source, scope.explored(frames, count, reference.learner.seed))


def _try_to_label(source: Source, queries: Sequence[Query]) -> None:
    """Others would serve as well, so a failure is passed over."""
    for _, result in list(source.label(queries)):
        if isinstance(result, Absurd) or source.caller.is_out_of_time:
            or_raise(result)
        elif isinstance(result, Failure):
            log.warning("Skipping one of the first structures: %s", result.cause)
