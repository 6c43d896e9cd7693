"""The report of a model on structures."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.labels import to_frame
from nnp_uq.data.source import ReadSettings
from nnp_uq.errors import InputError
from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Point, Series
from nnp_uq.reports.content import Content, Figure, NextStep, Opening, Result, two_digits
from nnp_uq.reports.shots import Shot, force_errors
from nnp_uq.reports.thinning import peaks, room_for_frames, what_was_dropped
from nnp_uq.runs.commands import command_line

_FRAMES_TO_LABEL = 20


def structures_content(
    evaluator: Evaluator,
    frames: Sequence[Frame],
    model: Path,
    file: Path | None,
    reading: ReadSettings,
) -> Content:
    details: list[str] = []
    try:
        forces = [to_frame(frame.atoms, reading, frame.origin).forces for frame in frames]
    except InputError as error:
        forces, details = [None] * len(frames), [f"The labels are not used. {error}"]
    if not evaluator.model.calibration.is_established:
        details.append("The model is not calibrated, so these rank the atoms and no more.")
    shots = []
    for index, predicted in enumerate(evaluator.predict_frames(frames)):
        atoms, errors = frames[index].atoms, force_errors(predicted.forces, forces[index])
        remark = frames[index].config_type[:200] if "config_type" in atoms.info else ""
        columns: dict[str, Any] = {"epistemic": predicted.epistemic, "charge": predicted.charges}
        columns["aleatoric"] = predicted.aleatoric
        shots.append(Shot.of(f"frame {index}", index, remark, atoms, error=errors, **columns))
    line = [Point(shot.at, _largest(shot, "epistemic"), shot.name, shot.at) for shot in shots]
    scored = [
        point._replace(x=point.y, y=_largest(shot, "error"))
        for point, shot in zip(line, shots, strict=True)
        if shot.worst("error")
    ]
    largest = [point.y for point in line]
    worst = int(np.argmax(largest))
    # A click on the largest error finds its frame too.
    kept = set(peaks(largest, room_for_frames(max(map(len, frames)))))
    kept |= {int(point.at or 0) for point in sorted(scored, key=lambda point: point.y)[-1:]}
    timeline = Chart(
        "timeline",
        "Uncertainty of each frame",
        "The epistemic uncertainty of the most uncertain free atom.",
        Axis("frame", is_count=True),
        charts.UNCERTAINTY,
        [Series("most uncertain atom", line, style="line")],
    )
    figures = _figures(shots, largest)
    result = Result(
        "open",
        _headline(shots[worst]),
        figures,
        details,
        (),
        _next(model, file, reading, bool(scored)),
    )
    return Content(
        f"{model.name} on {file.name}" if file else model.name,
        result,
        [shots[index] for index in sorted(kept)],
        Opening(shots[worst], "The most uncertain"),
        [timeline, charts.errors_against_uncertainty([Series("frames", scored)], None)],
        what_was_dropped("frames", len(kept), len(frames)),
    )


def _largest(shot: Shot, column: str) -> float:
    return worst[1] if (worst := shot.worst(column)) else 0.0


def _headline(shot: Shot) -> str:
    if (worst := shot.worst("epistemic")) is None:
        return "Every atom is fixed, so no force matters."
    atom, epistemic = worst
    return (
        f"The model is least sure of atom {atom} ({shot.atoms.symbols[atom]}) of {shot.name}, "
        f"by {epistemic:.3g} eV/Å."
    )


def _figures(shots: Sequence[Shot], largest: Sequence[float]) -> list[Figure]:
    typical = Figure(
        "Typical uncertainty",
        f"{np.median(largest):.3g} eV/Å",
        f"The force error that the model expects of a frame's worst atom; median of {len(shots):,}",
    )
    own = [s.atoms.arrays["error"][free_atoms(s.atoms)] for s in shots if s.worst("error")]
    if not own:
        return [typical]
    errors = np.concatenate(own)
    rmse = math.sqrt(np.mean(errors**2) / 3)
    where = f"Of a component, against the forces that {len(own):,} of the frames came with"
    return [
        typical,
        Figure("Force RMSE", f"{two_digits(1000 * rmse)} meV/Å", where),
        Figure("Largest force error", f"{errors.max():.3g} eV/Å", "The length of one atom's error"),
    ]


def _next(
    model: Path, file: Path | None, reading: ReadSettings, has_forces: bool
) -> NextStep | None:
    if file is None:
        return None
    words: list[object] = [model, file]
    for name, value in reading.model_dump(exclude_none=True).items():
        words += [f"--{name.replace('_', '-')}", ",".join(value) if name == "types" else value]
    if has_forces:
        why = "Score the energies and the uncertainties too:"
        return NextStep(why, command_line("evaluate", *words))
    why = "No frame has forces to measure an error by. Choose those most worth a reference call:"
    flags = "-n", _FRAMES_TO_LABEL, "-o", "chosen.xyz"
    return NextStep(why, command_line("select", *words, *flags))
