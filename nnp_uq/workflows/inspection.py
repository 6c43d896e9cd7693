"""Looking into models, data files and run folders."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from ase.data import chemical_symbols

from nnp_uq.data.frames import elements_of
from nnp_uq.data.labels import LabelKeys, field_names, to_frame
from nnp_uq.data.store import LabelStore, is_database, level_of_files
from nnp_uq.data.structures import read_structures
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output
from nnp_uq.model.file import FORMAT_VERSION, is_model_file, load_model, save_model
from nnp_uq.workflows.run_folder import RunFolder


def inspect(path: PathLike, **keys: Any) -> dict[str, Any]:
    """Describe a model, a file or database of structures, or a run folder."""
    if Path(path).is_dir():
        folder = RunFolder(path)
        if (settings := folder.read_settings()) is None:
            raise InputError(f"{path} is not a run folder")
        return {"kind": "run", **folder.read_summary(), "settings": settings}
    return _model(path) if is_model_file(path) else _data(path, LabelKeys.parse(keys))


def strip(model: PathLike, output: PathLike, *, overwrite: bool = False) -> None:
    """Save a copy that predicts the same, and holds none of the frames it was made from."""
    check_output(output, overwrite, model)
    save_model(replace(load_model(model), replay=[], held_out=[], trials=[]), output)


def _model(path: PathLike) -> dict[str, Any]:
    model = load_model(path)
    return {
        "kind": "model",
        "format_version": FORMAT_VERSION,
        "elements": [chemical_symbols[number] for number in model.elements],
        "level_of_theory": model.level,
        "architecture": model.shape.model_dump(mode="json"),
        "members": len(model.members),
        "offsets": {chemical_symbols[z]: float(model.offsets.energies[z]) for z in model.elements},
        "calibrated": model.calibration.is_established,
        "calibration_frames": model.calibration.frames,
        "replay_frames": len(model.replay),
        "history": model.history.model_dump(mode="json", exclude_none=True),
    }


def _data(path: PathLike, keys: LabelKeys) -> dict[str, Any]:
    empty_store = is_database(path) and len(LabelStore(path)) == 0
    structures = [] if empty_store else read_structures(path)
    frames = [to_frame(atoms, keys, f"{path}, frame {i}") for i, atoms in enumerate(structures)]
    return {
        "kind": "data",
        "frames": len(frames),
        "atoms": sum(map(len, frames)),
        "periodic_frames": sum(bool(frame.atoms.pbc.any()) for frame in frames),
        "elements": [chemical_symbols[number] for number in elements_of(frames)],
        "frames_with": {
            name: sum(getattr(frame, name) is not None for frame in frames)
            for name in ("energy", "forces", "stress")
        },
        "config_types": dict(Counter(frame.config_type for frame in frames)),
        "keys": sorted(field_names(structures)),
        "level_of_theory": level_of_files([path]),
    }
