"""From a few random checks to the accuracy of all the steps that they were drawn from.

Twenty checks alone say little. But every step has an uncertainty, and errors grow with it: the
checks only have to find how far the errors lie from that guide.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from nnp_uq.uncertainty.tolerance import CONFIDENCE

Interval = tuple[float, float]

LEAST_CHECKS = 3  # Fewer give no interval.
_TAILS = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
_BIN = 0.02  # in the logarithm of an uncertainty
_TINY = 1e-12
_DRAWS = 1000
# Errors grow as this power of a step's largest uncertainty, give or take this much.
_POWER, _POWER_SPREAD = 0.85, 0.2
# What is known before any check counts as this many of them: how squared errors spread about that
# guide, relative to it, and how the logarithms of force and energy errors scatter.
_GUESS_WEIGHT = 5
_FORCE_SPREAD, _ENERGY_SPREAD = 0.7, 1.8
_SCATTER, _ENERGY_SCATTER = 0.4, 1.2
# With this many checks, they count as much as the guide's form does.
_ENOUGH = 100
# Errors can have a rare kind that no log-normal foretells. The upper end of the missed share
# allows for that with Jeffreys's half a miss.
_UNFORESEEN = 0.5


class Sample(NamedTuple):
    """One checked step: what the model expected of its free atoms, and how wrong it was."""

    epistemic: float  # the largest
    error: float  # the longest of a force
    force_rmse: float  # of a component
    energy_error: float  # per atom


class Approach(NamedTuple):
    """A hand-off, scaled to the threshold, and the trusted steps near that which led to it."""

    handoff: Sample
    steps: int


@dataclass
class Population:
    """The largest uncertainties of any number of steps, as a fine histogram."""

    counts: dict[int, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, values: Mapping[str, Mapping[Any, int]]) -> "Population":
        return cls({int(key): count for key, count in values["counts"].items()})

    @property
    def steps(self) -> int:
        return sum(self.counts.values())

    def add(self, epistemic: float) -> None:
        key = round(math.log(max(epistemic, _TINY) if epistemic < 1 / _TINY else 1 / _TINY) / _BIN)
        self.counts[key] = self.counts.get(key, 0) + 1

    def __add__(self, other: "Population") -> "Population":
        a, b = self.counts, other.counts
        return Population({key: a.get(key, 0) + b.get(key, 0) for key in a | b})


@dataclass(frozen=True)
class Accuracy:
    """Of the free atoms in the steps that the model was trusted with. Intervals are of 95%."""

    checks: int
    steps: int
    tolerance: float
    force_rmse: float  # of a component, in eV/Å
    force_rmse_interval: Interval
    energy_rmse: float  # eV per atom
    energy_rmse_interval: Interval
    missed_share: float  # of the steps, in which a force is off by more than the tolerance
    missed_share_interval: Interval
    per_atom: bool = False  # The share is then of atoms, each with its nearest neighbours.
    cut_rmse: float | None = None  # With regions: the part of the force RMSE that they leave out.

    @classmethod
    def of(
        cls,
        checks: Sequence[tuple[Sample, float]],
        population: Population,
        tolerance: float,
        approaches: Sequence[Approach] = (),
    ) -> "Accuracy":
        """Each check comes with a weight, in inverse proportion to its chance of being drawn."""
        epistemic, errors, forces, energies = np.array([sample for sample, _ in checks]).T
        weights = np.array([weight for _, weight in checks])
        keys, counts = np.array(list(population.counts.items())).T
        design = _Design(np.log(epistemic + _TINY), weights / weights.mean(), keys * _BIN, counts)
        met = np.array([(*each.handoff, each.steps) for each in approaches]).reshape(-1, 5).T
        return cls(
            len(checks),
            population.steps,
            tolerance,
            *design.root_mean_square(forces, _SCATTER, _FORCE_SPREAD, met[[0, 2, 4]]),
            *design.root_mean_square(energies, _ENERGY_SCATTER, _ENERGY_SPREAD, met[[0, 3, 4]]),
            *design.share_over(errors, tolerance),
        )

    @classmethod
    def of_atoms(
        cls, checks: Sequence[tuple[Sample, float]], steps: int, tolerance: float
    ) -> "Accuracy":
        """From random atoms. No guide is kept of so many, and the checks never exhaust them."""
        plain = [(sample._replace(epistemic=1.0), weight) for sample, weight in checks]
        return replace(cls.of(plain, Population({0: 10**9}), tolerance), steps=steps, per_atom=True)

    def __str__(self) -> str:
        whose = "their atoms" if self.per_atom else "them"

        def figure(value: float, interval: Interval, scale: float, unit: str) -> str:
            middle, low, high = (_rounded(scale * each) for each in (value, *interval))
            return f"{middle}{unit} ({low} to {high})"

        return (
            f"Accuracy of the network's {self.steps:,} steps, from {self.checks:,} random checks, "
            f"with {CONFIDENCE:.0%} intervals: force RMSE "
            f"{figure(self.force_rmse, self.force_rmse_interval, 1000, ' meV/Å')}; energy RMSE "
            f"{figure(self.energy_rmse, self.energy_rmse_interval, 1000, ' meV/atom')}; "
            f"an estimated {figure(self.missed_share, self.missed_share_interval, 100, '%')} of "
            f"{whose} have a force that is off by more than {self.tolerance:g} eV/Å."
        )


def _rounded(value: float) -> str:
    return np.format_float_positional(round(value, 3), 2, fractional=False, trim="-")


class _Design(NamedTuple):
    """Uncertainties are logarithms."""

    checked: np.ndarray
    weights: np.ndarray
    bins: np.ndarray
    counts: np.ndarray

    @property
    def size(self) -> float:
        """The number of checks of equal weight that these are worth."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    @property
    def unchecked(self) -> int:
        return max(int(self.counts.sum()) - len(self.checked), 0)

    def line(self, errors: np.ndarray, scatter: float) -> tuple[float, float, float, float]:
        """The logarithms' centre and level, the power, and the weight of evidence for that."""
        logarithms = np.log(np.abs(errors) + _TINY)
        centre, level = (np.average(v, weights=self.weights) for v in (self.checked, logarithms))
        x, stiffness = self.checked - centre, (scatter / _POWER_SPREAD) ** 2
        evidence = self.weights @ x**2 + stiffness
        power = (self.weights @ (x * (logarithms - level)) + stiffness * _POWER) / evidence
        return centre, level, power, evidence

    def root_mean_square(
        self, errors: np.ndarray, scatter: float, usual_spread: float, approaches: np.ndarray
    ) -> tuple[float, Interval]:
        """The checks count as they are. The other steps count as the guide times their ratio.

        `approaches` has three rows: the hand-offs' uncertainties, their errors, and their steps.
        """
        squares, size, steps = errors**2 + _TINY**2, self.size, max(self.counts.sum(), len(errors))
        power = self.line(errors, scatter)[2]
        guide, everywhere = (np.exp(2 * power * each) for each in (self.checked, self.bins))
        # Ratios that count alike vary least. Weighted by the guide, they need no trust in its
        # form, which matters the more, the more checks there are and the wider the guide ranges.
        reliance = size / (size + _ENOUGH) + np.std(np.log(guide))
        weights = self.weights * guide ** min(reliance, 1)
        weights, ratios = weights / weights.sum(), squares / guide
        ratio, freedom = weights @ ratios, size - 1 + _GUESS_WEIGHT
        seen = np.square(weights * (ratios / ratio - 1)).sum() * size**2
        guessed = _GUESS_WEIGHT * usual_spread**2 * size * (weights @ weights)
        width = stdtrit(freedom, _TAILS[1]) * math.sqrt((seen + guessed) / freedom / size)
        rest = ratio * max(everywhere @ self.counts - guide.sum(), 0) * (self.unchecked > 0)
        # Squared errors are skewed: checks that pass over the large ones also seem to agree well.
        factors = np.exp([0, -width, width * (1 + min(width, 1))])
        # One short excursion can hold most of the error. Checks seldom meet it, but it often ends
        # in a hand-off, which measures it.
        epistemic, met, lengths = approaches
        excess = lengths @ (met**2 - ratio * factors[2] * epistemic ** (2 * power))
        unseen = rest * factors + [0, 0, max(excess, 0) * (self.unchecked > 0)]
        value, low, high = np.sqrt((squares.sum() + unseen) / steps)
        return float(value), (float(low), float(high))

    def share_over(self, errors: np.ndarray, limit: float) -> tuple[float, Interval]:
        """Few checks meet a miss. Their errors, as log-normal about the guide, foretell the tail;
        the misses among them take over as they grow in number."""
        random, size, weights = np.random.default_rng(0), self.size, self.weights
        centre, level, power, precision = self.line(errors, _SCATTER)
        residuals = np.log(errors + _TINY) - level - power * (self.checked - centre)
        squares = np.average(residuals**2, weights=weights) * size + _GUESS_WEIGHT * _SCATTER**2
        spreads = np.sqrt(squares / random.chisquare(size - 1 + _GUESS_WEIGHT, (_DRAWS, 1)))
        levels = random.normal(level, spreads / math.sqrt(size))
        powers = random.normal(power, spreads / math.sqrt(precision))
        chances = ndtr((levels + powers * (self.bins - centre) - math.log(limit)) / spreads)
        foretold = np.average(chances, 1, self.counts)

        seen = size * np.average(errors > limit, weights=weights)
        misses, hits = _ENOUGH * foretold + seen, _ENOUGH * (1 - foretold) + size - seen
        known, total = int((errors > limit).sum()), max(self.counts.sum(), len(errors))
        ends = []
        for unforeseen, tail in zip((_TINY, _UNFORESEEN), _TAILS, strict=True):
            unseen = random.binomial(self.unchecked, random.beta(misses + unforeseen, hits + _TINY))
            ends.append(known + np.quantile(unseen, tail, method="nearest"))
        value = known + self.unchecked * np.median(misses) / (_ENOUGH + size)
        low, high = min(ends[0], value), max(ends[1], value)
        return float(value / total), (float(low / total), float(high / total))
