"""A run's result in plain words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnp_uq.active.checks import USUAL_CHECKS
from nnp_uq.runs.commands import command_line
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.resuming import Advice, resuming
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
_WHY_THE_BOUND_DIFFERS = (
    " This bound differs from the estimate because it only counts the checks that were over the "
    "tolerance, and so assumes nothing. The estimate also uses how large each check's error was, "
    "and assumes that the errors follow a log-normal distribution."
)


class Conclusion(NamedTuple):
    """Sentences, each empty where it does not apply.

    The share of steps over the tolerance has an estimate and a proven bound. Two limits for one
    share would confuse, so the bound is for those who ask.
    """

    calls: str
    accuracy: str
    verdict: str
    familiarity: str
    bound: str
    is_alarming: bool  # Too much of the run was unfamiliar.
    advice: Advice | None

    @classmethod
    def of(cls, summary: Summary, folder: RunFolder) -> "Conclusion":
        verdict, familiarity = summary.verdict, summary.familiarity
        settings = folder.read_settings() or {}
        size = settings.get("region_atoms")
        trusted = steps_taken(summary, folder) - (0 if size else summary.handoffs)
        why = _WHY_THE_BOUND_DIFFERS if summary.accuracy else ""
        if (status := status_of(summary, settings)) == "finished":
            advice = _more_checks(summary, folder, trusted)
        else:
            advice = resuming(folder, status, summary.reason)
        return cls(
            _calls(summary, bool(size)),
            _accuracy(summary, trusted, bool(size)),
            verdict.finding if verdict else "",
            _familiarity(familiarity) if familiarity and trusted > 0 else "",
            f"{verdict}{why}" if verdict and trusted > 0 else "",
            familiarity is not None and familiarity.unfamiliar_share > ALLOWED_SHARE,
            advice,
        )

    def with_bound(self) -> "Conclusion":
        return self._replace(verdict=self.bound)

    def __str__(self) -> str:
        return "\n".join(filter(None, [*self[:4], str(self.advice or "")]))


def status_of(summary: Summary, settings: Mapping[str, Any]) -> str:
    """A script has no end to reach. A command has recorded no status before its first save."""
    if settings["command"] == "script":
        return "finished"
    return "running" if summary.status == "recorded" else summary.status


def steps_taken(summary: Summary, folder: RunFolder) -> int:
    """A summary gives step 0 both of a run that has taken it and of one that has not."""
    return (summary.steps or folder.read_tally().last_step) + 1


def _accuracy(summary: Summary, trusted: int, has_regions: bool) -> str:
    if (accuracy := summary.accuracy) is None:
        why = _why_unknown(summary, has_regions)
        return f"The accuracy is not known: {why}." if trusted > 0 else ""
    text = str(accuracy)
    if accuracy.steps < trusted:
        text += f" The other {trusted - accuracy.steps:,} had no chance of a check."
    if has_regions and accuracy.cut_rmse:
        text += _CUT.format(1000 * accuracy.cut_rmse)
    return text


def _more_checks(summary: Summary, folder: RunFolder, trusted: int) -> Advice | None:
    settings, verdict, accuracy = folder.read_settings() or {}, summary.verdict, summary.accuracy
    words = ["audit", folder.path, *(() if settings["reference"] else ("--reference", "REF"))]
    size = settings.get("region_atoms")
    checks = [*(("--region-atoms", 2 * size) if size else ()), "--checks", USUAL_CHECKS]
    if accuracy is None and trusted > 0:
        return Advice("To measure the accuracy", command_line(*words, *checks))
    if size and accuracy is not None and accuracy.cut_rmse:
        audit = folder.read_audit()
        if audit.steps != summary.steps or audit.region_atoms in (None, size):
            return Advice("To check the accuracy on larger regions", command_line(*words, *checks))
    if not size and verdict is not None and verdict.checks_needed:
        why = (
            f"To prove that at most {verdict.target} miss the tolerance, which takes at least "
            f"{verdict.checks_needed:,} more checks"
        )
        return Advice(why, command_line(*words))
    return None


def _why_unknown(summary: Summary, has_regions: bool) -> str:
    if not (checks := summary.spot_checks + summary.audit_calls):
        return "no step was checked at random"
    if checks < LEAST_CHECKS:
        return f"it takes {LEAST_CHECKS} random checks, and the run has {checks}"
    if has_regions:
        return "what the regions leave out of the box has not been measured"
    return "too few of its checks can be used"


def _calls(summary: Summary, has_regions: bool) -> str:
    if not summary.reference_calls:
        return ""
    names = PURPOSES | ({"handoff": "regions handed off"} if has_regions else {})
    parts = [
        f"{name} {summary.calls[key]:,}" for key, name in names.items() if key in summary.calls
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
