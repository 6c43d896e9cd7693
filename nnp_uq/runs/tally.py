"""What is counted of a run's steps, and what that and its checks say of them."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nnp_uq.active.checks import lot
from nnp_uq.data.records import Miss
from nnp_uq.data.rows import Entry
from nnp_uq.runs.steps import StepRecord
from nnp_uq.uncertainty.accuracy import LEAST_CHECKS, Accuracy, Approach, Population, Sample
from nnp_uq.uncertainty.calibration import MEAN_LENGTH
from nnp_uq.uncertainty.cut import NO_CUT, CutError
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE, Verdict

# Past this `epistemic`, the model expects to miss the usual tolerance.
UNFAMILIAR = DEFAULT_TOLERANCE / MEAN_LENGTH


def sample_of(miss: Miss, atoms: int) -> Sample:
    assert miss.force_rmse is not None and miss.energy_error is not None
    return Sample(miss.epistemic, miss.error, miss.force_rmse, miss.energy_error / atoms)


@dataclass(frozen=True)
class Check:
    """A step that the model was trusted with, held against the reference."""

    error: float  # the longest force error of a free atom
    row: int = 0  # of its label
    chance: float = 1.0  # with which it was drawn
    lot: float = 0.0  # uniform up to that: it would have been drawn at any chance above this
    sample: Sample | None = None  # Format 1 did not keep it.
    cut: float | None = None  # of a region that was paired with its half; 0 of a whole box

    @classmethod
    def of(cls, miss: Miss | None, atoms: int, row: int) -> "Check":
        assert miss is not None
        return cls(miss.error, row, sample=sample_of(miss, atoms), cut=miss.cut)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Check":
        return cls(**{**values, "sample": values["sample"] and Sample(*values["sample"])})


@dataclass(frozen=True)
class Audit:
    steps: int = -1  # the length of the run that the frames were drawn from
    tolerance: float | None = None
    checks: tuple[Check | None, ...] = ()  # None where the reference failed
    region_atoms: int | None = None  # of a run with regions: what the reference saw; 0 for all


@dataclass(frozen=True)
class Familiarity:
    """Of the steps that the model took."""

    unfamiliar_share: float
    first_unfamiliar_step: int | None
    worst_uncertainty: float  # eV/Å


@dataclass
class Tally:
    last_step: int = -1
    handoffs: int = 0
    energy_jumps: float = 0.0
    checks: list[Check] = field(default_factory=list)
    least_chance: float = 1.0  # that any trusted step had of a check
    sampled: Population = field(default_factory=Population)  # trusted steps that had a chance
    unsampled: Population = field(default_factory=Population)
    unfamiliar: int = 0
    first_unfamiliar: int | None = None
    worst_uncertainty: float = 0.0
    per_atom: bool = False  # In a run with regions, checks are of random atoms.
    near_steps: int = 0  # the latest trusted ones in a row that were over half the threshold
    approaches: list[tuple[int, Approach]] = field(default_factory=list)  # each with its label row

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Tally":
        parts = {name: Population.parse(values[name]) for name in ("sampled", "unsampled")}
        approaches = [
            (row, Approach(Sample(*handoff), steps))
            for row, (handoff, steps) in values.get("approaches", ())
        ]
        checks = list(map(Check.parse, values["checks"]))
        return cls(**{**values, **parts, "checks": checks, "approaches": approaches})

    def add(self, record: StepRecord, label: Entry | None, is_calibrated: bool = True) -> None:
        """A step that is repeated after an interruption counts once."""
        if record.step <= self.last_step:
            return
        self.last_step = record.step
        jump = (record.handoff_jump or 0.0) + (record.update_jump or 0.0)
        self.energy_jumps += 0.0 if math.isnan(jump) else jump
        self._follow_approach(record, label)
        # A label that another step has made is no random check of this one.
        if not (label and label.purpose == "spot" and label.step == record.step):
            self.handoffs += record.purpose is not None or record.source == "reference"
            if record.source == "reference":
                return
        else:
            assert label.chance is not None
            check = Check.of(label.miss, label.atoms, label.row)
            own_lot = label.chance * lot(label.geometry[:-13])  # The end of the name drew it.
            cut = 0.0 if record.source == "reference" else check.cut
            self.checks.append(replace(check, chance=label.chance, lot=own_lot, cut=cut))
        chance = (label.chance if label else record.chance) or 0.0
        self.least_chance = min(self.least_chance, chance)
        (self.sampled if chance else self.unsampled).add(record.max_epistemic)
        self.worst_uncertainty = max(self.worst_uncertainty, record.max_epistemic)
        if record.max_epistemic > UNFAMILIAR or not is_calibrated:
            self.unfamiliar += 1
            if self.first_unfamiliar is None:
                self.first_unfamiliar = record.step

    def _follow_approach(self, record: StepRecord, label: Entry | None) -> None:
        """The steps before a hand-off had its model and nearly its structure, so its error too."""
        threshold = record.threshold or math.inf
        if self.near_steps and label and label.miss and not self.per_atom:
            is_own = label.purpose == "handoff" and label.step == record.step
            if is_own and label.miss.energy_error is not None and math.isfinite(label.miss.error):
                epistemic, *errors = sample_of(label.miss, label.atoms)
                # It may have leapt far past the threshold, which those steps were under.
                share = threshold / epistemic if epistemic > threshold else 1.0
                handoff = Sample(min(epistemic, threshold), *(share * each for each in errors))
                self.approaches.append((label.row, Approach(handoff, self.near_steps)))
        is_plain = record.source != "reference" and record.purpose is None
        is_near = record.max_epistemic > threshold / 2
        self.near_steps = self.near_steps + 1 if is_plain and is_near else 0

    @property
    def trusted_steps(self) -> int:
        return self.sampled.steps + self.unsampled.steps

    def familiarity(self) -> Familiarity:
        share = self.unfamiliar / max(self.trusted_steps, 1)
        return Familiarity(share, self.first_unfamiliar, self.worst_uncertainty)

    def verdict(
        self, tolerance: float, audit: Audit, withdrawn: Container[int], is_complete: bool = True
    ) -> Verdict:
        """From those checks alone that every trusted step had the same chance to be among."""
        spots = [check for check in self.checks if check.lot < self.least_chance]
        checks: Sequence[Check | None] = [*spots, *self._audited(audit)]
        cut: CutError | None = NO_CUT
        if self.per_atom:  # They favour uncertain atoms, which is safe.
            checks, cut = self._of_box(audit, withdrawn)
        errors = [
            math.nan if check is None else check.error
            for check in checks
            if check is None or check.row not in withdrawn
        ]
        if cut is None:  # A region within the tolerance then says nothing of the box.
            errors = [error if error > tolerance else math.nan for error in errors]
        else:
            errors = list(map(cut.added_to, errors))
        steps = self.trusted_steps if is_complete and not self.per_atom else None
        return Verdict.of(errors, tolerance, steps, self.per_atom)

    def accuracy(
        self, tolerance: float, audit: Audit, withdrawn: Container[int]
    ) -> Accuracy | None:
        """Of all trusted steps after an audit; before, of those that had a chance of a check."""

        def usable(checks: Sequence[Check | None]) -> list[tuple[Sample, float]]:
            own = [c for c in checks if c and c.sample and c.row not in withdrawn]
            mean = sum(1 / check.chance for check in own) / max(len(own), 1)
            return [(c.sample, 1 / c.chance / mean) for c in own if c.sample]

        if self.per_atom:
            checks, cut = self._of_box(audit, withdrawn)
            own = usable(checks)
            if cut is None or len(own) < LEAST_CHECKS:
                return None
            return cut.accuracy(own, self.trusted_steps, tolerance)
        spots, audited = usable(self.checks), usable(self._audited(audit))
        approaches = [approach for row, approach in self.approaches if row not in withdrawn]
        if len(audited) >= LEAST_CHECKS and self.unsampled.steps:
            return Accuracy.of(audited, self.sampled + self.unsampled, tolerance, approaches)
        own = spots if self.unsampled.steps else spots + audited
        if len(own) < LEAST_CHECKS:
            return None
        return Accuracy.of(own, self.sampled, tolerance, approaches)

    def _of_box(
        self, audit: Audit, withdrawn: Container[int]
    ) -> tuple[Sequence[Check | None], CutError | None]:
        """An audit's checks, which may see further, or else the run's. And what they leave out."""

        def cut_of(checks: Sequence[Check | None]) -> CutError | None:
            return CutError.of([c.cut for c in checks if c and c.row not in withdrawn])

        audited = self._audited(audit)
        if audit.region_atoms == 0 and len(audited) >= LEAST_CHECKS:
            return audited, NO_CUT
        if (cut := cut_of(audited)) is not None:
            return audited, cut
        return self.checks or audited, cut_of(self.checks)

    def _audited(self, audit: Audit) -> Sequence[Check | None]:
        return audit.checks if audit.steps == self.last_step else ()
