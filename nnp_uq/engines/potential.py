"""Writing the file that a LAMMPS script includes."""

import hashlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from ase.data import atomic_numbers

from nnp_uq.backends.compiling import build
from nnp_uq.backends.kernels import COULOMB, NATIVE
from nnp_uq.backends.native.choice import why_unfit
from nnp_uq.engines.entry import calling, element_names
from nnp_uq.errors import InputError
from nnp_uq.files import check_output, write_text
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.runs.folder import RunFolder

log = logging.getLogger(__name__)


def check_runs_in_lammps(model: Model) -> None:
    if obstacle := why_unfit(model.shape, "float32", torch.device("cpu")):
        raise InputError(f"LAMMPS runs on the native back end, which {obstacle}")


def write_potential(
    source: Path,
    output: Path,
    elements: str | Sequence[str],
    threshold: float | None,
    charge: int | None,
    overwrite: bool,
) -> None:
    """With a copy of the model beside it, which no later learning changes."""
    names, folder = element_names(elements), RunFolder.of(source) if source.is_dir() else None
    model = load_model(source := folder.model if folder else source)
    model.check_elements(np.array([atomic_numbers[name] for name in names]))
    check_runs_in_lammps(model)
    for path in (output, copy := output.with_name(f"{output.name}.nnp")):
        check_output(path, overwrite, source)
    if not model.calibration.is_established:
        advice = "LAMMPS will refuse it unless it is exported with --allow-extrapolation"
        log.warning(
            "The model had too few frames to calibrate: %s",
            "do not rely on its uncertainty" if threshold == math.inf else advice,
        )
    build(NATIVE)
    if model.coulomb is not None:
        build(COULOMB)
    save_model(model.stripped(), copy)
    places, digest = [copy.name, str(copy.absolute())], hashlib.sha256(copy.read_bytes())
    heading = (
        f"# An nnp-uq potential for the atom types {' '.join(names)}, in metal units.\n"
        "# Include it once the box exists. Each atom's uncertainty, in eV/A, is then f_epistemic.\n"
    )
    limit = "" if threshold is None else str(float(threshold))
    total = "" if charge is None else str(int(charge))
    call = calling("pair", "include", names, places, digest.hexdigest(), limit, total)
    write_text(output, heading + call)
