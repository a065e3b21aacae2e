"""A linear layer as a program's step, on weights packed into panels of columns."""

import numba
import numpy as np

from ..jit import kernel
from .blocks import PANEL, add_product, whole
from .program import OPERANDS, PANEL_NUMBER, STEP_ROWS, WEIGHTS, Floats, Step, padded
from .raw import floats, integers

_IN_TURN = np.arange(STEP_ROWS)


@kernel()  # `carray` needs reference counting.
def _linear(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    pitch, depth, width, relu, adds = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    weights, out = floats(frame[WEIGHTS]), floats(frame[OPERANDS])
    inputs, rows = (
        (floats(frame[OPERANDS + 1]), first * pitch, pitch),
        (_IN_TURN, _IN_TURN, stop - first),
    )
    residual = numba.carray(floats(frame[OPERANDS + 2]), adds * stop * width)
    start, end = 0, width
    if frame[PANEL_NUMBER] >= 0:
        start, end = frame[PANEL_NUMBER] * PANEL, min((frame[PANEL_NUMBER] + 1) * PANEL, width)
    for left in range(start, end, PANEL):
        columns, at, to = min(end - left, PANEL), left * (depth + 1), first * width + left
        panel, bias = (weights, at + columns, columns), (weights, at, 0)
        results = (residual, to, width), (out, to, width), 0.0 if relu else -np.inf
        add_product(inputs, rows, panel, depth, columns, bias, *results)


def linear_step(matrix: Floats, pitch: int, relu: bool, adds: bool) -> Step:
    """Reads rows of `pitch` columns and, if it `adds`, a residual. The bias is the last row."""
    depth, width = len(matrix) - 1, whole(matrix.shape[1])
    matrix = padded(matrix, width)
    panels = [matrix[:, left : left + PANEL] for left in range(0, width, PANEL)]
    weights = [part for panel in panels for part in (panel[-1], panel[:-1])]
    sizes = pitch, depth, width, relu, adds
    return Step(_linear, sizes, width, depth * width, weights, panels=len(panels))
