"""Kernels that move several bytes at a step, at any alignment, lowest byte first."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers as bit_counts
from numba.extending import intrinsic
from numpy.typing import NDArray

from .scan import Bytes, inlined

u64: Any = np.uint64  # Numba turns a mix of signed and unsigned integers into floats
leading_zeros: Any = bit_counts.leading_zeros
trailing_zeros: Any = bit_counts.trailing_zeros
WIDE = 64  # the bytes that `bits_where` looks at


@inlined
def first_bit(word: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return np.int64(trailing_zeros(word))


@inlined
def load4(data: Bytes, at: int) -> Any:
    word = u64(0)
    for byte in range(4):  # compiles to one load
        word |= u64(data[u64(at + byte)]) << u64(8 * byte)
    return np.uint32(word)


@inlined
def load8(data: Bytes, at: int) -> Any:
    word = u64(0)
    for byte in range(8):
        word |= u64(data[u64(at + byte)]) << u64(8 * byte)
    return word


@inlined
def store4(out: Bytes, at: int, word: Any) -> None:
    for byte in range(4):  # compiles to one store
        out[u64(at + byte)] = np.uint8(u64(word) >> u64(8 * byte))


@inlined
def store8(out: Bytes, at: int, word: Any) -> None:
    for byte in range(8):
        out[u64(at + byte)] = np.uint8(word >> u64(8 * byte))


@inlined
def copy_bytes(data: Bytes, at: int, count: int, out: Bytes, to: int) -> int:
    """Copy `count` bytes, and return where they end in `out`. Up to 16 more there are spoiled."""
    if at + count + 16 > len(data) or to + count + 16 > len(out):
        for step in range(count):
            out[u64(to + step)] = data[u64(at + step)]
        return to + count
    step = 0
    while True:
        first, second = load8(data, at + step), load8(data, at + step + 8)
        store8(out, to + step, first)
        store8(out, to + step + 8, second)
        step += 16
        if step >= count:
            return to + count


def _high_product(_: Any, a: Any, b: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, factors: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in factors))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), build


high_product: Any = intrinsic(_high_product)  # the top 64 bits of a * b


def _count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


count_bits: Any = intrinsic(_count_bits)


def _narrow(_: Any, values: Any, first: Any, out: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, target = (
            _lanes_at(context, builder, signature.args[i], arguments[i : i + 2], kind, 3)
            for i, kind in ((0, ir.DoubleType()), (2, ir.FloatType()))
        )
        floats = builder.fptrunc(builder.load(source, align=8), ir.VectorType(ir.FloatType(), 3))
        builder.store(floats, target, align=1)
        return context.get_dummy_value()

    return types.void(values, types.int64, out, types.int64), build


_narrow_three: Any = intrinsic(_narrow)


@inlined
def store_point(points: NDArray[np.float64], row: int, out: Bytes, at: int) -> None:
    """Write a row of contiguous (N, 3) points as three floats."""
    _ = points[u64(row), 2], out[u64(at + 11)]  # free, unless bounds are being checked
    _narrow_three(points, 3 * row, out, at)


def _lanes_at(
    context: Any, builder: Any, array_type: Any, place: Any, kind: Any, count: int
) -> Any:
    """A pointer to `count` values of a kind, at a `place`: a contiguous array and an index."""
    array, at = place
    first = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [at]), ir.VectorType(kind, count).as_pointer())


def _prefetch(_: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, __: Any, arguments: Any) -> Any:
        place, number = (
            _lanes_at(context, builder, array, arguments, ir.IntType(8), 1),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [place.type, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [place, number(0), number(3), number(1)])  # data, to be read soon
        return context.get_dummy_value()

    return types.void(array, types.int64), build


prefetch: Any = intrinsic(_prefetch)  # item `at` of a contiguous array; past its end is harmless


def _compare(_: Any, data: Any, at: Any, wanted: Any) -> Any:
    def build(context: Any, builder: Any, __: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(8), WIDE)
        place = _lanes_at(context, builder, data, arguments[:2], lanes.element, WIDE)
        one = builder.insert_element(lanes(None), arguments[2], ir.IntType(32)(0))
        every = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), WIDE)(None))
        equal = builder.icmp_unsigned("==", builder.load(place, align=1), every)
        return builder.bitcast(equal, ir.IntType(WIDE))

    return types.uint64(data, types.int64, types.uint8), build


_equal_bits: Any = intrinsic(_compare)


@inlined
def bits_where(data: Bytes, at: int, one: int, other: int) -> Any:
    """A bit for each of the 64 bytes from `at` that is `one` or `other`. They must all be there."""
    _ = data[u64(at)], data[u64(at + WIDE - 1)]  # free, unless bounds are being checked
    return _equal_bits(data, at, np.uint8(one)) | _equal_bits(data, at, np.uint8(other))
