"""Pointers into tiles: arrays whose last axis is exactly 16 long.

A row is then at a fixed offset, so a loop over an edge's components needs no index arithmetic.
`rows(array, index)[m]` is the m-th row from that element on. `column(array, index)[m]` is the m-th
number below it, in every lane.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nnp_uq.backends.native.lanes import LANES, VECTOR, address_of, lanes_type, widened

Rows = Any
Column = Any


class _PointerType(types.Type):
    pass


@register_model(_PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.FloatType().as_pointer())


_rows, _column = _PointerType("Rows"), _PointerType("Column")


def _pointer(kind: _PointerType) -> Any:
    def define(typing: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return address_of(context, builder, signature, arguments, ir.FloatType())

        return kind(array, index), emit

    return intrinsic(define)


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(arguments[0], [builder.mul(row, row.type(LANES))], inbounds=True)


def _get(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _row(context, builder, signature, arguments)
    if signature.args[0] == _column:
        return widened(context, builder, builder.load(address), types.float32)
    return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=4)


def _set(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = builder.bitcast(_row(context, builder, signature, arguments), VECTOR.as_pointer())
    builder.store(widened(context, builder, arguments[2], signature.args[2]), address, align=4)
    return context.get_dummy_value()


def _type_get(pointer: Any, row: Any) -> Any:
    return lanes_type if isinstance(pointer, _PointerType) else None


def _type_set(pointer: Any, row: Any, value: Any) -> Any:
    return types.none if pointer == _rows else None


type_callable(operator.getitem)(lambda context: _type_get)
type_callable(operator.setitem)(lambda context: _type_set)
lower_builtin(operator.getitem, _PointerType, types.Integer)(_get)
lower_builtin(operator.setitem, _PointerType, types.Integer, types.Any)(_set)

rows, column = _pointer(_rows), _pointer(_column)
