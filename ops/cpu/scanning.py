"""Farthest point sampling of small clouds, where an index costs more than measuring every point."""

from typing import Any

import numpy as np

from ..jit import kernel
from .index import squared_length
from .simd import LANES, first_lane, lanes_at_most, largest, maximum, minimum
from .simd import load as load_eight
from .threads import Parallel
from .wide import fill, load, scratch, store, zeros

_STEP = 32  # points


@kernel()
def _scan_cloud(points: Any, first: int, picks: Any) -> None:
    like, size = zeros(_STEP), -(-len(points) // _STEP) * _STEP
    # Each point's squared distance to the picks, then its x, y and z. Padding stays at zero.
    table, tops = scratch(4 * size), scratch(_STEP)
    for row in range(len(points)):
        table[row] = np.inf
        for axis in range(3):
            table[(1 + axis) * size + row] = points[row, axis]
    pick = 0
    for number in range(len(picks)):
        picks[number] = first + pick
        x, y, z = points[pick, 0], points[pick, 1], points[pick, 2]
        top = like
        for at in range(0, size, _STEP):
            distance = squared_length(
                load(like, table, size + at) - fill(like, x),
                load(like, table, 2 * size + at) - fill(like, y),
                load(like, table, 3 * size + at) - fill(like, z),
            )
            distance = minimum(distance, load(like, table, at))
            store(table, at, distance)
            top = maximum(top, distance)
        store(tops, 0, top)
        eight = load_eight(tops, 0)
        for at in range(LANES, _STEP, LANES):
            eight = maximum(eight, load_eight(tops, at))
        top, pick = fill(like, largest(eight)), 0
        while lanes_at_most(top, load(like, table, pick)) == 0:  # `minimum` lets no NaN in.
            pick += _STEP
        pick += first_lane(lanes_at_most(top, load(like, table, pick)))


@Parallel
def scan_clouds(
    first: int, last: int, points: Any, offsets: Any, sample_offsets: Any, picks: Any
) -> None:
    for cloud in range(first, last):
        start, own = offsets[cloud], picks[sample_offsets[cloud] : sample_offsets[cloud + 1]]
        _scan_cloud(points[start : offsets[cloud + 1]], start, own)
