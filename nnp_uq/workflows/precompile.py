"""Filling the cache of machine code ahead of a job."""

from pathlib import Path

from nnp_uq import allocation
from nnp_uq.backends.compiling import Target, build, is_built, start_build
from nnp_uq.backends.evaluator import check_options
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.inference import inference
from nnp_uq.backends.kernels import COULOMB, NATIVE
from nnp_uq.backends.native.choice import why_unfit
from nnp_uq.backends.programs import Program, why_not_compilable
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.step import training


def precompile(
    model: PathLike | None = None,
    *,
    preset: str = "default",
    device: str = "auto",
    backend: str = "auto",
) -> list[Path]:
    """Compile what the back end needs to run and to train a model's architecture, or a preset's."""
    check_options(backend, device, "float32", 0.9)
    shapes = [TrainSettings.parse({"preset": preset}).shape]
    if model:
        shapes = [part.shape for part in load_model(model).parts]
    chosen = choose_device(device, backend)
    programs = [
        Program.of(recipe, shape, "float32", chosen)
        for shape in shapes
        for recipe in (inference, training)
        if backend == "compiled" or why_unfit(shape, "float32", chosen)
    ]
    if programs and allocation.own_cores() > 1 and not why_not_compilable(chosen.type):
        for program in programs:
            if not is_built(program):
                start_build(program)
    # On a GPU's node too, where walkers and LAMMPS run on the cores.
    is_native = not why_unfit(shapes[0], "float32", choose_device("cpu"))
    kernels: list[Target] = [NATIVE, COULOMB] if is_native else [COULOMB]
    for target in (*kernels, *programs):  # The kernels first: they need no C++ compiler.
        build(target)
    return [target.path for target in (*programs, *kernels)]
