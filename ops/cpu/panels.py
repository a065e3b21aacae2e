"""A linear layer as a program's step, on weights packed into panels of columns."""

from typing import Any

import numpy as np

from ..jit import kernel
from .program import OPERANDS, PANEL, WEIGHTS, Floats, Step, padded, step_kernel, whole
from .raw import floats, integers
from .simd import maximum
from .wide import BROAD, NARROW, fill, load, products, store, zeros

_HALF = min(2 * NARROW, BROAD)


@kernel(_nrt=False, forceinline=True)
def _panel(
    like: Any, skip: int, columns: int, left: int, first: int, stop: int, frame: Any, sizes: Any
) -> None:
    pitch, depth, width, relu, adds = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    weights = floats(frame[WEIGHTS] + 4 * (left * (depth + 1) + skip))
    out, inputs = floats(frame[OPERANDS] + 4 * (left + skip)), floats(frame[OPERANDS + 1])
    residual = floats(frame[OPERANDS + 2] + 4 * (left + skip))
    last = stop - 1  # It stands in for the rows past the end.
    for a in range(first, stop, 6):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        e, f = min(a + 4, last), min(a + 5, last)
        bias = load(like, weights, 0)
        starts = (a * pitch, b * pitch, c * pitch, d * pitch, e * pitch, f * pitch)
        sums = (bias, bias, bias, bias, bias, bias)
        sums = products(sums, inputs, starts, 1, weights, columns, columns, depth)
        a, b, c, d, e, f = a * width, b * width, c * width, d * width, e * width, f * width
        if adds:
            sums = (
                sums[0] + load(like, residual, a),
                sums[1] + load(like, residual, b),
                sums[2] + load(like, residual, c),
                sums[3] + load(like, residual, d),
                sums[4] + load(like, residual, e),
                sums[5] + load(like, residual, f),
            )
        floor = fill(like, 0.0 if relu else -np.inf)
        store(out, a, maximum(floor, sums[0]))
        store(out, b, maximum(floor, sums[1]))
        store(out, c, maximum(floor, sums[2]))
        store(out, d, maximum(floor, sums[3]))
        store(out, e, maximum(floor, sums[4]))
        store(out, f, maximum(floor, sums[5]))


@step_kernel
def _linear(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    start, end = 0, sizes[2]
    if frame[PANEL] >= 0:
        start, end = frame[PANEL] * BROAD, min((frame[PANEL] + 1) * BROAD, end)
    for left in range(start, end, BROAD):
        columns = min(end - left, BROAD)
        work = (columns, left, first, stop, frame, sizes)
        if columns == BROAD:
            _panel(zeros(BROAD), np.int64(0), *work)
            continue
        if columns >= _HALF:  # LLVM spills a vector of three registers, so 48 is 32 and 16.
            _panel(zeros(_HALF), np.int64(0), *work)
        if columns != _HALF:
            _panel(zeros(NARROW), columns - NARROW, *work)


def linear_step(matrix: Floats, pitch: int, relu: bool, adds: bool) -> Step:
    """Reads rows of `pitch` columns and, if it `adds`, a residual. The bias is the last row."""
    depth, width = len(matrix) - 1, whole(matrix.shape[1])
    matrix = padded(matrix, width)
    panels = [matrix[:, left : left + BROAD] for left in range(0, width, BROAD)]
    weights = [part for panel in panels for part in (panel[-1], panel[:-1])]
    sizes = pitch, depth, width, relu, adds
    return Step(_linear, sizes, width, depth * width, weights, panels=len(panels))
