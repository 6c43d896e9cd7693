"""The hand-off of a box that is too large for the reference."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.active.checks import drawn_atom, lot
from nnp_uq.active.policy import Decision
from nnp_uq.active.vetting import or_raise
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.records import Label, Purpose
from nnp_uq.data.rows import fingerprint
from nnp_uq.errors import InputError

if TYPE_CHECKING:  # A loop that only labels does without torch.
    from nnp_uq.active.loop import Loop
    from nnp_uq.active.regions.cutter import Cut
    from nnp_uq.backends.prediction import Prediction


class Settled(NamedTuple):
    """A step of a box, which the model always takes."""

    decision: Decision  # Its purpose is "handoff" if regions were needed, and no check was drawn.
    prediction: "Prediction"
    check: Label | None  # of a random region


def settle(loop: "Loop", box: Atoms, number: int, ceiling: float) -> Settled:
    """Learn regions until the box's atoms are trusted. No region's force is used."""
    from nnp_uq.active.regions.choosing import Search

    assert loop.policy is not None and loop.cutter is not None
    search, own_lot, purpose = Search(loop.cutter, box), lot(fingerprint(box)), None
    prediction = loop.consulted(box, number)
    while True:
        decision = loop.policy.decide(number, loop.doubt_of(prediction, box), own_lot, ceiling)
        if decision.purpose != "handoff":
            break
        if loop.learner is None or loop.learner.settings is None:
            raise InputError("atoms of the box are in doubt, and regions help only by learning")
        is_new = ~np.isin(box.numbers, loop.evaluator.model.elements)
        epistemic = prediction.epistemic if prediction else np.where(is_new, np.inf, 0)
        limit = decision.threshold * loop.learner.is_calibrated
        cuts = search.next(epistemic, limit, loop.evaluator, decision.wait or 0)
        _label(loop, cuts, decision, number)
        loop.learn()
        purpose, before, prediction = decision.purpose, prediction, loop.consulted(box, number)
        loop.energy_jumps += prediction.energy - before.energy if before and prediction else 0
    assert prediction is not None
    if decision.purpose is None:
        return Settled(decision._replace(purpose=purpose), prediction, None)
    centre, favour = drawn_atom(prediction.epistemic, free_atoms(box), own_lot)
    (cut,) = loop.cutter.around(box, iter([centre]), loop.evaluator)
    drawn = decision._replace(chance=favour * (decision.chance or 0))
    (check,) = _label(loop, [(cut, decision.purpose)], drawn, number)
    return Settled(decision, prediction, check)


def _label(
    loop: "Loop", cuts: "Sequence[tuple[Cut, Purpose]]", decision: Decision, number: int
) -> list[Label]:
    loop.verify()
    drawn = {"step": number, "chance": decision.chance, "wait": decision.wait}
    queries = [loop.query(atoms, purpose, region, **drawn) for (atoms, region), purpose in cuts]
    return list(map(or_raise, [result for _, result in loop.label(queries)]))
