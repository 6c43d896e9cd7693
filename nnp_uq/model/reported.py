"""The uncertainty that a model reports, put together from what its networks give.

This is the one place where that is done. It takes arrays from any back end, and tensors from
whoever needs the gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nnp_uq.data.pairs import Pairs
from nnp_uq.model.model import Model
from nnp_uq.model.spacing import like

# Members agree exactly wherever symmetry cancels a force, and ν must stay finite there.
_LEAST_VARIANCE = 1e-10
# Updates calibrate on unfamiliar frames. A familiar atom's error still stays near the misfit.
_MOST_EVIDENCE = 2.0


class Reported(NamedTuple):
    """For each atom."""

    nu: Any
    alpha: Any
    beta: Any
    epistemic: Any
    aleatoric: Any
    uncalibrated: Any  # the epistemic deviation that calibration starts from


def reported(model: Model, pairs: Pairs, laws: Sequence[Any], forces: Sequence[Any]) -> Reported:
    """From each member's (ν, α, β) and forces."""
    nu, alpha, beta = laws[0]
    variance = beta / (alpha - 1)
    if (members := len(laws)) > 1:  # The epistemic variance is that of their forces.
        variance = sum(b / (a - 1) for _, a, b in laws) / members
        alpha, mean = sum(a for _, a, _ in laws) / members, sum(forces) / members
        spread = sum(((own - mean) ** 2).mean(-1) for own in forces) / (members - 1)
        nu, beta = variance / (spread + _LEAST_VARIANCE), variance * (alpha - 1)
    if model.spacing is not None:
        nu = nu / model.spacing.novelty(pairs, model.shape.cutoff)
    uncalibrated = (variance / nu) ** 0.5
    nu = nu / like(nu, model.calibration.scales[pairs.numbers]) ** 2
    if model.history.updates > model.history.rejected_updates:
        nu = nu.clip(max=_MOST_EVIDENCE)
    return Reported(nu, alpha, beta, (variance / nu) ** 0.5, variance**0.5, uncalibrated)


def with_base(own: Reported, base: Reported) -> Reported:
    """A taught model errs by its base's error and its correction's, which are independent."""
    epistemic, aleatoric = (
        own.epistemic**2 + base.epistemic**2,
        own.aleatoric**2 + base.aleatoric**2,
    )
    nu, beta = aleatoric / epistemic, aleatoric * (own.alpha - 1)
    return Reported(nu, own.alpha, beta, epistemic**0.5, aleatoric**0.5, own.uncalibrated)
