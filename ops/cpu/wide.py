"""Vectors of several whole registers, for kernels that are bound by arithmetic.

A vector's length is part of its type, so a helper takes an example, `like`, and Numba compiles it
for each length. The operators and `maximum` of `simd` work on them too. Nothing checks bounds.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

from ..jit import kernel
from .simd import Vector, emit_call, emit_load, emit_splat, emit_store, intrinsic, lowered, maximum


def _has_avx512() -> bool:
    config: Any = numba.config
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return "+avx512f" in features.split(",")


NARROW = 16
# Six rows of sums of this length fill three quarters of the CPU's vector registers.
BROAD = 64 if _has_avx512() else NARROW

_ROUNDER = 1.5 * 2**23  # Adding this to a float32 leaves no room for a fraction.
LOG2_E = 1 / math.log(2)


class Wide(Vector):
    """float32 numbers, held in registers."""

    def __init__(self, lanes: int) -> None:
        self.element, self.lanes = types.float32, lanes
        types.Type.__init__(self, f"Wide({lanes})")


@register_model(Wide)
class _WideModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Wide) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{a.type.count}f32", a, b, c)


def _zeros(_: Any, lanes: Any) -> Any:
    """A vector of a constant length."""
    kind = ir.VectorType(ir.FloatType(), lanes.literal_value)
    return lowered(Wide(lanes.literal_value)(lanes), lambda *_: ir.Constant(kind, None))


zeros: Any = _intrinsic(prefer_literal=True)(_zeros)


@intrinsic
def load(_: Any, like: Any, array: Any, at: Any) -> Any:
    return lowered(
        like(like, array, types.int64),
        lambda builder, like, data, at: emit_load(builder, like.type, data, at),
    )


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    return lowered(types.none(array, types.int64, value), emit_store)


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """A number, as float32, in every lane."""
    return lowered(
        like(like, types.float32),
        lambda builder, like, value: emit_splat(builder, value, like.type.count),
    )


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return lowered(a(a, a, a), _multiply_add)


def product_loop(emit_input: Callable[..., Any]) -> Callable[..., Any]:
    """The core of a matrix product, on a tuple of vectors and a tuple of as many `starts`.

    It adds `inputs[starts[r] + d * step] * weights[at + d * stride :]` to sum r, for d below
    `depth`. `emit_input` spreads the input at a place over a vector.
    """

    @intrinsic
    def products(
        _: Any,
        sums: Any,
        inputs: Any,
        starts: Any,
        step: Any,
        weights: Any,
        at: Any,
        stride: Any,
        depth: Any,
    ) -> Any:
        def emit(builder: Any, *arguments: Any) -> Any:
            sums, inputs, starts, step, weights, at, stride, depth = arguments
            totals = [
                cgutils.alloca_once_value(builder, s) for s in cgutils.unpack_tuple(builder, sums)
            ]
            rows = [builder.gep(inputs, [start]) for start in cgutils.unpack_tuple(builder, starts)]
            kind = sums.type.element
            with cgutils.for_range(builder, depth) as loop:
                weight = emit_load(
                    builder, kind, weights, builder.add(at, builder.mul(loop.index, stride))
                )
                column = builder.mul(loop.index, step)
                for total, row in zip(totals, rows, strict=True):
                    value = emit_input(builder, kind, row, column)
                    builder.store(_multiply_add(builder, value, weight, builder.load(total)), total)
            return cgutils.pack_array(builder, [builder.load(total) for total in totals])

        index = types.int64
        places = types.UniTuple(index, len(sums))
        return lowered(sums(sums, inputs, places, index, weights, index, index, index), emit)

    return products


products = product_loop(
    lambda builder, kind, data, at: emit_splat(
        builder, builder.load(builder.gep(data, [at])), kind.count
    )
)


@intrinsic
def _scale_by_rounded(_: Any, value: Any, rounded: Any) -> Any:
    """`value * 2 ** n`, given `n + _ROUNDER`, whose lowest bits are n."""

    def emit(builder: Any, value: Any, rounded: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), value.type.count)
        exponent = builder.shl(builder.bitcast(rounded, whole), whole([23] * whole.count))
        return builder.bitcast(builder.add(builder.bitcast(value, whole), exponent), value.type)

    return lowered(value(value, value), emit)


@kernel(_nrt=False, forceinline=True)
def exp2(x: Any) -> Any:
    """`2 ** x` for x <= 0, within 3e-7 of its value; small results stop short of subnormals."""
    x = maximum(fill(x, -80), x)
    rounded = x + fill(x, _ROUNDER)
    rest = x - (rounded - fill(x, _ROUNDER))
    series = fill(x, 0.0013276492)  # A minimax fit on [-1/2, 1/2].
    for coefficient in (0.00967554914, 0.0555071329, 0.240221196, 0.693146967, 1.00000007):
        series = multiply_add(series, rest, fill(x, coefficient))
    return _scale_by_rounded(series, rounded)


@kernel(_nrt=False, forceinline=True)
def gelu(x: Any) -> Any:
    """The exact (erf) form to float32 rounding, as `relu(x) - |x| P(Z > |x|)`."""
    zero = fill(x, 0)
    falling = maximum(fill(x, -6), zero - maximum(x, zero - x))  # -|x|; nothing is left past 6
    series = fill(x, 3.15674454e-05)  # A minimax fit of log2 P.
    for term in (7.552123e-4, 8.03192247e-3, 0.0533309162, -0.458837484, 1.15117712, -0.999996087):
        series = multiply_add(series, falling, fill(x, term))
    return multiply_add(falling, exp2(series), maximum(zero, x))


@kernel()
def scratch(count: int) -> Any:
    """Zeroed float32 that starts on a cache line, so that no vector straddles two."""
    spare = np.zeros(count + 16, np.float32)
    skip = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[skip : skip + count]
