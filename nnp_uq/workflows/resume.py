"""Deciding whether a command continues the run that a folder holds."""

import hashlib
from typing import Any

from ase import Atoms

from nnp_uq.data.store import fingerprint
from nnp_uq.errors import InputError
from nnp_uq.workflows.run_folder import Checkpoint, RunFolder
from nnp_uq.workflows.run_settings import MDSettings

# A change to any other setting takes effect from the next step on. Levels of theory are guarded
# by the label store and the model.
_FIXED = ("temperature", "timestep", "integrator", "friction", "seed", "charge", "spin")


def identify_inputs(settings: MDSettings, atoms: Atoms) -> dict[str, Any]:
    """By content, so that a run can be moved with its inputs."""
    model = settings.model and hashlib.sha256(settings.model.read_bytes()).hexdigest()
    return {"structure": fingerprint(atoms), "model": model}


def check_resume(
    folder: RunFolder, settings: MDSettings, inputs: dict[str, Any]
) -> Checkpoint | None:
    """The checkpoint to go on from, if there is one; an error if this is another run."""
    earlier = folder.read_settings()
    if earlier is None:
        return None
    checkpoint = folder.read_checkpoint()
    for name in _FIXED if checkpoint else ():
        if earlier.get(name) != getattr(settings, name):
            raise InputError(
                f"{folder.path} was started with {name} = {earlier.get(name)}, which cannot change "
                f"to {getattr(settings, name)} on resume: keep it, or choose a new folder"
            )
    for name, identity in inputs.items():
        if earlier.get("inputs", {}).get(name) != identity:
            raise InputError(f"{folder.path} was started from another {name}: choose a new folder")
    if checkpoint is not None and checkpoint.step > settings.steps:
        raise InputError(
            f"{folder.path} has already run {checkpoint.step} steps, and steps is the run's total"
        )
    return checkpoint
