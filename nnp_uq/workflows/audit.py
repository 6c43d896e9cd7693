"""Checking a run afterwards: random frames of the network's, against the forces that it used."""

import hashlib
import heapq
import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.assembly import Recipe
from nnp_uq.active.checks import USUAL_CHECKS, lot, needs_half
from nnp_uq.active.fidelity import Fidelity
from nnp_uq.active.learner import Options
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.vetting import Absurd
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Forecast, Miss, Query
from nnp_uq.data.structures import starting_point
from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.executors.child import Failure
from nnp_uq.files import PathLike
from nnp_uq.reference.naming import Reference
from nnp_uq.runs.folder import STEPPED, RunFolder
from nnp_uq.runs.summary import summary_of
from nnp_uq.runs.tally import Audit, Check
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE, Verdict

log = logging.getLogger(__name__)


def audit(
    run: PathLike,
    *,
    checks: int | None = None,
    tolerance: float | None = None,
    reference: str | BaseCalculator | None = None,
    progress: Callable[[int, int], None] | None = None,
    region_atoms: int | None = None,
) -> Verdict:
    """Add `checks` checks, by default as many as the verdict needs, and return the new verdict.

    `run` is a run folder, or the label store of a script's calculator. A run with regions is
    checked on regions of `region_atoms`, by default its own; 0 stands for the whole box.
    """
    if (folder := RunFolder.of(run)) is None:
        raise InputError(f"{run} is not a run folder, nor the store of a script's calculator")
    settings = folder.read_settings(*STEPPED) or {}
    if (checks is not None and checks < 0) or not (tolerance is None or tolerance > 0):
        raise InputError("checks cannot be negative, and the tolerance must be above 0")
    with folder.claimed():
        if (last := folder.read_tally().last_step) < 0:
            raise InputError(f"{run} has taken no step yet")
        earlier = folder.read_audit()
        tolerance = tolerance or settings["tolerance"] or earlier.tolerance or DEFAULT_TOLERANCE
        size = settings.get("region_atoms")
        if region_atoms is not None and (size is None or region_atoms < 0):
            raise InputError("region_atoms is for a run with regions, and cannot be negative")
        size = size if region_atoms is None else region_atoms
        # A longer run is drawn from anew. In the same order, so that labels are used again.
        found = list(
            earlier.checks if (earlier.steps, earlier.region_atoms) == (last, size) else ()
        )
        verdict = summary_of(folder, Audit(last, tolerance, tuple(found), size)).verdict
        assert verdict is not None
        usual = verdict.checks_needed if size is None else USUAL_CHECKS
        wanted = usual if checks is None else checks
        drawn = _drawn(folder, last, len(found) + wanted)
        if (left := len(drawn) - len(found)) < wanted:
            log.warning("Only %d of the network's saved frames are left to check", left)
        # Format 1 kept too little of a check. Its label is still there.
        places = [i for i in range(len(drawn)) if i >= len(found) or _is_partial(found[i])]
        if places:
            own = settings | {"region_atoms": size or None}
            judge = _reference(folder, own, reference, [drawn[place][1] for place in places])
            with closing(judge.source.caller):
                try:
                    for done, place in enumerate(places, start=1):
                        halves = sum(bool(each and each.cut) for each in found)
                        ways = size is not None, needs_half(place, halves)
                        found[place : place + 1] = [_check(judge, *drawn[place], *ways)]
                        if progress is not None:
                            progress(done, len(places))
                finally:
                    _save(folder, Audit(last, tolerance, tuple(found), size))
        return _save(folder, Audit(last, tolerance, tuple(found), size))


def _is_partial(check: Check | None) -> bool:
    return check is not None and check.sample is None


def _save(folder: RunFolder, record: Audit) -> Verdict:
    folder.write_audit(record)
    folder.write_summary(asdict(summary := summary_of(folder)))
    assert summary.verdict is not None
    return summary.verdict


def _drawn(folder: RunFolder, last: int, count: int) -> list[tuple[int, Atoms]]:
    """The first of the network's frames in an order that is random, and always the same."""
    interval = folder.interval(last)
    candidates = (
        (lot(hashlib.sha256(text.encode()).hexdigest()), step, text)
        for step, text in folder.saved_frames(last)
        if step % interval == 0 and " source=nnp " in text
    )
    where, first = str(folder.trajectory), heapq.nsmallest(count, candidates)
    return [(step, parse_xyz_frame(text, where)) for _, step, text in first]


def _reference(
    folder: RunFolder,
    settings: Mapping[str, Any],
    given: str | BaseCalculator | None,
    structures: list[Atoms],
) -> Fidelity:
    if given is None and settings["reference"] is None:
        whose = "its script's calculator" if settings["command"] == "script" else "a reference"
        raise InputError(f"{folder.path} ran without {whose} on record: give a reference")
    reference: Any = given
    if given is None or isinstance(given, str | Path):
        named = Reference.named(str(given)) if given else Reference.parse(settings["reference"])
        state = settings.get("charge"), settings.get("spin")
        reference = named if settings["region_atoms"] else named.with_state(*state)
    model = folder.model  # It is not changed. It knows the level, and what results to expect.
    regions = {k: settings[k] for k in RegionSettings.model_fields if k in settings}
    recipe = Recipe(
        reference, folder.labels, model, model if model.exists() else None, None, Options()
    )
    judge = recipe._replace(regions=RegionSettings.parse(regions)).loop().reference
    judge.check([Frame(atoms, origin=f"step {atoms.info['step']}") for atoms in structures])
    return judge


def _check(
    judge: Fidelity, step: int, saved: Atoms, is_per_atom: bool, is_paired: bool
) -> Check | None:
    judge.source.open()
    used = saved.get_potential_energy(), saved.get_forces(apply_constraint=False)
    forecast = Forecast(saved.arrays["epistemic"], saved.arrays["aleatoric"], *used)
    box, scope = (
        Query(starting_point(saved), "audit", step, forecast=forecast),
        judge.scope.of(saved),
    )
    atom = int(np.random.default_rng(step).choice(np.flatnonzero(box.judged)))
    query = scope.audited(box, atom, judge.learner.evaluator)
    if is_paired and not scope.is_whole:
        query = scope.paired(query, box, judge.evaluator, judge.source)
    ((_, label),) = judge.source.label([query])
    if isinstance(label, Absurd):
        raise ReferenceFailed(label.cause)
    if isinstance(label, Failure):
        log.warning("Step %d has no label, and counts against the run: %s", step, label.cause)
        return None
    miss = Miss.of(query, label.frame)
    assert miss is not None
    if is_per_atom and scope.is_whole:  # All atoms give the RMSE, and one the verdict.
        error = float(np.linalg.norm((used[1] - label.frame.forces)[atom]))
        miss = miss._replace(error=error, cut=0.0)
    return Check.of(miss, len(query.atoms), label.row)
