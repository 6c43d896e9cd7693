"""Filling the cache of machine code ahead of a job."""

from pathlib import Path

from nnp_uq.backends.compiling import Target, build, is_built, start_build
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.inference import inference
from nnp_uq.backends.native.cache import KERNELS, why_unfit
from nnp_uq.backends.programs import Program, has_compiler
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.step import training


def precompile(
    model: PathLike | None = None, *, preset: str = "default", device: str = "auto"
) -> list[Path]:
    """Compile the calculator and the training step of a model's architecture, or of a preset."""
    shape = load_model(model).shape if model else TrainSettings.parse({"preset": preset}).shape
    chosen = choose_device(device)
    programs = [Program.of(recipe, shape, "float32", chosen) for recipe in (inference, training)]
    for program in programs:
        if has_compiler() and not is_built(program):
            start_build(program)
    kernels: list[Target] = [] if why_unfit(shape, "float32", chosen) else [KERNELS]
    for target in (*kernels, *programs):  # The kernels first: they need no C++ compiler.
        build(target)
    return [target.path for target in (*programs, *kernels)]
