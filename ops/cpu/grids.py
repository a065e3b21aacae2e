"""Pools points by grids, as `models.networks.partition` does, to the last bit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..jit import kernel
from .program import Floats, Rows

_DIGIT = 11  # bits


@kernel(_nrt=False)
def _cell_keys(points: Any, side: Any, keys: Any) -> Any:
    """Number each point's cell by z, y and x. Returns a bound on the keys, or 0 if none fits."""
    bound = 1
    keys[:] = 0
    for axis in (2, 1, 0):
        low = high = points[0, axis]
        for row in range(len(points)):
            low, high = min(low, points[row, axis]), max(high, points[row, axis])
        if not (np.float64((high - low) / side) + 1) * bound < 2.0**62:
            return 0
        span = np.int64((high - low) / side) + 1
        for row in range(len(points)):
            cell = (points[row, axis] - low) / side
            keys[row] = keys[row] * span + (np.int64(cell) if cell > 0 else 0)
        bound *= span
    return bound


@kernel()
def _pool_cloud(points: Any, side: Any, first: int, means: Any, clusters: Any) -> int:
    """Write the cells' means, and each point's cell counted from `first`. Returns their number."""
    keys, starts = np.empty(len(points), np.int64), np.empty(1 << _DIGIT, np.int64)
    order, spare = np.empty(len(points), np.uint32), np.empty(len(points), np.uint32)
    bound = _cell_keys(points, side, keys)
    if not bound:
        return 0
    for row in range(len(points)):
        order[row] = row
    for shift in range(0, 62, _DIGIT):  # a stable radix sort
        if bound >> shift == 0:
            break
        starts[:] = 0
        for key in keys:
            starts[key >> shift & len(starts) - 1] += 1
        total = 0
        for digit in range(len(starts)):
            starts[digit], total = total, total + starts[digit]
        for row in order:
            digit = keys[row] >> shift & len(starts) - 1
            spare[starts[digit]] = row
            starts[digit] += 1
        order, spare = spare, order

    count = members = 0
    x = y = z = np.float32(0)
    for at, row in enumerate(order):
        x, y, z, members = x + points[row, 0], y + points[row, 1], z + points[row, 2], members + 1
        clusters[row] = first + count
        if at + 1 == len(order) or keys[order[at + 1]] != keys[row]:
            size = np.float32(members)
            means[count, 0], means[count, 1], means[count, 2] = x / size, y / size, z / size
            count, members = count + 1, 0
            x = y = z = np.float32(0)
    return count


@kernel()
def _pool_levels(sides: Any, points: Any, sizes: Any, clusters: Any) -> int:
    """Append each level to `points`. Returns the rows of all, or 0 if a grid is too large."""
    start, end = 0, sizes[0].sum()
    for level, side in enumerate(sides):
        base = end
        for cloud in range(sizes.shape[1]):
            own = slice(start, start + sizes[level, cloud])
            if sizes[level, cloud]:
                found = _pool_cloud(points[own], side, end - base, points[end:], clusters[own])
                if not found:
                    return 0
                sizes[level + 1, cloud] = found
            start, end = start + sizes[level, cloud], end + sizes[level + 1, cloud]
    return end


def pool(points: Floats, offsets: Rows, sides: Sequence[float]) -> tuple[Floats, Any, Rows]:
    """All levels' points; each level's sizes of clouds; and each row's row in the next level."""
    most = len(points) * (len(sides) + 1)
    merged, clusters = np.empty((most, 3), np.float32), np.empty(most, np.int64)
    sizes = np.zeros((len(sides) + 1, len(offsets) - 1), np.int64)
    merged[: len(points)], sizes[0] = points, offsets[1:] - offsets[:-1]
    count = _pool_levels(np.array(sides, np.float32), merged, sizes, clusters)
    if len(points) and not count:
        raise ValueError("the points are spread too widely for the network's grid")
    return merged[:count], sizes.tolist(), clusters
