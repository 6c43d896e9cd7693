"""Replays the runs of `tolerance` through the policy, with one rule of the steering left out.

python -m benchmarks.steering DATA [NAME-SEED...]

The models and the labels stay those of the record. So this counts the decisions that would change,
and not the calls of a new run, in which each would change what is learned.
"""

import math
import sys
from pathlib import Path
from unittest import mock

from benchmarks import common, tolerance
from nnp_uq.active import steering
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.policy import Policy
from nnp_uq.runs.folder import RunFolder

WITHOUT = {
    "nothing": {"_REACH": steering._REACH},
    "the lower risk in busy stretches": {"_LEAST_RISK": steering._MOST_RISK},
    "the floor under that risk": {"_LEAST_RISK": 1e-9},
    "the reach of the scores": {"_REACH": math.inf},
    "the floor under that reach": {"_NEGLIGIBLE": 0.0},
}


def changes(records, entries):
    """Hand-offs that would be accepted, those of them that miss, and steps that would not be."""
    policy, dropped, missed, added = Policy(None, None, CheckPlan(0.0)), 0, 0, 0
    for record in records:
        is_handoff = policy.decide(record.step, record.max_epistemic, 1.0).purpose == "handoff"
        label = entries[record.label_row - 1] if record.label_row else None
        if record.purpose == "handoff" and not is_handoff:
            dropped, missed = dropped + 1, missed + (label.miss.error > policy.tolerance)
        added += is_handoff and record.purpose in (None, "spot")
        if label is not None:
            policy.observe(label.purpose, label.miss, label.wait)
    return f"{dropped}, {missed}, {added}"


def main(data, runs):
    rows = [[rule] for rule in WITHOUT]
    for run in runs:
        folder = RunFolder(tolerance.finished(data, run))
        records, entries = list(folder.records(folder.read_tally().last_step)), folder.entries()
        for row, constants in zip(rows, WITHOUT.values(), strict=True):
            with mock.patch.multiple(steering, **constants):
                row.append(changes(records, entries))
    print(changes.__doc__)
    common.print_table(["without", *runs], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or tolerance.RUNS)
