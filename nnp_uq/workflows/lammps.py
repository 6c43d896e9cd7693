"""Learning from a user's own LAMMPS script."""

import hashlib
import shlex
import shutil
import time
from contextlib import ExitStack, closing
from typing import Any

from nnp_uq.active.assembly import Recipe
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.policy import Policy
from nnp_uq.backends.compiling import build
from nnp_uq.backends.native.cache import KERNELS
from nnp_uq.engines.potential import check_runs_in_lammps
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.model.architecture import PRESETS
from nnp_uq.model.file import load_model
from nnp_uq.runs.checkpoint import Checkpoint, Logs
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import Summary
from nnp_uq.workflows.kept_run import Progress
from nnp_uq.workflows.lammps_steps import LammpsRun
from nnp_uq.workflows.resume import check_same_run, identify_inputs
from nnp_uq.workflows.run_settings import LammpsSettings

_FIXED = ("elements", "interval", "seed", "charge", "spin")


def run_lammps(output: PathLike, *, progress: Progress | None = None, **settings: Any) -> Summary:
    """Run, or resume, the run in the folder `output`. `LammpsSettings` lists the keywords."""
    started, folder = time.monotonic(), RunFolder(output)
    chosen = LammpsSettings.parse(settings).resolved(folder.read_settings("lammps") or {})
    if not chosen.script.is_file():
        raise InputError(f"{chosen.script}: no such script")
    if not shutil.which(program := shlex.split(chosen.lmp)[0]):
        raise InputError(f"{program} is not on the PATH: install LAMMPS, or name it with --lmp")
    inputs = identify_inputs([], chosen.model, chosen.start_from)
    inputs["script"] = hashlib.sha256(chosen.script.read_bytes()).hexdigest()
    _checkpoint(folder, chosen, inputs)
    shape = PRESETS[chosen.learning.preset]
    if first := (folder.model if folder.model.exists() else chosen.model or chosen.start_from):
        check_runs_in_lammps(model := load_model(first))
        shape = model.shape
    policy = Policy(
        chosen.threshold, chosen.tolerance, CheckPlan(chosen.spot_checks, None, chosen.seed)
    )
    loop = Recipe.of(chosen, folder.labels, folder.model).loop(policy)
    build(KERNELS)
    with folder.claimed(), ExitStack() as stack:
        checkpoint = _checkpoint(folder, chosen, inputs)
        folder.write_settings("lammps", chosen.model_dump(mode="json") | {"inputs": inputs})
        folder.adopt(chosen.model)
        stack.callback(loop.close)
        if chosen.workers or chosen.scheduler or chosen.cluster:
            loop.caller.run_on(chosen)
        logs = stack.enter_context(closing(Logs(folder.trajectory, folder.steps, checkpoint)))
        return LammpsRun(chosen, folder, logs, loop, checkpoint, started, shape.cutoff).run(
            progress
        )


def _checkpoint(
    folder: RunFolder, settings: LammpsSettings, inputs: dict[str, Any]
) -> Checkpoint | None:
    """Until there is one the script can be mended, and the labels so far are kept."""
    checkpoint = folder.read_checkpoint()
    fixed = {name: value for name, value in inputs.items() if checkpoint or name != "script"}
    check_same_run(folder, settings, fixed, _FIXED if checkpoint else ())
    return checkpoint
