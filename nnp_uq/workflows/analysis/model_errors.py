"""What the potential adds to an estimate's error."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnp_uq.analysis.observable import Estimate
from nnp_uq.analysis.reweighting import shift
from nnp_uq.workflows.checks import Checks


def by_checks(estimate: Estimate, checks: Checks, kt: float) -> Estimate:
    """The shift to the reference, and what the checks leave open of it."""
    if (function := estimate.of_structure) is None:
        return estimate
    theirs, ours = (
        np.array([*map(function, checks.structures, energies)])
        for energies in (checks.energies, checks.energies - checks.gaps)
    )
    found, error = shift(ours, checks.gaps, kt, theirs - ours)
    size = np.hypot(found, error)
    return replace(estimate, model_error=size, model_error_from="reference", shift=found)


def by_models(estimate: Estimate, others: Sequence[Estimate | None]) -> Estimate:
    """How far the other models' values lie from it, beyond what their sampling explains."""
    found = [each for each in others if each is not None]
    if estimate.model_error_from or estimate.details.get("imposed") or len(found) < len(others):
        return estimate
    gaps = np.mean([np.square(each.value - estimate.value) for each in found], 0)
    theirs = np.mean([np.square(each.error) for each in found], 0)
    noise = theirs + np.square(estimate.error)
    # A spread that is smaller than this could hide in the noise.
    hidden = theirs * math.sqrt(2 / len(found))
    size = np.sqrt(np.maximum(gaps - noise, hidden))
    return replace(estimate, model_error=size, model_error_from="models")
