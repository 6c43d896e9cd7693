"""Checking a run afterwards: random frames of the network's, against the forces that it used."""

import hashlib
import heapq
import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.calculators.gate import DEFAULT_TOLERANCE, lot
from nnp_uq.calculators.labeller import Labeller
from nnp_uq.calculators.levels import level_of
from nnp_uq.data.constraints import free_atoms, worst_error
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import check_same_level
from nnp_uq.data.xyz import parse_xyz_frame, split_xyz
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.reference.naming import Reference
from nnp_uq.uncertainty.tolerance import Verdict
from nnp_uq.workflows.run_folder import RunFolder
from nnp_uq.workflows.summary import Audit, verdict_of

log = logging.getLogger(__name__)


def audit(
    run: PathLike,
    *,
    checks: int | None = None,
    tolerance: float | None = None,
    reference: str | BaseCalculator | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Verdict:
    """Add `checks` checks, by default as many as the verdict needs, and return the new verdict."""
    folder = RunFolder(run)
    if (settings := folder.read_settings("md")) is None:
        raise InputError(f"{run} is not a run folder")
    if (checks is not None and checks < 0) or not (tolerance is None or tolerance > 0):
        raise InputError("checks cannot be negative, and the tolerance must be above 0")
    with folder.claimed():
        if (state := folder.read_checkpoint()) is None:
            raise InputError(f"{run} has taken no step yet")
        earlier = folder.read_audit()
        tolerance = tolerance or settings["tolerance"] or earlier.tolerance or DEFAULT_TOLERANCE
        # A longer run is drawn from anew. In the same order, so that labels are used again.
        record = Audit(state.step, tolerance, earlier.errors if earlier.steps == state.step else ())
        judge = partial(verdict_of, state.step, state.tally, tolerance=tolerance)
        wanted = judge(record).checks_needed if checks is None else checks
        frames = _drawn(folder, state.step, len(record.errors) + wanted)[len(record.errors) :]
        if len(frames) < wanted:
            log.warning("Only %d of the network's saved frames are left to check", len(frames))
        if frames:
            labeller = _labeller(folder, settings, reference, frames[0])
        try:
            for done, atoms in enumerate(frames, start=1):
                record = replace(record, errors=(*record.errors, _error(labeller, atoms)))
                if progress is not None:
                    progress(done, len(frames))
        finally:
            folder.write_audit(record)
            folder.write_summary({**folder.read_summary(), "verdict": asdict(judge(record))})
        return judge(record)


def _drawn(folder: RunFolder, last_step: int, count: int) -> list[Atoms]:
    """The first of the network's frames in an order that is random, and always the same."""

    def candidates() -> Iterator[tuple[float, str]]:
        # Past the checkpoint lie frames that a resume takes back, and perhaps a torn one.
        saved = zip(folder.saved_steps(last_step), split_xyz(folder.trajectory), strict=False)
        for source, text in saved:
            if source == "nnp":
                yield lot(hashlib.sha256(text.encode()).hexdigest()), text

    where = str(folder.trajectory)
    return [parse_xyz_frame(text, where) for _, text in heapq.nsmallest(count, candidates())]


def _labeller(
    folder: RunFolder, settings: dict[str, Any], given: str | BaseCalculator | None, atoms: Atoms
) -> Labeller:
    if given is None and settings["reference"] is None:
        raise InputError(f"{folder.path} ran without a reference: give one")
    if given is None or isinstance(given, str | Path):
        named = Reference.named(str(given)) if given else Reference.parse(settings["reference"])
        given = named.with_state(settings["charge"], settings["spin"]).build()
    level = level_of(given, atoms)
    if folder.model.exists():
        check_same_level(load_model(folder.model).level, level, "the model", "the reference")
    labeller = Labeller(given, folder.labels)
    labeller.open(level)
    return labeller


def _error(labeller: Labeller, atoms: Atoms) -> float | None:
    used, free, step = (
        atoms.get_forces(apply_constraint=False),
        free_atoms(atoms),
        atoms.info["step"],
    )

    def error(label: Frame) -> float:
        assert label.forces is not None
        return worst_error(used, label.forces, free)

    def notes(label: Frame) -> dict[str, Any]:
        doubt = float(atoms.arrays["epistemic"][free].max())
        return {"purpose": "audit", "step": int(step), "epistemic": doubt, "error": error(label)}

    try:
        return error(labeller.label(atoms, notes))
    except ReferenceFailed as failure:
        log.warning("Step %d has no label, and counts against the run: %s", step, failure)
        return None
