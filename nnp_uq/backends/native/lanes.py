"""A Numba type of 16 floats that stay in vector registers, with + − × ÷ and a few functions.

LLVM maps it to whatever registers the processor has. An index names the first of 16 floats along
an array's last axis, which must be contiguous. No index is checked, and none may be negative.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
Lanes = Any

VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
FUSED = ("contract", "nsz")


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


lanes_type = _LanesType()


def widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Lanes as they are, and a number in every lane."""
    if kind == lanes_type:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def address_of(context: Any, builder: Any, signature: Any, arguments: Any, of: Any = VECTOR) -> Any:
    kind, index_kinds = signature.args[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    strides = [*cgutils.unpack_tuple(builder, array.strides)[:-1], cgutils.intp_t(4)]
    address = builder.bitcast(array.data, cgutils.voidptr_t)
    indices = cgutils.unpack_tuple(builder, arguments[1])
    for index, index_kind, stride in zip(indices, index_kinds, strides, strict=True):
        wide = context.cast(builder, index, index_kind, types.intp)
        address = builder.gep(address, [builder.mul(wide, stride)], inbounds=True)
    assert kind.dtype == types.float32
    return builder.bitcast(address, of.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: Any = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, fastmath=flags)


def _load(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address_of(context, builder, signature, arguments), align=4)

    return lanes_type(array, index), emit


def _spread(typing: Any, array: Any, index: Any) -> Any:
    """One element in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = builder.load(address_of(context, builder, signature, arguments, ir.FloatType()))
        return widened(context, builder, number, types.float32)

    return lanes_type(array, index), emit


def _store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = widened(context, builder, arguments[2], value)
        builder.store(lanes, address_of(context, builder, signature, arguments), align=4)

    return types.void(array, index, value), emit


def _add(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """array[index] += value"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = address_of(context, builder, signature, arguments)
        lanes = builder.fadd(builder.load(address, align=4), arguments[2], flags=FUSED)
        builder.store(lanes, address, align=4)

    return types.void(array, index, lanes_type), emit


def _total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = ir.FloatType()(-0.0)
        return _call(
            builder, "vector.reduce.fadd", start.type, start, *arguments, flags=["reassoc"]
        )

    return types.float32(lanes_type), emit


def _add_totals(typing: Any, array: Any, index: Any, x: Any, y: Any, z: Any) -> Any:
    """Add the sums of three sets of lanes to as many floats in a row, and anything to a fourth."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def folded(left: Any, right: Any, run: int) -> Any:
            """Both side by side, with each run of lanes added to the next."""
            places = [p for p in range(2 * left.type.count) if p // run % 2 == 0]
            return _halves_added(builder, left, right, places, run)

        x, y, z = arguments[2:]
        lanes = folded(folded(x, y, 8), folded(z, z, 8), 4)
        lanes = _halves_added(builder, lanes, lanes, [0, 1, 4, 5, 8, 9, 12, 13], 2)
        lanes = _halves_added(builder, lanes, lanes, [0, 2, 4, 6], 1)
        address = address_of(context, builder, signature, arguments, lanes.type)
        builder.store(builder.fadd(builder.load(address, align=4), lanes), address, align=4)

    return types.void(array, index, lanes_type, lanes_type, lanes_type), emit


def _halves_added(builder: Any, left: Any, right: Any, places: list[int], gap: int) -> Any:
    mask = ir.VectorType(ir.IntType(32), len(places))
    halves = (mask([place + shift for place in places]) for shift in (0, gap))
    return builder.fadd(*(builder.shuffle_vector(left, right, half) for half in halves))


def _below(typing: Any, count: Any) -> Any:
    """1 in the first `count` lanes, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limit = widened(context, builder, arguments[0], count)
        is_below = builder.fcmp_ordered("<", VECTOR([float(n) for n in range(LANES)]), limit)
        return builder.select(is_below, VECTOR([1.0] * LANES), VECTOR(None))

    return lanes_type(count), emit


def _clip(typing: Any, value: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = arguments[0]
        for comparison, limit, kind in zip("<>", arguments[1:], (low, high), strict=True):
            limit = widened(context, builder, limit, kind)
            lanes = builder.select(builder.fcmp_ordered(comparison, lanes, limit), limit, lanes)
        return lanes

    return lanes_type(lanes_type, low, high), emit


def _unary(operation: Callable[[Any, Any], Any]) -> Any:
    def define(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(builder, widened(context, builder, arguments[0], value))

        return lanes_type(value), emit

    return intrinsic(define)


def _two_to_the(builder: Any, whole: Any) -> Any:
    exponent = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS([127] * LANES))
    return builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANES)), VECTOR)


def _define_operator(instruction: str, *operators: Any) -> None:
    def result(left: Any, right: Any) -> Any:
        return lanes_type if lanes_type in (left, right) else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        operands = [widened(context, builder, *pair) for pair in pairs]
        return getattr(builder, instruction)(*operands, flags=FUSED)

    for each in operators:
        type_callable(each)(lambda context: result)
        for kinds in (
            (lanes_type, lanes_type),
            (lanes_type, types.Number),
            (types.Number, lanes_type),
        ):
            lower_builtin(each, *kinds)(emit)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)

load: Any = intrinsic(_load)
spread: Any = intrinsic(_spread)
store: Any = intrinsic(_store)
add: Any = intrinsic(_add)
total: Any = intrinsic(_total)
add_totals: Any = intrinsic(_add_totals)
below: Any = intrinsic(_below)
clip: Any = intrinsic(_clip)
filled = _unary(lambda builder, lanes: lanes)
sqrt = _unary(lambda builder, lanes: _call(builder, "sqrt", VECTOR, lanes))
floor = _unary(lambda builder, lanes: _call(builder, "floor", VECTOR, lanes))
two_to_the = _unary(_two_to_the)  # of whole numbers
