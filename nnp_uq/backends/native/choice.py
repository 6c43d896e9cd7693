"""Which jobs the native kernels serve. It does not import Numba."""

import os
from collections.abc import Callable

import torch

from nnp_uq.backends.compiling import Loaded, Pending, build
from nnp_uq.backends.kernels import NATIVE
from nnp_uq.errors import InputError
from nnp_uq.model.architecture import Architecture


def why_unfit(shape: Architecture, dtype: str, device: torch.device) -> str | None:
    if device.type != "cpu":
        return "runs on a CPU"
    if dtype != "float32":
        return "runs in float32"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return "cannot run while NUMBA_DISABLE_JIT is set"
    return None if shape.estimator == "counted" else f"lacks the {shape.estimator} estimator"


def kernels_for(
    shape: Architecture, backend: str, dtype: str, device: torch.device, load: Callable[[], Loaded]
) -> Pending[Loaded] | None:
    """None where the job is left to torch."""
    obstacle = why_unfit(shape, dtype, device)
    if backend == "native":
        if obstacle:
            raise InputError(f"the native back end {obstacle}: choose another, or auto")
        build(NATIVE)
    return Pending(NATIVE, load) if backend in ("auto", "native") and not obstacle else None
