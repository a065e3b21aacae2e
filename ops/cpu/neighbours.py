"""Exact nearest neighbours: eight nearby queries walk the tree together, one in each lane."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..jit import kernel
from .index import LEAF, Index, build_index, cloud_tree, distance_to_children, gap, squared_length
from .ordering import curve_order
from .program import Floats, Rows, address
from .raw import count_up, floats, integers
from .simd import (
    LANES,
    first_lane,
    key_tag,
    key_values,
    lanes_at_most,
    lanes_below,
    load,
    load_splat,
    make_keys,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where_at_most,
)
from .threads import Parallel

_STACK = 8 * 12  # Up to eight children wait at each level; 2**31 points need nine levels.
_NO_ROW = np.full(LANES, -1, np.int32)
_NO_PLACES = np.empty(0, np.int64)
_CHUNK = 128  # Queries that a thread claims at once.
_GRAIN = 256  # Queries that make a thread worth waking.
_SOURCES, _QUERIES, _CLOUDS, _K, _ROWS, _DISTANCES, _PADS = range(7)  # A `Search`, as a row.


@kernel(_nrt=False)
def _scan_leaf(
    leaf: int, group: Any, leaf_points: Any, leaf_rows: Any, best: Any, found: Any
) -> None:
    """Merge a leaf's points into `best`, each query's keys so far in rising order."""
    x, y, z = load(group, 0), load(group, LANES), load(group, 2 * LANES)
    worst = key_values(load(best, best.size - LANES))
    count = 0
    for slot in range(LEAF):
        at = leaf * 3 * LEAF + slot
        distance = squared_length(
            load_splat(leaf_points, at) - x,
            load_splat(leaf_points, at + LEAF) - y,
            load_splat(leaf_points, at + 2 * LEAF) - z,
        )
        store(found, count * LANES, make_keys(distance, load_splat(leaf_rows, leaf * LEAF + slot)))
        count += lanes_at_most(distance, worst) != 0
    # Four at a time share each load and store; the filler sorts after every real key.
    filler = make_keys(splat(np.inf), load(_NO_ROW, 0))
    for extra in range(3):
        store(found, (count + extra) * LANES, filler)
    for at in range(0, count * LANES, 4 * LANES):
        a, b = load(found, at), load(found, at + LANES)
        c, d = load(found, at + 2 * LANES), load(found, at + 3 * LANES)
        for rank in range(0, best.size, LANES):
            kept = load(best, rank)
            kept, a = minimum(kept, a), maximum(kept, a)
            kept, b = minimum(kept, b), maximum(kept, b)
            kept, c = minimum(kept, c), maximum(kept, c)
            kept, d = minimum(kept, d), maximum(kept, d)
            store(best, rank, kept)


@kernel(_nrt=False)
def _may_improve(child: int, group: Any, boxes: Any, lowest_rows: Any, best: Any) -> bool:
    """Whether any query could gain from a box. The row settles ties, so duplicates are cheap."""
    at = (child - 1) // 8 * 6 * LANES + (child - 1) % 8
    distance = squared_length(
        gap(load_splat(boxes, at), load_splat(boxes, at + 3 * LANES), load(group, 0)),
        gap(load_splat(boxes, at + LANES), load_splat(boxes, at + 4 * LANES), load(group, LANES)),
        gap(
            load_splat(boxes, at + 2 * LANES),
            load_splat(boxes, at + 5 * LANES),
            load(group, 2 * LANES),
        ),
    )
    keys = make_keys(distance, load_splat(lowest_rows, child - 1))
    return lanes_below(keys, load(best, best.size - LANES)) != 0


@kernel(_nrt=False)
def _push_children(
    node: int, group: Any, boxes: Any, lowest_rows: Any, best: Any, stack: Any, size: int
) -> int:
    """Put the children within some query's reach on the stack, the nearest on top."""
    waiting, priorities, keys = stack
    store(group, 3 * LANES, key_values(load(best, best.size - LANES)))
    nearest = splat(np.inf)
    lanes = 0
    for query in range(LANES):
        distance = distance_to_children(
            boxes,
            node,
            load_splat(group, query),
            load_splat(group, LANES + query),
            load_splat(group, 2 * LANES + query),
        )
        reach = load_splat(group, 3 * LANES + query)
        lanes |= lanes_at_most(distance, reach)
        # Only queries that still need a box say how soon it is due.
        nearest = where_at_most(distance, reach, minimum(nearest, distance), nearest)
    store(keys, 0, make_keys(nearest, load(lowest_rows, node * LANES)))
    floor = size
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        at = size
        while at > floor and priorities[at - 1] < keys[lane]:
            waiting[at], priorities[at] = waiting[at - 1], priorities[at - 1]
            at -= 1
        waiting[at], priorities[at] = 8 * node + 1 + lane, keys[lane]
        size += 1
    return size


