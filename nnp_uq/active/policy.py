"""Deciding which steps go to the reference. It sees numbers alone, so a record can replay it."""

import math
from dataclasses import replace
from typing import NamedTuple

from ase import Atoms

from nnp_uq.active.checks import CheckPlan, needs_half
from nnp_uq.active.steering import Steering
from nnp_uq.data.records import Miss, Purpose, Query, Region
from nnp_uq.errors import InputError, RegionFailed
from nnp_uq.uncertainty.cut import NO_CUT, CutError
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE


class Decision(NamedTuple):
    purpose: Purpose | None  # why the step needs the reference, if it does
    threshold: float
    chance: float | None = None  # of a step that the model is trusted with: to be checked
    wait: int | None = None  # of a hand-off: the steps accepted since the one before

    def query(self, atoms: Atoms, step: int, region: Region | None = None) -> Query:
        purpose = self.purpose or "given"
        return Query(atoms, purpose, step, chance=self.chance, wait=self.wait, region=region)


class Policy:
    """Holds a fixed threshold or, for a tolerance, one that follows the model's misses."""

    def __init__(self, threshold: float | None, tolerance: float | None, checks: CheckPlan) -> None:
        if threshold is not None and tolerance is not None:
            raise InputError("give a threshold or a tolerance, not both")
        self.tolerance: float | None = None
        self._fixed, self._steering, self._wait = 0.0, Steering(), 0
        self._spots, self._cuts, self._cut = 0, list[Miss](), NO_CUT  # at the latest size
        self.has_scouted = False  # since the last step that was accepted
        if threshold is None:
            self.aim_at(DEFAULT_TOLERANCE if tolerance is None else tolerance)
        else:
            self.fix(threshold)
        is_unchecked = threshold is not None and checks.share is None
        self._checks = replace(checks, share=0.0) if is_unchecked else checks

    def aim_at(self, tolerance: float) -> None:
        if not 0 < tolerance < math.inf:
            raise InputError(f"the tolerance must be above 0, in eV/Å, not {tolerance}")
        self.tolerance = float(tolerance)

    def fix(self, threshold: float) -> None:
        if math.isnan(threshold) or threshold < 0:
            raise InputError(f"the threshold must be 0 or more, in eV/Å, not {threshold}")
        self.tolerance, self._fixed = None, float(threshold)

    def follow(self, other: "Policy") -> None:
        """Have its aim, and go on steering by one's own scores."""
        self.fix(other.threshold) if other.tolerance is None else self.aim_at(other.tolerance)

    @property
    def threshold(self) -> float:
        if self.tolerance is None:
            return self._fixed
        return self._steering.threshold(self._cut.left_of(self.tolerance))

    @property
    def needs_half(self) -> bool:
        """Whether the next check of a region is to measure what its cut leaves out."""
        return needs_half(self._spots, len(self._cuts))

    def check_cut(self) -> None:
        if self.tolerance is not None and (factor := self._cut.growth_needed(self.tolerance)):
            size = self._cuts[-1].region_atoms or 0
            raise RegionFailed(
                f"regions of {size} atoms leave out forces of about {1000 * self._cut.value:.0f} "
                f"meV/Å, which by themselves miss the tolerance. Resume with region_atoms of about "
                f"{10 * math.ceil(factor * size / 10)}, or a larger tolerance"
            )

    def decide(
        self,
        step: int,
        uncertainty: float,
        lot: float,
        ceiling: float = math.inf,
        asked: Purpose | None = None,
    ) -> Decision:
        """`uncertainty` is NaN where the model cannot vouch for it. `lot` is uniform in [0, 1)."""
        if asked is not None:
            return Decision(asked, self.threshold)
        self._steering.start(uncertainty)
        if not uncertainty <= (threshold := min(self.threshold, ceiling)):
            return Decision("handoff", threshold, wait=self._wait)
        self._wait, self.has_scouted = self._wait + 1, False
        purpose: Purpose | None = "spot" if self._checks.draws(step, lot) else None
        return Decision(purpose, threshold, self._checks.chance(step))

    def observe(self, purpose: Purpose, miss: Miss | None, wait: int | None) -> None:
        """Take a label's score. An audit's is of an older model, and a rattled copy's far out."""
        if purpose in ("handoff", "ahead", "spot") and miss is not None:
            self._steering.observe(miss.epistemic, miss.error, wait, purpose == "ahead")
        if purpose == "spot" and miss is not None:
            self._observe_cut(miss)
        self.has_scouted |= purpose == "ahead"
        if purpose in ("handoff", "ahead"):
            self._wait = 0

    def _observe_cut(self, miss: Miss) -> None:
        if miss.cut is not None:
            if self._cuts and self._cuts[-1].region_atoms != miss.region_atoms:
                self._spots, self._cuts = 0, []
            self._cuts.append(miss)
            self._cut = CutError.of([each.cut for each in self._cuts]) or NO_CUT
        self._spots += 1
