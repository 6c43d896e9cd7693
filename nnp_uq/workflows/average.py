"""An observable's mean over a run, and how far the reference would move it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ase import Atoms, units

from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.runs.folder import STEPPED, RunFolder
from nnp_uq.workflows.tasks.free_energy import mbar

_LEAST_CHECKS = 10
_LEAST_INDEPENDENT = 20
_WIDEST = 1.0  # kT, of the energy errors' spread, for a shift of first order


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
    inefficiency = mbar().timeseries.statistical_inefficiency(values) if np.ptp(values) else 1.0
    count = len(values) / float(inefficiency)
    remark = "The run is too short for this error to hold. " * (count < _LEAST_INDEPENDENT)
    found = float(values.mean()), float(values.std(ddof=1) / math.sqrt(count)), len(values), count

    checks = [
        label
        for label in folder.read_labels()
        if label.is_in_use and label.query.purpose in ("spot", "audit") and not label.query.region
        if skip <= (label.query.step or 0) <= last
        and label.miss
        and label.miss.energy_error is not None
    ]
    gaps = np.array([-(label.miss.energy_error or 0.0) for label in checks if label.miss])
    kt = units.kB * settings.get("temperature", 0)
    cause = None
    if not kt or settings["final_temperature"] is not None or settings["integrator"] == "nve":
        cause = "it did not hold one temperature"
    elif len(checks) < _LEAST_CHECKS:
        cause = f"it has {len(checks)} checks of the whole system, and an audit would add more"
    elif gaps.std() > _WIDEST * kt:
        cause = f"its energy errors spread by {gaps.std() / kt:.1f} kT, too widely to reweight"
    if cause is not None:
        return Average(
            *found, None, None, f"{remark}The checks cannot tell the reference's mean: {cause}."
        )
    own = np.array([_number(function, label.frame.atoms) for label in checks])
    terms = -(own - own.mean()) * (gaps - gaps.mean()) / kt * len(own) / (len(own) - 1)
    return Average(
        *found, float(terms.mean()), float(terms.std(ddof=1) / math.sqrt(len(own))), remark.strip()
    )


def _number(function: Callable[[Atoms], float], atoms: Atoms) -> float:
    if np.ndim(value := function(atoms)) or not math.isfinite(value):
        raise InputError(f"the function must give one finite number for a structure, not {value!r}")
    return float(value)
