"""A run's result in plain words, for the terminal and the report alike."""

import shlex
from typing import NamedTuple

from nnp_uq.active.checks import USUAL_CHECKS
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import Summary
from nnp_uq.runs.tally import UNFAMILIAR, Familiarity
from nnp_uq.uncertainty.accuracy import LEAST_CHECKS
from nnp_uq.uncertainty.tolerance import ALLOWED_SHARE

PURPOSES = {
    "start": "the first structure",
    "rattled": "rattled copies",
    "explored": "the teacher's choices",
    "handoff": "hand-offs",
    "ahead": "structures ahead of the run",
    "spot": "random checks",
    "half": "their halves",
    "confirm": "confirmed geometries",
    "varied": "varied cells",
    "selected": "selected in rounds",
    "check": "tests of the level of theory",
    "given": "given structures",
    "suspect": "suspect results",
}
_CUT = (
    " The forces' figures are the box's: they allow for about {:.0f} meV/Å that its regions leave "
    "out, as measured on regions of two sizes. The energy's is of the regions alone."
)


class Conclusion(NamedTuple):
    """Sentences, each empty where it does not apply."""

    calls: str
    accuracy: str
    bound: str
    familiarity: str
    is_alarming: bool  # Too much of the run was unfamiliar.
    advice: str  # why to run the command
    command: str

    @classmethod
    def of(cls, summary: Summary, folder: RunFolder) -> "Conclusion":
        verdict, accuracy, familiarity = summary.verdict, summary.accuracy, summary.familiarity
        size = (folder.read_settings() or {}).get("region_atoms")
        trusted = summary.steps + 1 - (0 if size else summary.handoffs)
        command = f"nnp-uq audit {shlex.quote(str(folder.path))}"
        command += "" if (folder.read_settings() or {}).get("reference") else " --reference REF"
        measured, advice = str(accuracy or ""), ""
        if accuracy is None and trusted > 0:
            measured = f"The accuracy is not known: {_why_unknown(summary, bool(size))}."
            advice, command = "To measure it", f"{command} --checks {USUAL_CHECKS}"
            command += f" --region-atoms {2 * size}" if size else ""
        elif accuracy is not None and accuracy.steps < trusted:
            measured += f" The other {trusted - accuracy.steps:,} had no chance of a check."
        if size and accuracy is not None and accuracy.cut_rmse:
            measured += _CUT.format(1000 * accuracy.cut_rmse)
            audit = folder.read_audit()
            if audit.steps != summary.steps or audit.region_atoms in (None, size):
                advice, command = "To check that", f"{command} --region-atoms {2 * size}"
                command += f" --checks {USUAL_CHECKS}"
        if not (advice or size) and verdict is not None and verdict.checks_needed:
            advice = "To tighten the bound"
        is_alarming = familiarity is not None and familiarity.unfamiliar_share > ALLOWED_SHARE
        return cls(
            _calls(summary),
            measured,
            str(verdict or ""),
            _familiarity(familiarity) if familiarity else "",
            is_alarming,
            advice,
            command if advice else "",
        )

    def __str__(self) -> str:
        advice = self.command and f"{self.advice}: {self.command}"
        return "\n".join(filter(None, [*self[:4], advice]))


def _why_unknown(summary: Summary, has_regions: bool) -> str:
    if not (checks := summary.spot_checks + summary.audit_calls):
        return "no step was checked at random"
    if checks < LEAST_CHECKS:
        return f"it takes {LEAST_CHECKS} random checks, and the run has {checks}"
    if has_regions:
        return "what the regions leave out of the box has not been measured"
    return "too few of its checks can be used"


def _calls(summary: Summary) -> str:
    if not summary.reference_calls:
        return ""
    parts = [
        f"{name} {summary.calls[key]:,}" for key, name in PURPOSES.items() if key in summary.calls
    ]
    teacher = f" Teacher calls: {summary.teacher_calls:,}." if summary.teacher_calls else ""
    return f"Reference calls: {', '.join(parts)}.{teacher}"


def _familiarity(found: Familiarity) -> str:
    worst = f"The largest uncertainty was {found.worst_uncertainty:.3g} eV/Å."
    if found.first_unfamiliar_step is None:
        return f"No step was unfamiliar to the model. {worst}"
    text = (
        f"{found.unfamiliar_share:.1%} of the steps were unfamiliar to the model, first step "
        f"{found.first_unfamiliar_step:,}: it had no calibration, or an uncertainty over "
        f"{UNFAMILIAR:.2f} eV/Å. {worst}"
    )
    warning = " Do not rely on this run: repeat it with a reference."
    return text + (warning if found.unfamiliar_share > ALLOWED_SHARE else "")
