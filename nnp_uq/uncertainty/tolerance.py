"""From random checks to a proven bound on the share of steps that miss a tolerance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr, betaincinv

DEFAULT_TOLERANCE = 0.25  # eV/Å
ALLOWED_SHARE, ALLOWED_SHARE_OF_ATOMS = 0.01, 0.001
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Verdict:
    """Whether at most 1% of the network's steps miss the tolerance, at 95% confidence.

    In a run with regions it is `per_atom`: whether at most 0.1% of the atoms do.
    """

    result: Literal["held", "violated", "not established"]
    tolerance: float
    checks: int
    exceeded: int
    upper_bound: float  # on the share of steps that miss the tolerance
    checks_needed: int  # that would establish it, if they all pass
    worst_error: float | None
    per_atom: bool = False

    @classmethod
    def of(
        cls,
        errors: Sequence[float],
        tolerance: float,
        steps: int | None = None,
        per_atom: bool = False,
    ) -> "Verdict":
        """From the errors of a uniform sample of `steps` steps, by Clopper and Pearson's bounds.

        NaN is a check that the reference failed. It counts against either conclusion.
        """
        allowed = ALLOWED_SHARE_OF_ATOMS if per_atom else ALLOWED_SHARE
        known = [error for error in errors if not math.isnan(error)]
        checks, exceeded = len(errors), sum(error > tolerance for error in known)
        doubtful = exceeded + checks - len(known)
        if checks == steps:  # No sample, but all of them.
            lower, upper = exceeded / max(checks, 1), doubtful / max(checks, 1)
        else:
            lower, upper = 1 - _upper(checks - exceeded, checks), _upper(doubtful, checks)
        result: Literal["held", "violated", "not established"] = "not established"
        needed = 0
        if upper <= allowed:
            result = "held"
        elif lower > allowed:
            result = "violated"
        else:
            totals = np.arange(checks, round(3 * (doubtful + 2) / allowed) + checks)
            needed = int(np.argmax(bdtr(doubtful, totals, allowed) <= 1 - CONFIDENCE))
            needed = needed if steps is None else min(needed, steps - checks)
        return cls(
            result, tolerance, checks, exceeded, upper, needed, max(known, default=None), per_atom
        )

    @property
    def target(self) -> str:
        """The share that may miss the tolerance, in words."""
        return f"{self._allowed} of {self._whose}"

    @property
    def _allowed(self) -> str:
        return f"{100 * (ALLOWED_SHARE_OF_ATOMS if self.per_atom else ALLOWED_SHARE):g}%"

    @property
    def _whose(self) -> str:
        return "the atoms" if self.per_atom else "the network's steps"

    @property
    def finding(self) -> str:
        """What the checks prove, if they prove anything. It names no limit but the target."""
        if self.result == "not established":
            return ""
        side = "at most" if self.result == "held" else "more than"
        proof = f"which proves at {CONFIDENCE:.0%} confidence that {side} {self.target} are"
        return f"{self._count}, {proof}."

    @property
    def _count(self) -> str:
        return (
            f"Tolerance of {self.tolerance:g} eV/Å {self.result}: {self.exceeded} of {self.checks} "
            "random checks were over it"
        )

    def __str__(self) -> str:
        share = f"at most {self.upper_bound:.2%}"
        if self.result == "violated":
            share = f"at least {1 - _upper(self.checks - self.exceeded, self.checks):.2%}"
        text = (
            f"{self._count}, so {share} of {self._whose} are ({CONFIDENCE:.0%} confidence; "
            f"the target is {self._allowed})."
        )
        more = f" {self.checks_needed} more checks within it would establish it."
        return text + (more if self.checks_needed else "")


def _upper(events: int, trials: int) -> float:
    return 1.0 if events == trials else float(betaincinv(events + 1, trials - events, CONFIDENCE))
