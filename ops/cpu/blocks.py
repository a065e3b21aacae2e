"""The inside of every matrix product: six rows at a time, by a panel of the matrix's columns.

Sums are kept in the result itself, whose rows must hold whole `NARROW` vectors. Each is one chain
of multiply-adds, so how the work is cut never changes a bit.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .simd import maximum
from .wide import BROAD, NARROW, fill, gelu, load, products, store, zeros

Floats = NDArray[np.float32]

LINE = 16  # float32 in a cache line
ROWS = 6  # that one pass over a panel serves
TILE = 240  # The most rows that take one panel after another.
PANEL = BROAD  # columns; one pass then reads a packed panel from end to end
NONE, RELU, GELU = range(3)
ACTIVATIONS = {"none": NONE, "relu": RELU, "gelu": GELU}
_NARROWER = min(32, BROAD)


def whole(count: int, unit: int = LINE) -> int:
    return -(-count // unit) * unit


def whole_vectors(count: int) -> int:
    return whole(count, NARROW)


def widened(array: Floats, spare: int) -> Floats:
    """With this many more columns, of zeros."""
    return np.concatenate([array, np.zeros((*array.shape[:-1], spare), np.float32)], axis=-1)


def aligned(*shape: int) -> Floats:
    """An empty array that starts on a cache line. NumPy, unlike PyTorch, asks for huge pages."""
    count = math.prod(shape)
    spare = np.empty(count + LINE, np.float32)
    skip = -spare.ctypes.data % (4 * LINE) // 4
    return spare[skip : skip + count].reshape(shape)


@kernel(_nrt=False, forceinline=True)
def copy_row(source: Any, at: int, count: int, target: Any, to: int) -> None:
    """In few instructions, so that the CPU has many rows on their way from memory at once."""
    like, even = zeros(NARROW), count // NARROW * NARROW
    for column in range(0, even, NARROW):
        store(target, to + column, load(like, source, at + column))
    for column in range(even, count):
        target[np.uint64(to + column)] = source[np.uint64(at + column)]


@kernel(_nrt=False)
def copy_rows(
    source: Any, at: int, stride: int, rows: int, columns: int, target: Any, to: int, step: int
) -> None:
    for row in range(rows):
        copy_row(source, at + row * stride, columns, target, to + row * step)


@kernel(_nrt=False, forceinline=True)
def _six(rows: Any, at: int, stride: int) -> Any:
    a, b, c, d, e, f = rows
    return (
        at + a * stride,
        at + b * stride,
        at + c * stride,
        at + d * stride,
        at + e * stride,
        at + f * stride,
    )


@kernel(_nrt=False, forceinline=True)
def _six_from(rows: Any, first: int, last: int) -> Any:
    """Past the last, it repeats: those sums are stored again, with the same values."""
    at = np.uint64
    return (
        rows[at(first)],
        rows[at(min(first + 1, last))],
        rows[at(min(first + 2, last))],
        rows[at(min(first + 3, last))],
        rows[at(min(first + 4, last))],
        rows[at(min(first + 5, last))],
    )


@kernel(_nrt=False, forceinline=True)
def _passes(
    like: Any,
    column: int,
    inputs: Any,
    pairs: Any,
    panel: Any,
    depth: int,
    before: Any,
    after: Any,
    out: Any,
    floor: float,
) -> None:
    """`add_product` for one vector of columns."""
    (sources, targets, count), (weights, first, stride) = pairs, panel
    for pair in range(0, count, ROWS):
        rows = _six_from(targets, pair, count - 1)
        array, at = before[0], _six(rows, before[1] + column, before[2])
        sums = (
            load(like, array, at[0]),
            load(like, array, at[1]),
            load(like, array, at[2]),
            load(like, array, at[3]),
            load(like, array, at[4]),
            load(like, array, at[5]),
        )
        starts = _six(_six_from(sources, pair, count - 1), inputs[1], inputs[2])
        sums = products(sums, inputs[0], starts, 1, weights, first + column, stride, depth)
        if len(after[0]):
            array, at = after[0], _six(rows, after[1] + column, after[2])
            sums = (
                sums[0] + load(like, array, at[0]),
                sums[1] + load(like, array, at[1]),
                sums[2] + load(like, array, at[2]),
                sums[3] + load(like, array, at[3]),
                sums[4] + load(like, array, at[4]),
                sums[5] + load(like, array, at[5]),
            )
        at, lowest = _six(rows, out[1] + column, out[2]), fill(like, floor)
        store(out[0], at[0], maximum(lowest, sums[0]))
        store(out[0], at[1], maximum(lowest, sums[1]))
        store(out[0], at[2], maximum(lowest, sums[2]))
        store(out[0], at[3], maximum(lowest, sums[3]))
        store(out[0], at[4], maximum(lowest, sums[4]))
        store(out[0], at[5], maximum(lowest, sums[5]))


@kernel(_nrt=False)
def add_product(
    inputs: Any,
    pairs: Any,
    panel: Any,
    depth: int,
    columns: int,
    before: Any,
    after: Any,
    out: Any,
    floor: float,
) -> None:
    """`out[targets] = max(before[targets] + inputs[sources] @ panel + after[targets], floor)`.

    Args:
        inputs, panel, before, after, out: each a flat array, its first place and its row stride.
            An empty `after` adds nothing.
        pairs: the sources, the targets, and how many there are.
        depth, columns: of the panel. Columns are read and written in whole vectors.
    """
    work, column = (inputs, pairs, panel, depth, before, after, out, floor), 0
    while column < columns:
        if columns - column > BROAD - NARROW:
            _passes(zeros(BROAD), column, *work)
            column += BROAD
        elif columns - column > NARROW:
            _passes(zeros(_NARROWER), column, *work)
            column += _NARROWER
        else:
            _passes(zeros(NARROW), column, *work)
            column += NARROW


@kernel(_nrt=False)
def activate(array: Any, at: int, stride: int, rows: int, columns: int, activation: int) -> None:
    like, broad = zeros(NARROW), columns // BROAD * BROAD if activation == GELU else 0
    for _ in range(0 if activation == NONE else rows):
        for place in range(at, at + broad, BROAD):
            store(array, place, gelu(load(zeros(BROAD), array, place)))
        for place in range(at + broad, at + columns, NARROW):
            value = load(like, array, place)
            store(array, place, gelu(value) if activation == GELU else maximum(like, value))
        at += stride
