"""The top of the page of any run that has not finished: that it has not, why, and how to go on."""

from dataclasses import replace

from nnp_uq.reports.content import NextStep, Result
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.resuming import ENDED, resuming

_LONGEST_CAUSE = 200  # characters, in a headline. A program's error can fill a screen.
_STATES = {
    "running": "is still going, or was killed",
    "paused": "paused",
    "interrupted": "was interrupted",
    "stopped": "stopped",
    "failed": "failed",
}


def unfinished(
    result: Result, folder: RunFolder, status: str, reason: str, where: str = ""
) -> Result:
    """`where` is as in "at step 5". A result that is bad so far stays so."""
    headline = f"The run {_STATES[status]}"
    if where:
        headline += f"{',' if status == 'running' else ''} {where}"
    told = "" if status == "interrupted" else reason.strip().removesuffix(".")  # It has no cause.
    cause, _, rest = told.partition(". ")
    if len(cause) > _LONGEST_CAUSE or "\n" in cause:
        cause, rest = "", told
    return replace(
        result,
        tone="bad" if status in ENDED or result.tone == "bad" else "open",
        headline=headline + (f": {cause}." if cause else "."),
        reason=rest and f"{rest}.",
        next_step=NextStep.of(resuming(folder, status, reason)),
        is_finished=False,
    )
