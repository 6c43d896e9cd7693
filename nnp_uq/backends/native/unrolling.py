"""Straight-line machine code from a function that is run while compiling.

Its loops may then go over Python's own data, such as the few terms of a sparse tensor.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from nnp_uq.backends.native.lanes import FUSED, LANES, VECTOR, lanes_type


class _Value:
    def __init__(self, builder: Any, lanes: Any) -> None:
        self._builder, self.lanes = builder, lanes

    def _with(self, instruction: Any, other: "_Value | float") -> "_Value":
        lanes = other.lanes if isinstance(other, _Value) else VECTOR([float(other)] * LANES)
        return _Value(self._builder, instruction(self.lanes, lanes, flags=FUSED))

    def __add__(self, other: "_Value | float") -> "_Value":
        return self._with(self._builder.fadd, other)

    def __mul__(self, other: "_Value | float") -> "_Value":
        return self._with(self._builder.fmul, other)

    __radd__, __rmul__ = __add__, __mul__


class _Rows:
    def __init__(self, builder: Any, pointer: Any, stride: Any) -> None:
        self._builder, self._first, self._stride = builder, pointer, stride

    def _address(self, row: int) -> Any:
        offset = self._builder.mul(self._stride, self._stride.type(int(row)))
        address = self._builder.gep(self._first, [offset], inbounds=True)
        return self._builder.bitcast(address, VECTOR.as_pointer())

    def __getitem__(self, row: int) -> _Value:
        return _Value(self._builder, self._builder.load(self._address(row), align=4))

    def __setitem__(self, row: int, value: _Value) -> None:
        self._builder.store(value.lanes, self._address(row), align=4)


def unrolled(function: Callable[[Any, Any], None]) -> Any:
    """`function` takes two of `rows` or lanes, and may add and multiply.

    The result takes a third argument: the number of floats from one row to the next.
    """

    def define(typing: Any, first: Any, second: Any, stride: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            step = context.cast(builder, arguments[2], stride, types.intp)
            one, other = (
                _Value(builder, value) if kind == lanes_type else _Rows(builder, value, step)
                for kind, value in zip((first, second), arguments, strict=False)
            )
            function(one, other)

        return types.void(first, second, stride), emit

    return intrinsic(define)
