"""A model's predictions for the structures of a file."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.fields import BARE_KINDS, is_prediction, label_fields_of
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.data.writing import check_xyz_name, to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, replacing
from nnp_uq.model.file import load_model
from nnp_uq.training.scoring import with_energy_bar

log = logging.getLogger(__name__)

_COLUMNS = ("energies", "nu", "alpha", "beta", "epistemic", "aleatoric", "force_error_bound")


def predict(
    model: PathLike,
    structures: PathLike,
    output: PathLike,
    *,
    coverage: float = 0.9,
    threshold: float | None = None,
    backend: BackendName = "auto",
    device: str = "auto",
    overwrite: bool = False,
    **reading: Any,
) -> int:
    """Write extended XYZ with predictions and uncertainties; return the number of frames.

    With a `threshold`, frames in which a free atom's `epistemic` passes it are left out.
    """
    check_output(output, overwrite, model, structures)
    check_xyz_name(output)
    if not (threshold is None or threshold >= 0):
        raise InputError(f"the threshold must be 0 or more, in eV/Å, not {threshold}")
    loaded = with_energy_bar(load_model(model), backend, device)
    evaluator = Evaluator(loaded, backend, device, coverage=coverage)
    if threshold is not None:
        evaluator.model.check_calibrated()
    frames = read_unlabelled(structures, ReadSettings.parse(reading))
    written = 0
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8") as file:
        for index, prediction in enumerate(evaluator.predict_frames(frames)):
            atoms = frames[index].atoms
            if threshold is not None:
                if not prediction.epistemic[free_atoms(atoms)].max(initial=0) <= threshold:
                    continue
                atoms.info["pool_index"] = index
            file.write(_annotated(atoms, prediction.results()))
            written += 1
    if written < len(frames):
        log.info("%d of %d frames are too uncertain", len(frames) - written, len(frames))
    return written


def _annotated(source: Atoms, results: Mapping[str, Any]) -> str:
    atoms = source.copy()
    if not is_prediction(source):
        _set_labels_aside(source, atoms)
    atoms.info.update(source="nnp", energy_uncertainty=results["energy_uncertainty"])
    if "dipole" in results:
        atoms.info["dipole_uncertainty"] = results["dipole_uncertainty"]
    atoms.arrays.update({name: results[name] for name in _COLUMNS})
    return to_extxyz(atoms, results)


def _set_labels_aside(source: Atoms, atoms: Atoms) -> None:
    """Under names that training still finds, and in the same order of preference."""
    for name, value in label_fields_of(source).items():
        if (kind := BARE_KINDS.get(name.lower())) is None:
            continue
        atoms.info.pop(name, None)
        atoms.arrays.pop(name, None)
        is_column = np.shape(value) == {"forces": (len(atoms), 3), "charges": (len(atoms),)}.get(
            kind
        )
        kept = name.lower() if kind == "energy" else kind
        (atoms.arrays if is_column else atoms.info).setdefault(f"REF_{kept}", value)
