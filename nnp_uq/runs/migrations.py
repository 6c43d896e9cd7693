"""From each format of a run folder's files to the next. Every file carries its own version, so
a folder in which only some have been written anew is sound."""

from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from nnp_uq.formats import Format
from nnp_uq.runs.steps import read_records
from nnp_uq.runs.tally import Check, Tally

Content = tuple[dict[str, Any], Path]  # a file's values, and its folder


def _tally_of_all_steps(content: Content) -> Content:
    """Format 1 counted no uncertainties, and kept of a check its lot and its worst error."""
    values, folder = content
    old, tally = values["tally"], Tally()
    for record in islice(read_records(folder / "steps.csv"), values["step"] + 1):
        if record.purpose == "spot":
            tally.unsampled.add(record.max_epistemic)
        tally.add(record, None)
    tally.handoffs, tally.least_chance = old["handoffs"], old["spot_share"]
    tally.checks = [Check(error, lot=lot) for lot, error in old["spot_checks"]]
    return values | {"tally": asdict(tally)}, folder


def _whole_checks(content: Content) -> Content:
    values, folder = dict(content[0]), content[1]
    checks = [None if error is None else asdict(Check(error)) for error in values.pop("errors")]
    return values | {"checks": checks}, folder


SETTINGS = SUMMARY = ANALYSIS = Format[Content]({})
CHECKPOINT = Format({2: _tally_of_all_steps})
AUDIT = Format({2: _whole_checks})
