"""Learning ahead of a run whose hand-offs crowd, as when a crystal melts.

The label of a step that has only just passed the threshold lasts for a few more. A trial run on
the model finds labels that lie far apart, where the atoms are heading.
"""

from collections.abc import Callable
from itertools import islice

from ase import Atoms

from nnp_uq.active.fidelity import Fidelity
from nnp_uq.active.policy import Decision
from nnp_uq.active.trial_run import trial_run
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.records import Label, Query
from nnp_uq.data.structures import without_momenta

# Steps. A hand-off so soon after the last is crowded, and each label is for so many more.
_STRETCH = 60
_UNTRUSTED = 0.2  # With a lesser share of a stretch, the run's own hand-offs will do.
_MOST_LABELS = 30


def is_crowded(fidelity: Fidelity, atoms: Atoms, decision: Decision) -> bool:
    policy = fidelity.policy
    if fidelity.learner.settings is None or policy.tolerance is None or policy.has_scouted:
        return False
    return decision.wait is not None and decision.wait < _STRETCH and atoms.get_momenta().any()


def scout(
    fidelity: Fidelity, atoms: Atoms, step: int, kelvin: float | None, learn: Callable[[], None]
) -> bool:
    """Until the way ahead is trusted, and the latest label bears that out. True if it asked."""
    kelvin, policy, is_borne_out = kelvin or atoms.get_temperature(), fidelity.policy, True
    for count in range(_MOST_LABELS):
        stretch = _stretch(fidelity, atoms, kelvin)
        trusted = sum(uncertainty <= policy.threshold for uncertainty, _ in stretch)
        if len(stretch) < 2 or (is_borne_out and trusted > (1 - _UNTRUSTED) * _STRETCH):
            return count > 0
        atoms, worst = stretch[-1][1], max(stretch[1:], key=lambda each: each[0])[1]
        query = fidelity.with_forecast(Query(without_momenta(worst), "ahead", step))
        ((_, label),) = fidelity.source.label([query])
        if not (isinstance(label, Label) and label.miss):  # The run itself may never come there.
            break
        learn()
        is_borne_out = label.miss.error <= (policy.tolerance or 0)
    return True


def _stretch(fidelity: Fidelity, start: Atoms, kelvin: float) -> list[tuple[float, Atoms]]:
    """Each step with its uncertainty, up to where a model alone would stop."""
    uncertainties, stretch, evaluator = [], [], fidelity.evaluator

    def forces(atoms: Atoms) -> Prediction:
        prediction = evaluator.predict_known(atoms, fidelity.charge(start))
        uncertainties.append(fidelity.uncertainty(prediction, atoms))
        return prediction

    for atoms in islice(trial_run(start, kelvin, fidelity.source.index.rows, forces), _STRETCH):
        if not uncertainties[-1] <= evaluator.model.uncertainty_limit:
            break
        stretch.append((uncertainties[-1], atoms.copy()))
    return stretch
