"""Vectors of four quads, for layers too narrow to fill a vector with one row.

An attention has as few as 4 scores a neighbour. They are kept as `[quad of groups][slot][4]`, so
that a vector holds four groups of four neighbours, and no lane is idle.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types

from ..jit import kernel
from .blocks import whole
from .program import Floats, padded
from .simd import emit_load, intrinsic, lowered, maximum
from .wide import BROAD, NARROW, Wide, exp2, fill, load, product_loop, store, zeros

_QUAD = ir.VectorType(ir.FloatType(), 4)
_LANES = range(NARROW)


def _shuffled(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def shuffle(lanes: Iterable[int]) -> Any:
    """An intrinsic that picks these lanes of two vectors laid end to end."""
    lanes = list(lanes)
    return intrinsic(
        lambda _, a, b: lowered(a(a, a), lambda builder, a, b: _shuffled(builder, a, b, lanes))
    )


_even_lanes, _odd_lanes = (  # In each quad, two of the first vector's and two of the second's.
    shuffle(quad + lane + odd for quad in _LANES[::4] for lane in (0, 2, NARROW, NARROW + 2))
    for odd in (0, 1)
)
_transposed = shuffle(lane % 4 * 4 + lane // 4 for lane in _LANES)
_swap_halves, _swap_quads = (shuffle(lane ^ step for lane in _LANES) for step in (8, 4))
even_quads, odd_quads = (
    shuffle(lane // 4 * 8 + lane % 4 + skip for lane in _LANES) for skip in (0, 4)
)
each_x, each_y, each_z = (shuffle(lane // 4 * 4 + axis for lane in _LANES) for axis in range(3))


def _emit_quad(builder: Any, data: Any, at: Any) -> Any:
    four = emit_load(builder, _QUAD, data, at)
    return _shuffled(builder, four, four, (lane % 4 for lane in _LANES))


_quad_products = product_loop(lambda builder, _, data, at: _emit_quad(builder, data, at))


@intrinsic
def quad(_: Any, data: Any, at: Any) -> Any:
    """`data[at : at + 4]`, four times over."""
    return lowered(Wide(NARROW)(data, types.int64), _emit_quad)


@intrinsic
def four_quads(_: Any, data: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The quads at four places, side by side."""

    def emit(builder: Any, data: Any, *places: Any) -> Any:
        a, b, c, d = (emit_load(builder, _QUAD, data, at) for at in places)
        halves = _shuffled(builder, a, b, range(8)), _shuffled(builder, c, d, range(8))
        return _shuffled(builder, *halves, _LANES)

    return lowered(Wide(NARROW)(data, *[types.int64] * 4), emit)


@intrinsic
def store_quads(_: Any, data: Any, at: Any, pitch: Any, value: Any) -> Any:
    """Put a vector's quads `pitch` apart."""

    def emit(builder: Any, data: Any, at: Any, pitch: Any, value: Any) -> None:
        for lane in range(0, NARROW, 4):
            target = builder.bitcast(builder.gep(data, [at]), _QUAD.as_pointer())
            builder.store(_shuffled(builder, value, value, range(lane, lane + 4)), target, align=4)
            at = builder.add(at, pitch)

    return lowered(types.none(data, types.int64, types.int64, value), emit)


def pack_quads(matrix: Floats, depth: int) -> Floats:
    """A matrix for `eight_rows`, with `depth` rows: for each quad of columns, 4 by 4 blocks."""
    matrix = padded(matrix, whole(matrix.shape[1], 4), depth)
    return matrix.reshape(depth // 4, 4, -1, 4).transpose(2, 0, 3, 1)


@kernel(_nrt=False, forceinline=True)
def _sum_quads(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sum of each quad of four vectors. Only the last shuffle crosses quads, which is slow."""
    left, right = _even_lanes(a, b) + _odd_lanes(a, b), _even_lanes(c, d) + _odd_lanes(c, d)
    sums = _even_lanes(left, right) + _odd_lanes(left, right)
    return _transposed(sums, sums)


@kernel(_nrt=False, forceinline=True)
def eight_rows(
    inputs: Any, at: int, pitch: int, step: int, weights: Any, to: int, depth: int
) -> Any:
    """Eight rows times the four columns packed at `to`, as two vectors of four rows.

    The rows lie `pitch` apart from `at`, and each has `depth` numbers, in quads `step` apart.
    """
    zero, rest = zeros(NARROW), (step, weights, to, NARROW, depth // 4)
    sums, far = (zero, zero, zero, zero), at + 4 * pitch
    low = at, at + pitch, at + 2 * pitch, at + 3 * pitch
    high = far, far + pitch, far + 2 * pitch, far + 3 * pitch
    if BROAD == NARROW:  # Without AVX-512, eight sums overflow the registers.
        first = _sum_quads(*_quad_products(sums, inputs, low, *rest))
        return first, _sum_quads(*_quad_products(sums, inputs, high, *rest))
    both = _quad_products(sums + sums, inputs, low + high, *rest)
    return _sum_quads(*both[:4]), _sum_quads(*both[4:])


@kernel(_nrt=False)
def shares(
    points: int, k: int, slots: int, hidden: Any, depth: int, weights: Any, width: int, out: Any
) -> None:
    """For each point, a linear layer from `depth` to `width` scores, and a softmax over its slots.

    The weights are times log2(e). Their bias is left out, because a softmax ignores it.
    """
    zero, span = zeros(NARROW), 4 * slots
    for point in range(points):
        for column in range(0, width, 4):
            to = (point * width + column) * slots
            for slot in range(0, span, 32):
                at = point * depth * slots + slot
                low, high = eight_rows(hidden, at, 4, span, weights, column * depth, depth)
                store(out, to + slot, low)
                store(out, to + slot + NARROW, high)
            for lane in range(to + 4 * k, to + span):
                out[lane] = -3e38
    for start in range(0, points * width * slots, span):
        peak = load(zero, out, start)
        for at in range(start + NARROW, start + span, NARROW):
            peak = maximum(peak, load(zero, out, at))
        peak = maximum(peak, _swap_halves(peak, peak))
        peak = maximum(peak, _swap_quads(peak, peak))
        for at in range(start, start + span, NARROW):
            store(out, at, load(zero, out, at) - peak)
    for at in range(0, points * width * slots, NARROW):  # Apart, so that the long chains overlap.
        store(out, at, exp2(load(zero, out, at)))
    for start in range(0, points * width * slots, span):
        total = load(zero, out, start)
        for at in range(start + NARROW, start + span, NARROW):
            total = total + load(zero, out, at)
        total = total + _swap_halves(total, total)
        share = fill(zero, 1) / (total + _swap_quads(total, total))
        for at in range(start, start + span, NARROW):
            store(out, at, load(zero, out, at) * share)
