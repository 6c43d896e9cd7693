"""Choosing the device and the number of threads."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from nnp_uq import allocation
from nnp_uq.errors import InputError

log = logging.getLogger(__name__)

_OLDEST_FOR_TRITON = (7, 0)
# With less work than this, a thread costs more to wake than it saves.
_SLOTS_PER_THREAD = 2500
_BYTES_PER_SLOT_AND_CHANNEL = 250


def choose_device(name: str, backend: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if backend != "native" and _has_working_gpu() else "cpu")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"unknown device {name!r}: choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no device {name!r}")
    if kind == "cuda" and (fault := _fault_of(name)):
        raise InputError(fault)
    return torch.device(name if kind == "cuda" else "cpu")


@cache
def _has_working_gpu() -> bool:
    if not torch.cuda.is_available():
        return False
    if fault := _fault_of("cuda"):
        log.warning("Using the CPU, since %s", fault)
    return not fault


@cache
def _fault_of(gpu: str) -> str | None:
    """torch calls a card available though it has no code for it."""
    try:
        torch.ones(1, device=gpu).add_(1).item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        return f"this build of torch cannot run on {gpu} ({cause}): install one for that card"
    return None


def why_gpu_not_compilable() -> str | None:
    from torch.utils.cpp_extension import CUDA_HOME

    if torch.cuda.get_device_capability() < _OLDEST_FOR_TRITON:
        return "a GPU of compute capability 7.0 or more: choose the CPU"
    if CUDA_HOME is None or not Path(CUDA_HOME, "include/cuda.h").exists():
        return "the CUDA toolkit on a GPU: load it, set CUDA_HOME"
    return None


def check_memory(slots: float, channels: int) -> None:
    allocation.check_bytes(slots * channels * _BYTES_PER_SLOT_AND_CHANNEL)


@contextmanager
def threads_for(slots: int) -> Iterator[None]:
    """Use no more of torch's threads than a graph with this many neighbour slots can feed."""
    allowed = torch.get_num_threads()
    wanted = min(max(1, slots // _SLOTS_PER_THREAD), allocation.cores() or allowed)
    if wanted >= allowed:
        yield
        return
    torch.set_num_threads(wanted)
    try:
        yield
    finally:
        torch.set_num_threads(allowed)
