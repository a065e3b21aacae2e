"""Linear layers and sparse convolutions: one matrix product, over all rows or gathered ones.

Work is cut into tiles of rows by panels of columns. A tile's sums stay in the cache through every
tap of a convolution, and a linear layer's bias, residual and ReLU are applied in the registers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .blocks import (
    ACTIVATIONS,
    NONE,
    PANEL,
    RELU,
    ROWS,
    TILE,
    activate,
    add_product,
    aligned,
    copy_rows,
    whole_vectors,
    widened,
)
from .grouping import Floats
from .threads import Parallel
from .wide import scratch

GRAIN = 1_000_000  # Multiplications that make a thread worth waking.
_NO_TABLE = np.empty((0, 1), np.int32)
_NO_RESIDUAL = np.empty((0, 0), np.float32)


@kernel(_nrt=False, fastmath={"reassoc", "contract"}, forceinline=True)
def _mean_and_scale(rows: Any, row: Any) -> tuple[Any, Any]:
    width = rows.shape[1]
    mean = squares = np.float32(0)
    for column in range(width):
        mean += rows[row, column]
    mean /= np.float32(width)
    for column in range(width):
        squares += (rows[row, column] - mean) * (rows[row, column] - mean)
    return mean, np.float32(1) / np.sqrt(squares / np.float32(width) + np.float32(1e-5))


@kernel(_nrt=False)
def _list_pairs(table: Any, first: int, rows: int, sources: Any, targets: Any, counts: Any) -> None:
    """For each tap, the tile's rows that have a neighbour there. Free of branches."""
    for tap in range(table.shape[1]):
        count = np.uint64(0)
        for row in range(rows):
            source = table[np.uint64(first + row), tap]
            sources[tap, count], targets[tap, count] = source, row
            count += np.uint64(np.uint64(source) < np.uint64(len(table)))
        counts[tap] = count


@Parallel
def _multiply(
    start: int,
    stop: int,
    height: int,
    features: Any,
    table: Any,
    weights: Any,
    packed: bool,
    width: int,
    bias: Any,
    normalize: bool,
    activation: int,
    residual: Any,
    out: Any,
) -> None:
    """The rows of `residual` and `out` are as long as `bias`, which may be more than `width`."""
    depth, step, taps = features.shape[1], len(bias), table.shape[1]
    panels = (width + PANEL - 1) // PANEL
    sources, targets = np.empty((taps, height), np.int64), np.empty((taps, height), np.int64)
    counts = np.empty(taps, np.int64)
    normalized = np.empty((height if normalize else 0, depth), np.float32)
    inputs = (normalized if normalize else features).reshape(-1), 0, depth
    in_place = packed or width == step <= PANEL
    copy = scratch(0 if in_place else depth * PANEL)
    floor = 0.0 if activation == RELU and not len(table) else -np.inf

    for task in range(start, stop):
        first, column = task // panels * height, task % panels * PANEL
        rows, columns = min(height, len(features) - first), min(PANEL, width - column)
        if task == start or column == 0:
            if len(table):
                _list_pairs(table, first, rows, sources, targets, counts)
            else:
                counts[0] = rows
                for row in range(rows):
                    sources[0, row], targets[0, row] = row if normalize else first + row, row
            for row in range(rows if normalize else 0):
                source = np.uint64(first + row)
                mean, scale = _mean_and_scale(features, source)
                for channel in range(depth):
                    normalized[row, channel] = (features[source, channel] - mean) * scale
        at = first * step + column
        sums, before = (out, at, step), (bias, column, 0)
        if len(table):
            copy_rows(bias, column, 0, rows, min(PANEL, step - column), out, at, step)
            before = sums
        for tap in range(taps):
            if counts[tap] == 0:
                continue
            if packed:
                panel = weights, (column * taps + tap * PANEL) * depth, PANEL
            else:
                panel = weights, tap * depth * width + column, width
            if not in_place:  # Rows far apart are slow to fetch, and crowd the cache's sets.
                copy_rows(*panel, depth, columns, copy, 0, PANEL)
                panel = copy, 0, PANEL
            pairs, after = (sources[tap], targets[tap], counts[tap]), (residual, at, step)
            add_product(inputs, pairs, panel, depth, columns, before, after, sums, floor)
        activate(out, at, step, rows, columns, activation if floor else NONE)


def _run(
    features: Floats,
    table: NDArray[np.int32],
    weights: Floats,
    packed: bool,
    bias: Floats,
    normalize: bool,
    activation: str,
    residual: Floats,
) -> Floats:
    count, width = len(features), len(bias)
    if spare := whole_vectors(width) - width:
        bias, residual = widened(bias, spare), widened(residual, spare)
    out = aligned(count, len(bias))
    if count:
        tiles = -(-count // TILE)
        tiles += tiles % 2 * (tiles > 1)  # Equal tiles, and an even number, share out best.
        height = -(-count // (tiles * ROWS)) * ROWS
        tasks = -(-count // height) * -(-width // PANEL)
        # Reading a matrix from memory takes as long as multiplying about 12 rows by it.
        grain = GRAIN * tasks // max((count + 12) * weights.size, 1)
        layer = weights.ravel(), packed, width, bias, normalize, ACTIVATIONS[activation]
        _multiply(
            tasks, height, features, table, *layer, residual.ravel(), out.ravel(), grain=grain
        )
    return np.ascontiguousarray(out[:, :width]) if spare else out


def linear(
    features: Floats,
    weight: Floats,
    bias: Floats,
    normalize: bool,
    activation: str,
    residual: Floats | None,
) -> Floats:
    residual = _NO_RESIDUAL if residual is None else residual
    return _run(
        features, _NO_TABLE, weight, weight.ndim == 3, bias, normalize, activation, residual
    )


def sparse_convolution(
    features: Floats, table: NDArray[np.int32], weight: Floats, bias: Floats, activation: str
) -> Floats:
    return _run(features, table, weight, weight.ndim == 4, bias, False, activation, _NO_RESIDUAL)


@Parallel
def _add_norm(start: int, stop: int, base: Any, branch: Any, norm: Any, out: Any) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        mean, scale = _mean_and_scale(branch, row)
        for channel in range(base.shape[1]):
            value = (branch[row, channel] - mean) * scale * norm[0, channel] + norm[1, channel]
            out[row, channel] = base[row, channel] + value


def add_layer_norm(base: Floats, branch: Floats, norm: Floats) -> Floats:
    out = aligned(*base.shape)
    _add_norm(len(base), base, branch, norm, out, grain=50_000 // base.shape[1])
    return out
