"""Taking a loop from nothing to a model that can judge itself."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from ase import Atoms

from nnp_uq.active.first_labels import FIRST_LABELS, rattled_queries
from nnp_uq.active.vetting import Absurd, or_raise
from nnp_uq.data.records import Query
from nnp_uq.executors.child import Failure

if TYPE_CHECKING:
    from nnp_uq.active.learning_model import LearningModel
    from nnp_uq.active.loop import Loop

log = logging.getLogger(__name__)

_FIRST_TAUGHT_LABELS = 10  # One makes a correction, and nine calibrate it.


def start_from_nothing(loop: "Loop", atoms: Atoms, learner: "LearningModel") -> None:
    """Learn a few structures, until enough of them have tested the model to calibrate it."""
    rattled = rattled_queries(atoms, learner.seed, loop.cutter if loop.is_box(atoms) else None)
    if loop.teacher is not None:
        rattled = _start_with_teacher(loop, atoms, rattled, learner.seed)
    if not learner.needs_first_labels:
        return
    log.info("Starting from nothing: rattled copies go into %s", loop.ledger.path.name)
    if not (loop.teacher or loop.is_box(atoms)):
        loop.label_one(Query(atoms.copy(), "start"))
    for query in rattled:
        _try_to_label(loop, [query])
        if loop.ledger.calls.total() >= FIRST_LABELS:
            loop.learn()
        if not learner.needs_first_labels:
            return
    learner.may_lack_calibration = True


def _start_with_teacher(
    loop: "Loop", atoms: Atoms, rattled: Iterator[Query], seed: int
) -> Iterator[Query]:
    """Test it, and label what it explores. The rattled copies that are left come back."""
    first, probe = next(rattled), next(rattled)
    if not loop.vet_teacher(loop.label_one(probe)) or loop.teacher is None:
        return chain([first], rattled)
    if (count := _FIRST_TAUGHT_LABELS - loop.ledger.calls.total()) > 0:
        if loop.is_box(atoms):
            _try_to_label(loop, list(islice(rattled, count)))
        else:
            log.info("The teacher explores, to choose the reference's first structures")
            found = loop.teacher.explore(atoms, count, seed)
            _try_to_label(loop, [Query(each, "explored") for each in found])
    loop.learn()
    return rattled


def _try_to_label(loop: "Loop", queries: Sequence[Query]) -> None:
    """Others would serve as well, so a failure is passed over."""
    for _, result in list(loop.label(queries)):
        if isinstance(result, Absurd) or loop.caller.is_out_of_time:
            or_raise(result)
        elif isinstance(result, Failure):
            log.warning("Skipping one of the first structures: %s", result.cause)
