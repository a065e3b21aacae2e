"""The three nearest points of many queries, of which those in one cell share a search."""

from typing import Any

import numpy as np

from ..jit import kernel
from . import neighbours
from .index import squared_length
from .program import Floats, Rows
from .simd import LANES, key_tag, key_value, load, load_splat, make_keys, maximum, minimum, store
from .threads import Parallel

SHORTLIST = LANES  # the points kept for each cell
GRAIN = 4096  # Queries that make a thread worth waking.
_MOST_CELLS = 128  # along each axis
_SURE = np.float32(0.9999)  # Covers the rounding of three distances.


@kernel()
def _number_cells(queries: Any, side: int) -> Any:
    """Each query's occupied cell of a grid from -1 to 1, and the centres of those cells.

    A query outside the grid takes the nearest cell.
    """
    cells = np.empty(len(queries), np.int32)
    half, last = np.float32(side / 2), np.float32(side - 1)
    for query in range(len(queries)):
        place = 0
        for axis in range(3):
            along = min(max(queries[query, axis] * half + half, np.float32(0)), last)
            place = place * side + np.int32(along)
        cells[query] = place
    numbers = np.full(side**3, -1, np.int32)
    centres = np.empty((min(len(queries), len(numbers)), 3), np.float32)
    count = 0
    for query in range(len(queries)):
        place = np.uint32(cells[query])
        if numbers[place] < 0:
            for axis, along in enumerate((place // side // side, place // side, np.int64(place))):
                centres[count, axis] = (along % side + 0.5) / half - 1
            numbers[place] = count
            count += 1
        cells[query] = numbers[place]
    return cells, centres[:count]


@Parallel
def _narrow(
    start: int,
    stop: int,
    queries: Any,
    cells: Any,
    balls: Any,
    listed: Any,
    listed_rows: Any,
    rows: Any,
    distances: Any,
    unsure: Any,
) -> None:
    """Each query's three nearest in its cell's list, and whether a nearer could lie outside it."""
    keys = np.empty(LANES, np.float64)
    for query in range(np.uint64(start), np.uint64(stop)):
        cell, at = np.uint32(cells[query]), 3 * np.int64(query)
        squares = squared_length(
            load(listed, 3 * LANES * cell) - load_splat(queries, at),
            load(listed, 3 * LANES * cell + LANES) - load_splat(queries, at + 1),
            load(listed, 3 * LANES * cell + 2 * LANES) - load_splat(queries, at + 2),
        )
        store(keys, 0, make_keys(squares, load(listed_rows, LANES * cell)))
        first = second = third = np.inf
        for lane in range(LANES):  # `min` and `max` would become branches, and be mispredicted.
            key = keys[lane]
            first, key = minimum(first, key), maximum(first, key)
            second, key = minimum(second, key), maximum(second, key)
            third = minimum(third, key)
        for rank, key in enumerate((first, second, third)):
            rows[query, rank], distances[query, rank] = key_tag(key), np.sqrt(key_value(key))
        away = squared_length(
            balls[cell, 0] - queries[query, 0],
            balls[cell, 1] - queries[query, 1],
            balls[cell, 2] - queries[query, 2],
        )
        unsure[query] = not distances[query, 2] + np.sqrt(away) < _SURE * balls[cell, 3]


def _search(points: Floats, queries: Floats, k: int) -> tuple[Rows, Floats]:
    offsets, query_offsets = np.array([0, len(points)]), np.array([0, len(queries)])
    return neighbours.knn(points, offsets, queries, query_offsets, k)


def three_nearest(points: Floats, queries: Floats) -> tuple[Rows, Floats]:
    """What `knn` finds, among at least `SHORTLIST` points. Quick by a surface in the unit ball."""
    # A cell is about half the spacing of points spread over such a surface.
    cells, centres = _number_cells(queries, min(int(2 * len(points) ** 0.5), _MOST_CELLS))
    lists, reaches = _search(points, centres, SHORTLIST)
    balls = np.hstack([centres, reaches[:, -1:]])  # No point inside one is off its cell's list.
    listed = np.stack([column.take(lists) for column in points.T], axis=1)  # (cells, 3, SHORTLIST)
    rows, distances = np.empty(queries.shape, np.int64), np.empty(queries.shape, np.float32)
    unsure = np.empty(len(queries), np.bool_)
    shortlists = balls, listed, lists.astype(np.int32)
    _narrow(len(queries), queries, cells, *shortlists, rows, distances, unsure, grain=GRAIN)
    if len(rest := unsure.nonzero()[0]):
        rows[rest], distances[rest] = _search(points, queries.take(rest, axis=0), 3)
    return rows, distances
