import numba

from nnp_uq.backends.native.jit import _OPTIONS, inlined  # noqa

entry = numba.njit(nogil=True, cache=True, **_OPTIONS)
