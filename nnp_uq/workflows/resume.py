"""Deciding whether a command continues the run that a folder holds."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ase import Atoms

from nnp_uq.data.store import LabelStore, fingerprint, teachers_file
from nnp_uq.errors import InputError
from nnp_uq.runs.folder import RunFolder
from nnp_uq.workflows.run_settings import RunSettings


def identify_inputs(
    structures: Sequence[Atoms], model: Path | None, start_from: Path | None
) -> dict[str, Any]:
    """By content, so that a run can be moved with its inputs."""
    files = {"model": model, "start_from": start_from}
    for path in files.values():
        if path and not path.is_file():
            raise InputError(f"{path}: no such model file")
    contents: dict[str, bytes | None] = {"structure": b"".join(map(_described, structures))}
    contents |= {name: path.read_bytes() if path else None for name, path in files.items()}
    return {name: data and hashlib.sha256(data).hexdigest() for name, data in contents.items()}


def _described(atoms: Atoms) -> bytes:
    # Masses, momenta and constraints too: the checkpoint would overrule a change, or half of one.
    parts = [
        fingerprint(atoms),
        [atoms.arrays.get(name) for name in ("masses", "momenta", "initial_magmoms")],
        [constraint.todict() for constraint in atoms.constraints],
    ]
    return json.dumps(parts, default=lambda value: value.tolist()).encode()


def check_same_run(
    folder: RunFolder, settings: RunSettings, inputs: dict[str, Any], fixed: Sequence[str]
) -> None:
    """A change to any but the `fixed` settings takes effect from here on. Levels of theory are
    guarded by the label stores and the models."""
    if (earlier := folder.read_settings()) is None:
        return
    for name, identity in inputs.items():
        if earlier.get("inputs", {}).get(name) != identity:
            raise InputError(f"{folder.path} was started from another {name}: choose a new folder")
    now = settings.model_dump(mode="json")
    for name in fixed:
        if earlier.get(name) != now[name]:
            raise InputError(
                f"{folder.path} was started with {name} = {earlier.get(name)}, which cannot change "
                f"to {now[name]} on resume: keep it, or choose a new folder"
            )
    is_untaught = earlier.get("reference") and not teachers_file(folder.labels).exists()
    if settings.teacher and not earlier.get("teacher") and is_untaught and folder.model.exists():
        raise InputError(f"{folder.path} has learned without a teacher: choose a new folder")
    preset = earlier.get("learning", {}).get("preset")
    if folder.model.exists() and preset != now["learning"]["preset"]:
        raise InputError(f"{folder.path} has a model already, whose preset cannot change")
    _check_whole(folder)


def _check_whole(folder: RunFolder) -> None:
    """Without one of its files a run would forget its budget, or write over its trajectory."""
    summary = folder.read_summary()
    labels = summary.get("reference_calls", 0) + summary.get("audit_calls", 0)
    needed = {folder.checkpoint: summary.get("steps"), folder.rounds: summary.get("rounds")}
    for path, is_needed in {**needed, folder.labels: labels}.items():
        if is_needed and not path.exists():
            raise InputError(f"{path} is missing: put it back, or start again in a new folder")
    if labels and (count := len(LabelStore(folder.labels))) < labels:
        raise InputError(
            f"{folder.labels} has {count} of the run's {labels} labels: put the right file back, "
            "or start again in a new folder"
        )
