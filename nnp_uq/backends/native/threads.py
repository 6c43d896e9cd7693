"""Sharing a sweep's atoms among threads. The kernels release the interpreter's lock."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from nnp_uq import allocation
from nnp_uq.backends.native.layout import QUAD, Links, Span

# With less work than this, a thread costs more to wake than it saves.
_SLOTS_PER_THREAD = 2500
# An atom's own work, in that of an edge.
_SLOTS_PER_ATOM = 30


def share_out(links: Links, first_atoms: int | None = None) -> list[Span]:
    """All the atoms, or so many of them and the rest of their last quad."""
    atoms = len(links.numbers) if first_atoms is None else first_atoms + -first_atoms % QUAD
    wanted = len(links.neighbours) // _SLOTS_PER_THREAD
    if wanted < 2:
        return [(0, atoms)]
    threads = min(wanted, torch.get_num_threads(), allocation.cores() or wanted)
    work = links.starts[: atoms + 1 : QUAD] + _SLOTS_PER_ATOM * np.arange(0, atoms + 1, QUAD)
    ends = (QUAD * np.searchsorted(work, work[-1] * np.arange(threads + 1) // threads)).tolist()
    return list(pairwise(ends))


def sweep(function: Callable[..., None], spans: list[Span], *arguments: Any) -> None:
    if len(spans) == 1:
        return function(spans[0], *arguments)
    others = [_pool(os.getpid()).submit(function, span, *arguments) for span in spans[1:]]
    try:
        function(spans[0], *arguments)
    finally:
        for other in others:
            other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: a fork inherits a pool, but none of its threads."""
    return ThreadPoolExecutor(os.cpu_count())
