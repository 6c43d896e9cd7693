"""The ways in which a function becomes machine code."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from nnp_uq.backends.native.cache import KERNELS

Function = TypeVar("Function", bound=Callable[..., Any])

# NaN and infinity keep their meaning, so that a broken model cannot pass for a sound one.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Without reference counts a view is free, and threads share no counter. Nothing can be allocated.
_INNER: dict[str, Any] = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Called by other machine code only."""
    return cast(Function, numba.njit(**_INNER)(function))


def inlined(function: Function) -> Function:
    """A kernel for an innermost loop."""
    return cast(Function, numba.njit(forceinline=True, **_INNER)(function))


def allocating(function: Function) -> Function:
    """Called by an entry, to make arrays."""
    options: dict[str, Any] = _INNER | {"_nrt": True}
    return cast(Function, numba.njit(**options)(function))


def entry(function: Function) -> Function:
    """Called from Python, on any thread, and cached on disk with all that it calls."""
    config: Any = numba.config
    theirs, config.CACHE_DIR = config.CACHE_DIR, str(KERNELS.path.parent)
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    finally:
        config.CACHE_DIR = theirs
