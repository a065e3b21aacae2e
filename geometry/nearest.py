"""Sampling and neighbour search within one cloud.

These call the CPU's kernels on arrays: PyTorch's checks and dispatch weigh on a small file.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.cpu import neighbours, sampling
from ..ops.jit import kernel
from .arrays import kernel_input
from .voxels import Voxels

Cloud = NDArray[np.float32]
Neighbours = tuple[NDArray[np.int64], NDArray[np.float32]]  # rows, and their distances

_CROWDED = 24  # queries a point, from which those in one cell share a search
_SHORTLIST = 8
_SURE = np.float32(0.9999)  # Covers the rounding of three distances.


def _packed(cloud: Cloud) -> tuple[Cloud, NDArray[np.int64]]:
    """A batch of one. The kernels trust their input."""
    cloud = np.require(cloud, np.float32, ["C", "A", "W"])
    if cloud.shape[1:] != (3,) or not np.isfinite(cloud).all():
        raise ValueError("points must be finite, and of shape (N, 3)")
    return cloud, np.array([0, len(cloud)], np.int64)


def spread_rows(points: Cloud, most: int) -> NDArray[np.int64]:
    """The rows of up to `most` distinct points, evenly spread."""
    wanted = np.array([0, min(len(points), most)], np.int64)
    picks = sampling.farthest_point_sample(*_packed(points), wanted)
    return picks[: 1 + np.count_nonzero(picks)]  # Row 0 repeats once only duplicates are left.


def nearest_points(points: Cloud, queries: Cloud, k: int) -> Neighbours:
    """`ops.knn` for a single cloud: each query's (k,) rows of `points`, and their distances."""
    batch = _packed(points)
    return neighbours.knn(*batch, *(batch if queries is points else _packed(queries)), k)


@kernel(_nrt=False, inline="always")
def _squared_distance(points: Any, row: int, x: Any, y: Any, z: Any) -> Any:
    dx, dy, dz = points[row, 0] - x, points[row, 1] - y, points[row, 2] - z
    return np.float32((dx * dx + dy * dy) + dz * dz)


@kernel()
def _narrow(points: Any, queries: Any, cells: Any, centres: Any, lists: Any, reaches: Any) -> Any:
    """Each query's three nearest in its cell's list, and whether a nearer could lie outside it."""
    rows, distances = np.empty((len(queries), 3), np.int64), np.empty(queries.shape, np.float32)
    unsure = np.empty(len(queries), np.bool_)
    for query in range(len(queries)):
        x, y, z, cell = queries[query, 0], queries[query, 1], queries[query, 2], cells[query]
        first = second = third = np.uint64(1 << 63)
        for slot in range(_SHORTLIST):
            row = np.uint64(lists[cell, slot])
            # As integers these sort by distance and then by row, as the search's own keys do.
            bits = np.uint64(_squared_distance(points, row, x, y, z).view(np.uint32))
            key = bits << np.uint64(32) | row
            first, key = min(first, key), max(first, key)
            second, key = min(second, key), max(second, key)
            third = min(third, key)
        for rank, key in enumerate((first, second, third)):
            rows[query, rank] = np.uint32(key)
            distances[query, rank] = np.sqrt(np.uint32(key >> np.uint64(32)).view(np.float32))
        away = np.sqrt(_squared_distance(centres, cell, x, y, z))
        unsure[query] = not distances[query, 2] + away < _SURE * reaches[cell, -1]
    return rows, distances, unsure


def three_nearest(points: Cloud, queries: Cloud) -> Neighbours:
    """`nearest_points` for k = 3, sooner where many queries lie by a surface in the unit ball."""
    if len(points) < _SHORTLIST or len(queries) < _CROWDED * len(points):
        return nearest_points(points, queries, 3)
    size = len(points) ** -0.5  # about half the spacing of points spread over such a surface
    cells = Voxels(queries, size)
    centres = (np.floor(queries[cells.firsts] / size) + 0.5) * size
    lists, reaches = nearest_points(points, centres, _SHORTLIST)
    clouds = (kernel_input(each, np.float32) for each in (points, queries))
    rows, distances, unsure = _narrow(*clouds, cells.of_point, centres, lists, reaches)
    if len(rest := unsure.nonzero()[0]):
        rows[rest], distances[rest] = nearest_points(points, queries[rest], 3)
    return rows, distances


def warm_up() -> None:
    queries = np.random.default_rng(0).random((_CROWDED * _SHORTLIST, 3), np.float32)
    three_nearest(queries[:_SHORTLIST], queries)
