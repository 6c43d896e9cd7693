"""Choosing the device and the number of threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nnp_uq import allocation
from nnp_uq.errors import InputError

# With less work than this, a thread costs more to wake than it saves.
_SLOTS_PER_THREAD = 2500
_BYTES_PER_SLOT_AND_CHANNEL = 250


def choose_device(name: str, backend: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if backend != "native" and torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"unknown device {name!r}: choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no device {name!r}")
    return torch.device(name if kind == "cuda" else "cpu")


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
