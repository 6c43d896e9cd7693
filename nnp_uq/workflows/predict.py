"""A model's predictions for the structures of a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame
from nnp_uq.data.structures import read_structures
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, replacing
from nnp_uq.model.file import load_model

_COLUMNS = ("energies", "nu", "alpha", "beta", "epistemic", "aleatoric", "force_error_bound")


def predict(
    model: PathLike,
    structures: PathLike,
    output: PathLike,
    *,
    coverage: float = 0.9,
    backend: BackendName = "auto",
    device: str = "auto",
    overwrite: bool = False,
) -> int:
    """Write extended XYZ with predictions and uncertainties; return the number of frames."""
    check_output(output, overwrite, model, structures)
    if Path(output).suffix.lower() not in (".xyz", ".extxyz"):
        raise InputError(f"{output}: predictions are written as extended XYZ, so end it in .xyz")
    evaluator = Evaluator(load_model(model), backend, device, coverage=coverage)
    frames = [
        Frame(atoms, origin=f"{structures}, frame {index}")
        for index, atoms in enumerate(read_structures(structures))
    ]
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8") as file:
        for frame, prediction in zip(frames, evaluator.predict_frames(frames), strict=True):
            file.write(_annotated(frame.atoms, prediction.results()))
    return len(frames)


def _annotated(source: Atoms, results: Mapping[str, Any]) -> str:
    atoms = source.copy()
    if source.calc is not None and str(source.info.get("source")) != "nnp":
        # The input's own labels stay, under names that training still finds.
        for name in ("energy", "free_energy", "forces", "stress"):
            if name in source.calc.results:
                fields = atoms.arrays if name == "forces" else atoms.info
                fields.setdefault(f"REF_{name}", source.calc.results[name])
    atoms.info.update(source="nnp", energy_uncertainty=results["energy_uncertainty"])
    atoms.arrays.update({name: results[name] for name in _COLUMNS})
    return to_extxyz(atoms, results)
