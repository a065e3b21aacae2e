"""Eight-lane vectors for Numba kernels.

LLVM maps them onto whatever the CPU has (AVX2, AVX-512, NEON). Its auto-vectoriser cannot be
relied on for short loops, and would need fast-math, which changes how distances round.
Arrays are addressed flat, as in C, and must be contiguous. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, overload, register_model

LANES = 8

# Numba passes an intrinsic its typing context first, which its annotations do not express.
intrinsic = cast(Callable[[Any], Callable[..., Any]], _intrinsic)


class Vector(types.Type):
    """`LANES` numbers of one type, held in registers."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def lowered(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic's reply, from a function of the IR builder and the arguments' values."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.none else result

    return signature, generate


def _lanes_of(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def _constant(element: Any, values: Any) -> Any:
    return ir.Constant(_lanes_of(element), list(values))


def emit_call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(values[0].type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _address(builder: Any, kind: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), kind.as_pointer())


def emit_load(builder: Any, kind: Any, data: Any, at: Any) -> Any:
    return builder.load(_address(builder, kind, data, at), align=4)


def emit_store(builder: Any, data: Any, at: Any, value: Any) -> None:
    """Floats only. The fence keeps LLVM from turning a minimum or maximum with the value already
    there into a masked store, which AMD's CPUs before Zen 4 take many times as long over."""
    bits = 64 if isinstance(value.type.element, ir.DoubleType) else 32
    value = emit_call(builder, f"llvm.arithmetic.fence.v{value.type.count}f{bits}", value)
    builder.store(value, _address(builder, value.type, data, at), align=4)


def emit_splat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, value, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, blank, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
    )


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """`array.flat[at : at + LANES]`."""
    return lowered(
        Vector(array.dtype)(array, types.int64),
        lambda builder, data, at: emit_load(builder, _lanes_of(data.type.pointee), data, at),
    )


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """`array.flat[at : at + LANES] = value`."""
    return lowered(types.none(array, types.int64, Vector(array.dtype)), emit_store)


@intrinsic
def load_splat(_: Any, array: Any, at: Any) -> Any:
    """`array.flat[at]` in every lane."""
    return lowered(
        Vector(array.dtype)(array, types.int64),
        lambda builder, data, at: emit_splat(builder, builder.load(builder.gep(data, [at]))),
    )


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A number, as float32, in every lane."""
    return lowered(Vector(types.float32)(types.float32), emit_splat)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; `b` where either is NaN."""
    return lowered(a(a, a), _smaller)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; `b` where either is NaN."""
    return lowered(a(a, a), _larger)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the CPU can. The operators below never fuse."""
    return lowered(a(a, a, a), lambda builder, *abc: emit_call(builder, "llvm.fmuladd.v8f32", *abc))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return lowered(a(a), lambda builder, a: emit_call(builder, "llvm.sqrt.v8f32", a))


@intrinsic
def where_at_most(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a <= b`, else `otherwise`."""
    return lowered(
        then(a, a, then, then),
        lambda builder, a, b, *both: builder.select(builder.fcmp_ordered("<=", a, b), *both),
    )


def _comparison(symbol: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(symbol, a, b), ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return intrinsic(lambda _, a, b: lowered(types.int64(a, a), emit))


# Each gives one bit for every lane where the comparison holds.
lanes_below = _comparison("<")
lanes_at_most = _comparison("<=")


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return lowered(
        types.int64(types.int64), lambda builder, bits: builder.cttz(bits, cgutils.true_bit)
    )


@intrinsic
def count_lanes(_: Any, bits: Any) -> Any:
    return lowered(types.int64(types.int64), lambda builder, bits: builder.ctpop(bits))


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        for step in (4, 2, 1):
            partners = _constant(ir.IntType(32), (lane ^ step for lane in range(LANES)))
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, ir.IntType(32)(0))

    return intrinsic(lambda _, value: lowered(value.element(value), emit))


smallest = _reduction(_smaller)
largest = _reduction(_larger)
total = _reduction(lambda builder, a, b: builder.fadd(a, b))


# A key is a non-negative float32 above an unsigned 32-bit tag. Read as float64, keys sort by
# value and then by tag, so one min or max settles ties too. The bias keeps them from being
# subnormal numbers, which some CPUs handle slowly or flush to zero.
KEY_BIAS = 1 << 20


@intrinsic
def make_keys(_: Any, values: Any, tags: Any) -> Any:
    def emit(builder: Any, values: Any, tags: Any) -> Any:
        int32 = ir.IntType(32)
        high = builder.add(builder.bitcast(values, tags.type), _constant(int32, [KEY_BIAS] * LANES))
        pairs = [lane + half for lane in range(LANES) for half in (0, LANES)]
        both = builder.shuffle_vector(
            tags, high, ir.Constant(ir.VectorType(int32, 2 * LANES), pairs)
        )
        return builder.bitcast(both, _lanes_of(ir.DoubleType()))

    return lowered(Vector(types.float64)(Vector(types.float32), Vector(types.int32)), emit)


@intrinsic
def key_values(_: Any, keys: Any) -> Any:
    def emit(builder: Any, keys: Any) -> Any:
        int32 = ir.IntType(32)
        halves = builder.bitcast(keys, ir.VectorType(int32, 2 * LANES))
        high = builder.shuffle_vector(halves, halves, _constant(int32, range(1, 2 * LANES, 2)))
        bits = builder.sub(high, _constant(int32, [KEY_BIAS] * LANES))
        return builder.bitcast(bits, _lanes_of(ir.FloatType()))

    return lowered(Vector(types.float32)(Vector(types.float64)), emit)


@intrinsic
def key_value(_: Any, key: Any) -> Any:
    """The value of one key."""

    def emit(builder: Any, key: Any) -> Any:
        int32, int64 = ir.IntType(32), ir.IntType(64)
        high = builder.trunc(builder.lshr(builder.bitcast(key, int64), int64(32)), int32)
        return builder.bitcast(builder.sub(high, int32(KEY_BIAS)), ir.FloatType())

    return lowered(types.float32(types.float64), emit)


@intrinsic
def key_tag(_: Any, key: Any) -> Any:
    """The tag of one key, as a signed number."""
    return lowered(
        types.int32(types.float64),
        lambda builder, key: builder.trunc(builder.bitcast(key, ir.IntType(64)), ir.IntType(32)),
    )


@intrinsic
def invert(_: Any, tags: Any) -> Any:
    """`~tags`, which reverses their order."""
    return lowered(tags(tags), lambda builder, tags: builder.not_(tags))


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = intrinsic(
        lambda _, a, b: lowered(a(a, a), lambda builder, a, b: getattr(builder, instruction)(a, b))
    )
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
