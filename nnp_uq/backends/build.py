"""The process that compiles one program: python -m nnp_uq.backends.build PROGRAM PATH."""

import importlib
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from nnp_uq.backends.compiling import building
from nnp_uq.backends.programs import Program, Traceable
from nnp_uq.files import replacing

_INDUCTOR = {
    "cpp.dynamic_threads": True,
    "assert_indirect_indexing": False,
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "compile_threads": 1,
}


def _trace(recipe: Traceable) -> torch.fx.GraphModule:
    """Record the function with its inner autograd passes, which `export` alone cannot follow."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)

    def symbolic(example: Tensor, dynamic: tuple[int, ...]) -> Tensor:
        sizes = [
            DimDynamic.DUCK if axis in dynamic else DimDynamic.STATIC
            for axis in range(example.dim())
        ]
        return mode.from_tensor(example, symbolic_context=StatelessSymbolicContext(sizes))

    tracer = make_fx(
        lambda *inputs: list(recipe.function(list(inputs))),
        tracing_mode="symbolic",
        _allow_non_fake_inputs=True,
    )
    module = tracer(*map(symbolic, recipe.inputs, recipe.dynamic))
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def compile_program(program: Program, path: Path) -> None:
    make = getattr(importlib.import_module(program.module), program.recipe)
    recipe: Traceable = make(
        program.architecture, getattr(torch, program.dtype), torch.device(program.device)
    )
    shapes: Any = torch.export.ShapesCollection()
    for example, dynamic in zip(recipe.inputs, recipe.dynamic, strict=True):
        if dynamic:
            shapes[example] = dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC)
    exported = torch.export.export(_trace(recipe), tuple(recipe.inputs), dynamic_shapes=shapes)
    with replacing(path) as scratch:
        torch._inductor.aoti_compile_and_package(
            exported, package_path=str(scratch), inductor_configs=dict(_INDUCTOR)
        )


def main(program: str, target: str) -> None:
    # Leave through the `with` blocks, so that the scratch folder goes too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    path = Path(target)
    with building(path), tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        if not path.exists():
            compile_program(Program.model_validate_json(program), path)


if __name__ == "__main__":
    main(*sys.argv[1:])
