"""The ways in which a function becomes machine code."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, UserProvidedCacheLocator

from nnp_uq.backends.compiling import build
from nnp_uq.backends.kernels import KERNELS, Kernels
from nnp_uq.errors import CompileError

log = logging.getLogger(__name__)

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


def _kernels_of(function: Callable[..., Any]) -> Kernels:
    return KERNELS[function.__module__.split(".")[2]]


class Locator(UserProvidedCacheLocator):
    """One folder for the same sources, wherever they are installed. It may be read-only."""

    _kernels: Kernels

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "Locator":
        (locator := cls(function, file))._kernels = _kernels_of(function)
        return locator

    def get_cache_path(self) -> str:
        return str(self._kernels.path.parent / "code")


class SharedCache(FunctionCache):
    """Only the process that builds writes to it.

    Numba would add whatever any job compiles, and to all other jobs the cache would look damaged.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (kernels := _kernels_of(self._py_func)).is_being_built:
            return None
        cause = "the cache has none for its arguments or for this job's settings of Numba"
        try:
            build(kernels)
            if (code := super().load_overload(signature, context)) is not None:
                return code
        except CompileError as error:
            cause = str(error)
        message = "Compiling the kernel %s for this job alone, which may take a minute: %s"
        log.warning(message, self._py_func.__name__, cause)
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        if _kernels_of(self._py_func).is_being_built:
            super().save_overload(signature, code)


def entry(function: Function) -> Function:
    """Called from Python, on any thread, and cached on disk with all that it calls."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    config: Any = numba.config
    theirs, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, f"{__name__}.Locator"
    try:
        compiled._cache = SharedCache(function)
    finally:
        config.CACHE_LOCATOR_CLASSES = theirs
    return cast(Function, compiled)
