"""A linear layer over each centre's neighbours, and their maximum, a few centres at a time."""

from typing import Any

import numpy as np

from .blocks import PANEL, TILE, add_product, aligned, copy_rows, whole_vectors, widened
from .grouping import Floats, Rows
from .products import GRAIN
from .simd import maximum
from .threads import Parallel
from .wide import NARROW, load, scratch, store, zeros


@Parallel
def _pool(
    start: int,
    stop: int,
    features: Any,
    rows: Any,
    centres: Any,
    weight: Any,
    bias: Any,
    out: Any,
) -> None:
    k, (depth, width), zero = rows.shape[1], weight.shape, zeros(NARROW)
    most = max(TILE // k // 3 * 3, 1)  # With an even k, three centres fill whole passes.
    order, sums = np.arange(most * k), scratch(most * k * PANEL)
    flat, panels = scratch(most * k * depth), scratch((width + PANEL) * depth)
    hidden = flat.reshape(-1, depth)
    for column in range(0, width, PANEL):
        columns = min(PANEL, width - column)
        copy_rows(weight.reshape(-1), column, width, depth, columns, panels, column * depth, PANEL)
    for first in range(start, stop, most):
        count = min(most, stop - first)
        for slot in range(count * k):
            centre = np.uint64(first + slot // k)
            row = np.uint64(rows[centre, slot % k])
            for channel in range(depth):
                value = features[row, channel] + centres[centre, channel]
                hidden[slot, channel] = np.float32(0) if value < 0 else value
        inputs, pairs = (flat, 0, depth), (order, order, count * k)
        for column in range(0, width, PANEL):
            columns = min(PANEL, width - column)
            ends = (bias, column, 0), (bias[:0], 0, 0), (sums, 0, PANEL), -np.inf
            add_product(inputs, pairs, (panels, column * depth, PANEL), depth, columns, *ends)
            for centre in range(count):
                for lane in range(0, columns, NARROW):
                    largest = zero
                    for slot in range(centre * k, (centre + 1) * k):
                        largest = maximum(largest, load(zero, sums, slot * PANEL + lane))
                    store(out, (first + centre) * out.shape[1] + column + lane, largest)


def pool_linear(
    features: Floats, rows: Rows, centres: Floats, weight: Floats, bias: Floats
) -> Floats:
    if rows.size and not 0 <= rows.min() <= rows.max() < len(features):
        raise IndexError("a neighbour is not among the points")
    width = len(bias)
    out = aligned(len(rows), whole_vectors(width))
    bias = widened(bias, out.shape[1] - width)
    grain = GRAIN // max(rows.shape[1] * weight.size, 1)
    _pool(len(rows), features, rows, centres, weight, bias, out, grain=grain)
    return np.ascontiguousarray(out[:, :width])
