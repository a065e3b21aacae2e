"""Kernels that gather neighbours' features. A row outside the array counts as a spare slot."""

from typing import Any

import numpy as np

from .blocks import whole
from .nearby import locate, project
from .program import (
    OPERANDS,
    SCRATCH,
    SOURCES,
    WEIGHTS,
    Floats,
    Rows,
    Step,
    padded,
    run_step,
    step_kernel,
)
from .raw import floats, integers, prefetch
from .simd import maximum
from .threads import Parallel
from .wide import NARROW, fill, load, multiply_add, store, zeros

_GRAIN = 20_000  # Gathered values that make a thread worth waking.
_NEAR = np.float32(1e-8)  # Keeps the weight of a coinciding point finite.


@Parallel
def _group(start: int, stop: int, features: Any, rows: Any, out: Any) -> None:
    for centre in range(start, stop):
        for slot in range(rows.shape[1]):
            row = np.uint64(rows[centre, slot])
            present = row < np.uint64(len(features))
            for channel in range(features.shape[1]):
                out[centre, slot, channel] = features[row, channel] if present else np.float32(0)


def group(features: Floats, rows: Rows) -> Floats:
    out = np.empty((*rows.shape, features.shape[1]), np.float32)
    _group(len(rows), features, rows, out, grain=_GRAIN // max(out[:1].size, 1))
    return out


@step_kernel
def _take(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    pitch, width = sizes[0], sizes[1]
    out, features = floats(frame[OPERANDS]), floats(frame[OPERANDS + 1])
    for row in range(first, stop):
        source = integers(frame[OPERANDS + 2])[row] * pitch
        for column in range(width):
            out[row * width + column] = features[source + column]


def take_step(pitch: int, width: int) -> Step:
    """Gathers the first `width` of `pitch` columns, by a list of rows that are all present."""
    return Step(_take, (pitch, width), width, 4 * width)


@step_kernel
def _reduce(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    width, mean, zero = sizes[0], sizes[1], zeros(NARROW)
    out, features = floats(frame[OPERANDS]), floats(frame[OPERANDS + 1])
    members, starts = integers(frame[OPERANDS + 2]), integers(frame[OPERANDS + 3])
    for row in range(first, stop):
        start, end = starts[row], starts[row + 1]
        for at in range(0, width, NARROW):
            total = load(zero, features, members[start] * width + at)
            for member in range(start + 1, end):
                value = load(zero, features, members[member] * width + at)
                total = total + value if mean else maximum(total, value)
            store(out, row * width + at, total / fill(zero, end - start) if mean else total)


def reduce_step(width: int, mean: bool) -> Step:
    """Each cluster's mean or maximum, given a list of members and where each cluster starts."""
    return Step(_reduce, (width, mean), width, 16 * width)


@step_kernel
def _interpolate(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    width, k, adds, weighs, zero = sizes[0], sizes[1], sizes[2], sizes[3], zeros(NARROW)
    out, features = floats(frame[OPERANDS]), floats(frame[OPERANDS + 1])
    rows, distances = integers(frame[OPERANDS + 2]), floats(frame[OPERANDS + 3])
    base, near, weights = (
        floats(frame[OPERANDS + 4]),
        integers(frame[SCRATCH]),
        floats(frame[SCRATCH] + 8 * k),
    )
    for target in range(first, stop):
        total, found = np.float32(0), 0
        for slot in range(target * k, (target + 1) * k):
            if 0 <= rows[slot] < frame[SOURCES]:
                near[found] = rows[slot] * width
                weights[found] = np.float32(1) / (distances[slot] + _NEAR) if weighs else 1
                total += weights[found]
                found += 1
        found = found if total > 0 else 0
        for slot in range(found):
            weights[slot] /= total
        for at in range(0, width, NARROW):
            value = load(zero, base, target * width + at) if adds else zero
            for slot in range(found):
                source = load(zero, features, near[slot] + at)
                value = multiply_add(fill(zero, weights[slot]), source, value)
            store(out, target * width + at, value)


def interpolate_step(width: int, k: int, adds: bool, weighs: bool = True) -> Step:
    """Gathers by (M, k) rows; reads distances if it `weighs`, and a base if it `adds`."""
    return Step(_interpolate, (width, k, adds, weighs), width, 8 * k * width, scratch=3 * k)


def interpolate(features: Floats, rows: Rows, distances: Floats) -> Floats:
    sources, width = features.shape
    step = interpolate_step(whole(width), rows.shape[1], adds=False)
    return run_step(step, len(rows), sources, width, padded(features, step.width), rows, distances)


@step_kernel
def _pool(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    width, k, slots, zero = sizes[0], sizes[1], sizes[2], zeros(NARROW)
    out, features = floats(frame[OPERANDS]), floats(frame[OPERANDS + 1])
    points, centres = floats(frame[OPERANDS + 2]), floats(frame[OPERANDS + 3])
    position, offsets = floats(frame[WEIGHTS]), floats(frame[SCRATCH])
    near = integers(frame[SCRATCH] + 16 * slots)
    for centre in range(first, stop):
        rows = integers(frame[OPERANDS + 4] + 8 * k * centre)
        for slot in range(4 * k, 5 * k if centre + 4 < stop else 0):  # a later centre's
            for line in range(0, min(4 * width, 512), 64):
                prefetch(frame[OPERANDS + 1] + 4 * width * rows[slot] + line)
        locate(centre, centres, points, frame[SOURCES], rows, k, slots, near, offsets)
        for at in range(0, width, NARROW):
            x, y = load(zero, position, at), load(zero, position, width + at)
            z, largest = load(zero, position, 2 * width + at), fill(zero, -np.inf)
            for slot in range(k):
                value = load(zero, features, near[slot] * width + at) if near[slot] >= 0 else zero
                largest = maximum(largest, project(offsets, 4 * slot, x, y, z, value))
            largest = largest + load(zero, position, 3 * width + at)
            store(out, centre * width + at, maximum(zero, largest))


def pool_step(position: Floats, k: int) -> Step:
    """Gathers from features and points, by (M, k) rows, for centres. Points have 4 columns."""
    width, slots = whole(position.shape[1]), whole(k, 4)
    return Step(
        _pool, (width, k, slots), width, 6 * k * width, [padded(position, width)], 6 * slots
    )


def pool_neighbours(
    features: Floats, points: Floats, centres: Floats, rows: Rows, position: Floats
) -> Floats:
    step = pool_step(position, rows.shape[1])
    inputs = padded(features, step.width), padded(points, 4), padded(centres, 4), rows
    return run_step(step, len(rows), *features.shape, *inputs)
