"""Sorts each cloud along a Hilbert curve, so that rows close in the order are close in space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..curve import CURVE_BITS, HILBERT_STEPS
from ..jit import kernel
from .threads import Parallel

_CELLS = 1 << CURVE_BITS
_SHORT_RUN = 32  # Rows that need no order among themselves.
_EVERY_THIRD_BIT: Any = sum(
    ((np.arange(_CELLS) >> bit) & 1) << 3 * bit for bit in range(CURVE_BITS)
)


@kernel(_nrt=False)
def _encode(points: Any, items: Any) -> bool:
    """Put each item's place on the curve above its row. False if all points coincide."""
    low_x = low_y = low_z = np.float32(np.inf)
    high_x = high_y = high_z = np.float32(-np.inf)
    for item in items:
        row = np.uint32(item)
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        low_x, low_y, low_z = min(low_x, x), min(low_y, y), min(low_z, z)
        high_x, high_y, high_z = max(high_x, x), max(high_y, y), max(high_z, z)
    x0, y0, z0 = np.float64(low_x), np.float64(low_y), np.float64(low_z)
    extent = max(high_x - x0, high_y - y0, high_z - z0)
    if not 0 < extent < np.inf:
        return False
    scale = (_CELLS - 0.5) / extent
    for at in range(len(items)):
        row = np.uint32(items[at])
        morton = (
            _EVERY_THIRD_BIT[int((points[row, 0] - x0) * scale) & _CELLS - 1] << 2
            | _EVERY_THIRD_BIT[int((points[row, 1] - y0) * scale) & _CELLS - 1] << 1
            | _EVERY_THIRD_BIT[int((points[row, 2] - z0) * scale) & _CELLS - 1]
        )
        step = place = 0
        for shift in range(3 * CURVE_BITS - 6, -1, -6):
            step = np.int64(HILBERT_STEPS[np.uint32(step & ~63 | morton >> shift & 63)])
            place = place << 6 | step & 63
        items[at] = place << 32 | np.int64(row)
    return True


@kernel(_nrt=False)
def _sort_by_place(items: Any, spare: Any, starts: Any) -> None:
    """A stable radix sort in three passes."""
    for digit in range(3):
        for cell in range(_CELLS):
            starts[digit, cell] = 0
    for item in items:
        for digit in range(3):
            starts[digit, item >> 32 + digit * CURVE_BITS & _CELLS - 1] += 1
    source, target = items, spare
    for digit in range(3):
        total = 0
        for cell in range(_CELLS):
            starts[digit, cell], total = total, total + starts[digit, cell]
        for item in source:
            cell = item >> 32 + digit * CURVE_BITS & _CELLS - 1
            target[starts[digit, cell]] = item
            starts[digit, cell] += 1
        source, target = target, source
    for at in range(len(items)):
        items[at] = spare[at]


@Parallel
def _order_clouds(first: int, last: int, points: Any, offsets: Any, order: Any) -> None:
    starts = np.empty((3, _CELLS), np.uint32)
    for cloud in range(first, last):
        items = order[offsets[cloud] : offsets[cloud + 1]]
        spare = np.empty(len(items), np.int64)
        for at in range(len(items)):
            items[at] = offsets[cloud] + at
        # A crowded cell is sorted again in its own box, so one far outlier costs one more pass.
        runs = np.empty((len(items) // _SHORT_RUN + 1, 2), np.int64)
        runs[0, 0], runs[0, 1] = 0, len(items)
        pending = int(len(items) > _SHORT_RUN)
        while pending:
            pending -= 1
            start, stop = runs[pending, 0], runs[pending, 1]
            if not _encode(points, items[start:stop]):
                continue
            _sort_by_place(items[start:stop], spare[start:stop], starts)
            at = start
            while at + _SHORT_RUN < stop:
                end = at + 1
                if items[at] >> 32 == items[at + _SHORT_RUN] >> 32:
                    while end < stop and items[end] >> 32 == items[at] >> 32:
                        end += 1
                    runs[pending, 0], runs[pending, 1] = at, end
                    pending += 1
                at = end
        for at in range(len(items)):
            items[at] &= 0xFFFFFFFF


def cloud_grain(offsets: NDArray[np.int64]) -> int:
    """The clouds that make a thread worth waking, for work as light as sorting."""
    return -(-4096 * (len(offsets) - 1) // max(int(offsets[-1]), 1))


def curve_order(points: NDArray[np.float32], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows of each cloud, in curve order. Coinciding points stay in row order."""
    order = np.empty(len(points), np.int64)
    _order_clouds(len(offsets) - 1, points, offsets, order, grain=cloud_grain(offsets))
    return order
