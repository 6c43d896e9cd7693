"""Joining umbrella windows by MBAR, and moving the result from the model to the reference."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from ase import units
from scipy.special import logsumexp

from nnp_uq.analysis.reweighting import WIDEST
from nnp_uq.analysis.series import mbar
from nnp_uq.data.restraints import Restraint

_BLOCKS = 10  # of each window's time, left out in turn for the sampling error
_MOST_SAMPLES = 2_000_000  # times windows
_LEAST_OVERLAP = 0.03


class Window(NamedTuple):
    restraint: Restraint
    values: np.ndarray  # of the coordinate, in time
    gaps: np.ndarray  # the reference's energy less the model's, on a few of its frames


def joined(
    windows: Sequence[Window], kelvin: float, check_time: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    """A point for each window, from the bin around its centre. Errors are from the lowest point."""
    kt, centres = units.kB * kelvin, np.array([window.restraint.centre for window in windows])
    stride = -(-(len(windows) ** 2) * len(windows[0].values) // _MOST_SAMPLES)
    values = np.array([window.values[::stride] for window in windows])
    own, estimate = _profile(windows, values, kt, None)
    blocks = np.array_split(np.arange(values.shape[1]), _BLOCKS)
    others = []
    for block in blocks:
        check_time()
        others.append(_profile(windows, np.delete(values, block, 1), kt, estimate.f_k)[0])

    spreads = np.array([window.gaps.var(ddof=1) for window in windows])
    shifts = np.array([window.gaps.mean() for window in windows]) - spreads / (2 * kt)
    count = len(windows[0].gaps)
    variances = spreads / count + spreads**2 / (2 * kt**2 * (count - 1))
    # A slope pushes each window off its centre, and its labels tell of where it was.
    places = np.array([w.restraint.centre + w.restraint.gaps(w.values).mean() for w in windows])
    order = np.argsort(places)
    shares = np.array(
        [np.interp(centres, places[order], row[order]) for row in np.eye(len(places))]
    ).T

    is_seen = np.isfinite([own, *others]).all(0)
    own, shares, left_out = own[is_seen], shares[is_seen], np.array(others)[:, is_seen]
    energies = own + shares @ shifts
    lowest, highest = energies.argmin(), energies.argmax()
    sampling = (_BLOCKS - 1) * (left_out - left_out[:, [lowest]]).var(0)
    errors = np.sqrt(sampling + np.square(shares - shares[lowest]) @ variances)
    overlaps = estimate.compute_overlap()["matrix"]
    warnings = [
        f"The windows at {centres[i]:g} and {centres[j]:g} do not overlap, so the step between "
        "them cannot be trusted: use more windows"
        for i, j in pairwise(range(len(windows)))
        if overlaps[i, j] < _LEAST_OVERLAP
    ]
    warnings += [
        f"No sample came near {centre:g}: use a greater stiffness" for centre in centres[~is_seen]
    ]
    warnings += [
        f"In the window at {centre:g} the model's energy errs by {spread**0.5 / kt:.1f} kT, too "
        "widely for its correction to be trusted: use a smaller tolerance"
        for centre, spread in zip(centres, spreads, strict=True)
        if spread**0.5 > WIDEST * kt
    ]
    return {
        "barrier": float(energies[highest] - energies[lowest]),
        "barrier_error": float(errors[highest]),
        "coordinate": centres[is_seen].tolist(),
        "free_energy": (energies - energies[lowest]).tolist(),
        "error": errors.tolist(),
        "uncorrected": (own - own[lowest]).tolist(),
        "warnings": warnings,
    }


def _profile(
    windows: Sequence[Window], values: np.ndarray, kt: float, guess: np.ndarray | None
) -> tuple[np.ndarray, Any]:
    samples, restraints = values.ravel(), [window.restraint for window in windows]
    biases = np.array([restraint.energy_at(samples) / kt for restraint in restraints])
    counts = np.full(len(windows), values.shape[1])
    estimate = mbar().MBAR(biases, counts, initial_f_k=guess, solver_protocol="robust")
    weights = -logsumexp(estimate.f_k[:, None] - biases, 0)
    # A narrow bin, since a wide one would round a barrier off.
    half = (restraints[1].centre - restraints[0].centre) / 4
    bins = [np.abs(restraint.gaps(samples)) < half for restraint in restraints]
    return -kt * np.array(
        [logsumexp(weights[own]) if own.any() else -np.inf for own in bins]
    ), estimate
