"""What a run has come to, and the evidence for its verdict."""

from dataclasses import dataclass
from typing import Literal

from nnp_uq.uncertainty.tolerance import Verdict

Status = Literal["running", "finished", "paused", "stopped", "interrupted", "failed"]


@dataclass(frozen=True)
class Summary:
    status: Status
    reason: str
    steps: int
    handoffs: int  # steps that the network was not trusted with
    spot_checks: int  # steps that it was trusted with, and that were checked
    reference_calls: int  # all labels but an audit's
    energy_jumps: float  # eV that updates have added to the potential energy
    seconds: dict[str, float]  # total, reference and training, over all invocations
    verdict: Verdict | None


@dataclass(frozen=True)
class Tally:
    """Counted up to a checkpoint, so that a repeated step counts once."""

    handoffs: int = 0
    energy_jumps: float = 0.0
    spot_checks: tuple[tuple[float, float], ...] = ()  # lot and force error
    spot_share: float = 1.0  # the lowest that any of the network's steps ran under


@dataclass(frozen=True)
class Audit:
    steps: int = -1  # the length of the run that the frames were drawn from
    tolerance: float | None = None
    errors: tuple[float | None, ...] = ()  # None where the reference failed


def verdict_of(steps: int, tally: Tally, audit: Audit, tolerance: float) -> Verdict:
    """From those checks alone that every accepted step had the same chance to be among."""
    errors = [error for lot, error in tally.spot_checks if lot < tally.spot_share]
    if audit.steps == steps:
        errors += [float("nan") if error is None else error for error in audit.errors]
    return Verdict.of(errors, tolerance, steps + 1 - tally.handoffs)
