"""An observable's mean over a run, and how far the reference would move it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ase import Atoms, units

from nnp_uq.analysis.reweighting import shift, why_no_shift
from nnp_uq.analysis.series import independent_samples
from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.runs.folder import STEPPED, RunFolder
from nnp_uq.workflows.analysis.conditions import AnalysisSettings, Conditions
from nnp_uq.workflows.checks import Checks

_LEAST_INDEPENDENT = 20


@dataclass(frozen=True)
class Average:
    """Errors are one standard error. The reference's mean is about `mean + shift`."""

    mean: float
    error: float
    frames: int
    independent_frames: float
    shift: float | None
    shift_error: float | None
    remark: str  # why there is no shift, or why the error is too small

    def __str__(self) -> str:
        text = f"{self.mean:.6g} ± {self.error:.2g}"
        if self.shift is not None:
            text += f"; the reference would shift it by {self.shift:.2g} ± {self.shift_error:.2g}"
        return f"{text}. {self.remark}".strip()


def average(run: PathLike, function: Callable[[Atoms], float], *, skip: int = 0) -> Average:
    """Over the saved frames of an `md` run or a script, without its first `skip` steps."""
    if (folder := RunFolder.of(run)) is None:
        raise InputError(f"{run} is not a run folder")
    settings, last = folder.read_settings(*STEPPED) or {}, folder.read_tally().last_step
    interval, where = folder.interval(last), str(folder.trajectory)
    frames = (
        text for step, text in folder.saved_frames(last) if step >= skip and not step % interval
    )
    values = np.array([_number(function, parse_xyz_frame(text, where)) for text in frames])
    if len(values) < 2:
        raise InputError(f"{run} has fewer than two frames from step {skip} on")
    count = independent_samples(values)
    remark = "The run is too short for this error to hold. " * (count < _LEAST_INDEPENDENT)
    found = float(values.mean()), float(values.std(ddof=1) / math.sqrt(count)), len(values), count
    conditions = Conditions.of(folder, settings, AnalysisSettings(), last)
    kt = units.kB * (conditions.kelvin or 0) * (skip in conditions.steps)
    checks = Checks.of(folder, skip, last)
    if cause := why_no_shift(checks.gaps, kt):
        return Average(
            *found, None, None, f"{remark}The checks cannot tell the reference's mean: {cause}."
        )
    own = np.array([_number(function, atoms) for atoms in checks.structures])
    moved, error = shift(own, checks.gaps, kt)
    return Average(*found, float(moved), float(error), remark.strip())


def _number(function: Callable[[Atoms], float], atoms: Atoms) -> float:
    if np.ndim(value := function(atoms)) or not math.isfinite(value):
        raise InputError(f"the function must give one finite number for a structure, not {value!r}")
    return float(value)
