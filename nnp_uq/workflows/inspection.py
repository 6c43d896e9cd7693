"""Looking into models, data files and run folders."""

from pathlib import Path
from typing import Any

from ase.data import chemical_symbols

from nnp_uq.data.source import ReadSettings
from nnp_uq.data.store import LabelStore, is_database
from nnp_uq.files import PathLike, check_output
from nnp_uq.formats import FORMAT_VERSION
from nnp_uq.model.file import is_model_file, load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import current_summary
from nnp_uq.workflows.data_inspection import inspect_data


def inspect(path: PathLike, **keys: Any) -> dict[str, Any]:
    """Describe a model, a file or database of structures, or a run folder."""
    if is_model_file(path):
        return _model(load_model(path))
    folder = RunFolder.of(path)
    if folder is not None and Path(path).is_dir():
        return {"kind": "run", **_run(folder)}
    found = inspect_data(path, ReadSettings.parse(keys))
    if is_database(path) and (store := LabelStore(path)).level is not None:
        found["withdrawn"] = _withdrawn(store)
    return found | ({"run": _run(folder)} if folder else {})


def _run(folder: RunFolder) -> dict[str, Any]:
    withdrawn = _withdrawn(LabelStore(folder.labels)) if folder.labels.exists() else {}
    return {**current_summary(folder), "withdrawn": withdrawn, "settings": folder.read_settings()}


def _withdrawn(store: LabelStore) -> dict[str, str]:
    labels = map(store.get, store.withdrawn())
    return {f"row {label.row}": f"{label.standing}: {label.reason}" for label in labels}


def strip(model: PathLike, output: PathLike, *, overwrite: bool = False) -> None:
    """Save a copy that predicts the same, and holds none of the frames it was made from."""
    check_output(output, overwrite, model)
    save_model(load_model(model).stripped(), output)


def _model(model: Model) -> dict[str, Any]:
    return {
        "kind": "model",
        "format_version": FORMAT_VERSION,
        "elements": [chemical_symbols[number] for number in model.elements],
        "level_of_theory": model.level,
        "states": {
            name or "any": ", or ".join(map(str, own)) for name, own in (model.states or {}).items()
        },
        "long_range": _long_range(model),
        "architecture": model.shape.model_dump(mode="json"),
        "members": len(model.members),
        "offsets": {chemical_symbols[z]: float(model.offsets.energies[z]) for z in model.elements},
        "calibrated": model.calibration.is_established,
        "calibration_frames": model.calibration.frames,
        "replay_frames": len(model.replay),
        "history": model.history.model_dump(mode="json", exclude_none=True),
    } | ({"base": _model(model.base)} if model.base else {})


def _long_range(model: Model) -> dict[str, Any]:
    found: dict[str, Any] = {"setting": model.long_range, "has_charges": model.has_charges}
    if model.coulomb is not None and model.has_charges:
        found["relative_error"] = round(model.coulomb.relative_error, 3)
    return found
