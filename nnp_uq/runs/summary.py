"""What a run of `md`, or of a script, has come to."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nnp_uq.active.store_index import calls_by_purpose
from nnp_uq.data.rows import Entry
from nnp_uq.formats import FORMAT_VERSION
from nnp_uq.runs.folder import STEPPED, RunFolder
from nnp_uq.runs.tally import Audit, Familiarity, Tally
from nnp_uq.task_table import TASKS
from nnp_uq.uncertainty.accuracy import Accuracy
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE, Verdict

Status = Literal["running", "finished", "paused", "stopped", "interrupted", "failed", "recorded"]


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
    accuracy: Accuracy | None = None
    familiarity: Familiarity | None = None  # of a run without a reference
    calls: dict[str, int] = field(default_factory=dict)  # `reference_calls`, by purpose
    audit_calls: int = 0
    teacher_calls: int = 0


def counted_calls(calls: Counter[str]) -> dict[str, Any]:
    own = {purpose: count for purpose, count in calls.items() if purpose != "audit"}
    return {"reference_calls": sum(own.values()), "calls": own, "audit_calls": calls["audit"]}


def summarise(
    progress: Mapping[str, Any],
    settings: Mapping[str, Any],
    tally: Tally,
    audit: Audit,
    calls: Counter[str],
    withdrawn: Container[int],
    teacher_calls: int,
) -> Summary:
    """`progress` has the status, the reason and the seconds."""
    tolerance = audit.tolerance if audit.steps == tally.last_step else None
    tolerance = tolerance or settings["tolerance"] or audit.tolerance
    is_alone = settings["reference"] is None and settings.get("command") != "script"
    return Summary(
        progress.get("status", "recorded"),
        progress.get("reason", ""),
        steps=max(tally.last_step, 0),
        handoffs=tally.handoffs,
        spot_checks=len(tally.checks),
        energy_jumps=tally.energy_jumps,
        seconds=progress.get("seconds", {}),
        verdict=tally.verdict(tolerance, audit, withdrawn) if tolerance else None,
        accuracy=tally.accuracy(tolerance or DEFAULT_TOLERANCE, audit, withdrawn),
        familiarity=tally.familiarity() if is_alone else None,
        teacher_calls=teacher_calls,
        **counted_calls(calls),
    )


def summary_of(folder: RunFolder, audit: Audit | None = None) -> Summary:
    """From the folder's files as they are now, in whatever format."""
    entries = folder.entries()
    return summarise(
        folder.read_summary(),
        folder.read_settings(*STEPPED) or {},
        folder.read_tally(),
        audit or folder.read_audit(),
        calls_by_purpose(entries),
        {entry.row for entry in entries if entry.standing != "good"},
        folder.teacher_calls(),
    )


def current_summary(folder: RunFolder) -> dict[str, Any]:
    """What summary.json of any run would hold, were it written now."""
    if (command := (folder.read_settings() or {}).get("command")) in ("learn", *TASKS):
        values = folder.read_summary() | counted_calls(calls_by_purpose(folder.entries()))
        values = _still_standing(values, folder.entries()) if command in TASKS else values
    else:
        values = asdict(summary_of(folder))
    return {"format_version": FORMAT_VERSION, **values}


def _still_standing(summary: dict[str, Any], entries: Sequence[Entry]) -> dict[str, Any]:
    """A task's summary, without a result that rests on a label which is out of use."""
    excluded = [entry.row for entry in entries if entry.standing == "excluded"]
    rests_on = summary.get("label_rows", excluded)  # Format 2 did not say.
    if summary.get("status") != "finished" or not (lost := sorted({*excluded} & {*rests_on})):
        return summary
    reason = (
        f"the result rested on row {', '.join(map(str, lost))} of labels.db, which is now "
        "excluded: repeat the command to compute it anew"
    )
    kept = ("reference_calls", "calls", "audit_calls", "teacher_calls", "seconds")
    blanks: dict[str, Any] = {
        name: [] if isinstance(value, list) else None for name, value in summary.items()
    }
    return blanks | {name: summary[name] for name in kept} | {"status": "stopped", "reason": reason}