@kernel()
def _search_cloud(
    queries: Any,
    order: Any,
    ranks: int,
    search: Any,
    places: Any,
    spare: int,
    boxes: Any,
    lowest_rows: Any,
    leaf_points: Any,
    leaf_rows: Any,
) -> None:
    k, rows, distances = search[_K], integers(search[_ROWS]), floats(search[_DISTANCES])
    group = np.empty((4, LANES), np.float32)  # the queries' x, y, z and squared reach
    best = np.empty((ranks, LANES), np.float64)
    lengths = np.empty((ranks, LANES), np.float32)
    found = np.empty((LEAF + 3, LANES), np.float64)
    waiting = np.empty(_STACK, np.int64)
    stack = (waiting, np.empty(_STACK, np.float64), np.empty(LANES, np.float64))

    for start in range(0, len(order), LANES):
        members = min(LANES, len(order) - start)
        for lane in range(LANES):
            query = np.uint64(order[start + min(lane, members - 1)])
            for axis in range(3):
                group[axis, lane] = queries[query, axis]
        for rank in range(ranks):
            store(best, rank * LANES, make_keys(splat(np.inf), load(_NO_ROW, 0)))

        size = _push_children(np.int64(0), group, boxes, lowest_rows, best, stack, np.int64(0))
        while size:
            size -= 1
            child = waiting[size]
            if not _may_improve(child, group, boxes, lowest_rows, best):
                continue
            if child < len(boxes):
                size = _push_children(child, group, boxes, lowest_rows, best, stack, size)
            else:
                _scan_leaf(child - len(boxes), group, leaf_points, leaf_rows, best, found)

        for rank in range(ranks if search[_DISTANCES] else 0):
            store(lengths, rank * LANES, sqrt(key_values(load(best, rank * LANES))))
        for lane in range(members):
            query = np.uint64(order[start + lane])
            at = (places[query] if len(places) else np.int64(query)) * k
            for rank in range(ranks):
                row = key_tag(best[rank, lane])
                rows[at + rank] = places[np.uint64(row)] if len(places) and row >= 0 else row
            for rank in range(ranks, k):
                rows[at + rank] = spare
            for rank in range(k if search[_DISTANCES] else 0):
                distances[at + rank] = lengths[rank, lane] if rank < ranks else np.inf


@Parallel
def _search(
    _: int,
    __: int,
    searches: Any,
    claimed: Any,
    offsets: Any,
    queries: Any,
    query_offsets: Any,
    order: Any,
    places: Any,
    *index: Any,
) -> None:
    for number, search in enumerate(searches):
        cloud = search[_QUERIES]
        begin, end = query_offsets[cloud], query_offsets[cloud + search[_CLOUDS]]
        start = stop = end
        while True:
            if start == stop:
                start = begin + count_up(claimed, number) * _CHUNK
                stop = min(start + _CHUNK, end)
            if start >= end:
                break
            while query_offsets[cloud + 1] <= start:
                cloud += 1
            source, last = search[_SOURCES] + cloud - search[_QUERIES], query_offsets[cloud + 1]
            ranks = max(min(search[_K], offsets[source + 1] - offsets[source]), 1)
            spare = places[offsets[source]] if search[_PADS] else -1
            tree = cloud_tree(source, *index)
            _search_cloud(
                queries, order[start : min(stop, last)], ranks, search, places, spare, *tree
            )
            start = min(stop, last)


class Search(NamedTuple):
    """Each of `clouds` clouds of queries looks in one cloud of the index."""

    first_source: int
    first_queries: int
    clouds: int
    k: int
    rows: int  # the address of the result
    distances: int  # the same, or 0 for none
    pads_with_first: bool = False


def run_searches(
    searches: Sequence[Search],
    count: int,
    index: Index,
    offsets: Rows,
    queries: Floats,
    query_offsets: Rows,
    order: Rows,
    places: Rows = _NO_PLACES,
) -> None:
    """Answer `count` queries in all, taking each cloud's in `order`.

    With `places`, the queries are the index's own points, and results number them by place.
    """
    table, claimed = np.array(searches, np.int64), np.zeros(len(searches), np.int64)
    arguments = table, claimed, offsets, queries, query_offsets, order, places
    _search(count, *arguments, *index, grain=_GRAIN)


def knn(
    points: Floats, offsets: Rows, queries: Floats, query_offsets: Rows, k: int
) -> tuple[Rows, Floats]:
    order = curve_order(points, offsets)
    index = build_index(points, offsets, order)
    same_points = points.__array_interface__ == queries.__array_interface__
    if not (same_points and np.array_equal(offsets, query_offsets)):
        order = curve_order(queries, query_offsets)
    rows = np.empty((len(queries), k), np.int64)
    distances = np.empty((len(queries), k), np.float32)
    search = Search(0, 0, len(offsets) - 1, k, address(rows), address(distances))
    run_searches([search], len(queries), index, offsets, queries, query_offsets, order)
    return rows, distances
