"""The report of a model on structures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.constraints import free_atoms, worst_error
from nnp_uq.data.frames import Frame
from nnp_uq.data.labels import LabelKeys, to_frame
from nnp_uq.errors import InputError
from nnp_uq.reports import charts
from nnp_uq.reports.content import (
    MOST_POINTS,
    Content,
    Shot,
    Timeline,
    peaks,
    room_for_frames,
    thinning,
)


def structures_content(evaluator: Evaluator, frames: Sequence[Frame], title: str) -> Content:
    details: list[str] = []
    try:
        forces = [to_frame(frame.atoms, LabelKeys(), frame.origin).forces for frame in frames]
    except InputError as error:
        forces, details = [None] * len(frames), [f"The labels are not used. {error}"]
    doubts, notes = [], list[dict[str, Any]]()
    for frame, truth, predicted in zip(
        frames, forces, evaluator.predict_frames(frames), strict=True
    ):
        free = free_atoms(frame.atoms)
        frame.atoms.arrays.update(epistemic=predicted.epistemic, aleatoric=predicted.aleatoric)
        doubts.append(float(predicted.epistemic[free].max(initial=0)))
        if truth is not None:
            miss = worst_error(predicted.forces, truth, free)
            notes.append({"purpose": "file", "epistemic": doubts[-1], "error": miss})
    worst = int(np.argmax(doubts))
    atoms = frames[worst].atoms
    atom = int((atoms.arrays["epistemic"] * free_atoms(atoms)).argmax())
    details.append(
        f"{len(frames):,} frames. A typical one's largest is {np.median(doubts):.3g} eV/Å."
    )
    if notes:
        largest = max(each["error"] for each in notes)
        details.append(f"{len(notes):,} have forces, and the largest error is {largest:.3g} eV/Å.")
    if not evaluator.model.calibration.is_established:
        details.append("The model is not calibrated, so these rank the atoms and no more.")
    points, shown = (
        peaks(doubts, MOST_POINTS),
        peaks(doubts, room_for_frames(max(map(len, frames)))),
    )
    return Content(
        title,
        "open",
        f"The model most doubts atom {atom} ({atoms.symbols[atom]}) of frame {worst}, "
        f"by {doubts[worst]:.3g} eV/Å.",
        details,
        Timeline("frame", points, [doubts[i] for i in points]),
        [Shot(i, _caption(i, frames[i]), frames[i].atoms) for i in shown],
        [charts.errors_against_uncertainty(notes, None)],
        thinning("points of the timeline", len(points), len(frames))
        + thinning("frames", len(shown), len(frames)),
    )


def _caption(index: int, frame: Frame) -> str:
    named = f", {frame.config_type[:200]}" if "config_type" in frame.atoms.info else ""
    return f"frame {index}{named}"
