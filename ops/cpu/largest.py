"""The largest value in each row and its column, which takes PyTorch long when rows are short."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from .blocks import whole
from .grouping import interpolate_step
from .program import (
    OPERANDS,
    Draft,
    Floats,
    Program,
    Rows,
    Step,
    address,
    padded,
    run_step,
    step_kernel,
)
from .raw import floats, integers

Largest = tuple[NDArray[np.int32], Floats]  # columns, the first among equals, and their values


@step_kernel
def _largest(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    pitch, width = sizes[0], sizes[1]
    out, values = floats(frame[OPERANDS]), floats(frame[OPERANDS + 1])
    for row in range(first, stop):
        found, best = 0, values[row * pitch]
        for column in range(1, width):
            value = values[row * pitch + column]
            found = column if value > best else found
            best = max(best, value)
        out[2 * row], out[2 * row + 1] = found, best


def _largest_step(pitch: int, width: int) -> Step:
    return Step(_largest, (pitch, width), 2, 16 * pitch)


def _unpacked(pairs: Floats) -> Largest:
    return pairs[:, 0].astype(np.int32), pairs[:, 1]


def largest(values: Floats) -> Largest:
    count, width = values.shape
    return _unpacked(run_step(_largest_step(width, width), count, count, 2, values))


@cache
def _program(width: int, k: int) -> Program:
    draft, pitch = Draft(), whole(width)
    inputs = draft.given("features", 1, pitch), draft.given("rows", 0), draft.given("distances", 0)
    mixed = draft.add(interpolate_step(pitch, k, adds=False), 0, *inputs, gathers=1)
    draft.add(_largest_step(pitch, width), 0, mixed)
    return Program(draft)


def largest_interpolated(features: Floats, rows: Rows, distances: Floats) -> Largest:
    """`largest(interpolate(...))`, holding only a tile of the interpolated rows."""
    sources, width = features.shape
    inputs = padded(features, whole(width)), rows, distances
    run = _program(width, rows.shape[1])
    return _unpacked(run([len(rows), sources], [address(array) for array in inputs]))
