"""Exact nearest neighbours: eight nearby queries walk the tree together, one in each lane."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..jit import kernel
from . import wide
from .index import LEAF, Index, build_index, cloud_tree, distance_to_children, gap, squared_length
from .ordering import curve_order
from .program import Floats, Rows, address
from .raw import count_up, floats, integers
from .simd import (
    LANES,
    count_lanes,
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
_FLOORS = np.repeat([0, np.inf], LANES)  # under every key, and over every key
_NO_PLACES = np.empty(0, np.int64)
_CHUNK = 256  # Queries that a thread claims at once.
_GRAIN = 256  # Queries that make a thread worth waking.
# The columns of a table of searches, in each of which some clouds of queries look in as many
# clouds of the index: the first of those and of these, their number, k, the addresses of the rows
# and of the distances (0 for none), and whether a spare slot takes its cloud's first point.
_SOURCES, _QUERIES, _CLOUDS, _K, _ROWS, _DISTANCES, _PADS = range(7)


@kernel(_nrt=False, forceinline=True)
def _next_key(near: int, leaf: int, group: Any, leaf_points: Any, leaf_rows: Any) -> Any:
    """Each query's key for the first of a leaf's `near` points; if there is none, a last key."""
    slot = first_lane(near | 1 << LEAF - 1)
    at = leaf * 3 * LEAF + slot
    distance = squared_length(
        load_splat(leaf_points, at) - load(group, 0),
        load_splat(leaf_points, at + LEAF) - load(group, LANES),
        load_splat(leaf_points, at + 2 * LEAF) - load(group, 2 * LANES),
    )
    keys = make_keys(distance, load_splat(leaf_rows, leaf * LEAF + slot))
    return maximum(keys, load(_FLOORS, (near == 0) * LANES))


@kernel(_nrt=False)
def _scan_leaf(leaf: int, group: Any, leaf_points: Any, leaf_rows: Any, best: Any) -> None:
    """Merge a leaf's points into `best`, each query's keys so far in rising order."""
    like, at, near = wide.zeros(LEAF), leaf * 3 * LEAF, 0
    for query in range(LANES):
        distance = squared_length(
            wide.load(like, leaf_points, at) - wide.fill(like, group[0, query]),
            wide.load(like, leaf_points, at + LEAF) - wide.fill(like, group[1, query]),
            wide.load(like, leaf_points, at + 2 * LEAF) - wide.fill(like, group[2, query]),
        )
        near |= lanes_at_most(distance, wide.fill(like, group[3, query]))
    while near:  # Four at a time share each load and store.
        second = near & near - 1
        third = second & second - 1
        fourth = third & third - 1
        a = _next_key(near, leaf, group, leaf_points, leaf_rows)
        b = _next_key(second, leaf, group, leaf_points, leaf_rows)
        c = _next_key(third, leaf, group, leaf_points, leaf_rows)
        d = _next_key(fourth, leaf, group, leaf_points, leaf_rows)
        near = fourth & fourth - 1
        for rank in range(0, best.size, LANES):
            kept = load(best, rank)
            kept, a = minimum(kept, a), maximum(kept, a)
            kept, b = minimum(kept, b), maximum(kept, b)
            kept, c = minimum(kept, c), maximum(kept, c)
            kept, d = minimum(kept, d), maximum(kept, d)
            store(best, rank, kept)
    store(group, 3 * LANES, key_values(load(best, best.size - LANES)))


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
    waiting, keys = stack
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
    priorities = make_keys(nearest, load(lowest_rows, node * LANES))
    store(keys, 0, priorities)
    lanes &= lanes_below(priorities, make_keys(splat(np.inf), load(_NO_ROW, 0)))  # not empty ones
    left = lanes
    while left:  # No two keys are equal, so counting sorts them, with no branch to mispredict.
        lane = first_lane(left)
        left &= left - 1
        later = lanes & lanes_below(load_splat(keys, lane), priorities)
        waiting[size + count_lanes(later)] = 8 * node + 1 + lane
    return size + count_lanes(lanes)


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
    waiting = np.empty(_STACK, np.int64)
    stack = (waiting, np.empty(LANES, np.float64))

    next_home = 0
    for start in range(0, len(order), LANES):
        members = min(LANES, len(order) - start)
        for lane in range(LANES):
            query = np.uint64(order[start + min(lane, members - 1)])
            for axis in range(3):
                group[axis, lane] = queries[query, axis]
        for rank in range(ranks):
            store(best, rank * LANES, make_keys(splat(np.inf), load(_NO_ROW, 0)))

        store(group, 3 * LANES, splat(np.inf))

        # The leaf nearest to the previous query comes first. It bounds the search, so that the
        # walk from the root passes few boxes.
        home = next_home
        if home:
            _scan_leaf(home - len(boxes), group, leaf_points, leaf_rows, best)
        size = _push_children(np.int64(0), group, boxes, lowest_rows, best, stack, np.int64(0))
        while size:
            size -= 1
            child = waiting[size]
            if child == home or not _may_improve(child, group, boxes, lowest_rows, best):
                continue
            if child < len(boxes):
                size = _push_children(child, group, boxes, lowest_rows, best, stack, size)
            else:
                nearest = best[0, LANES - 1]
                _scan_leaf(child - len(boxes), group, leaf_points, leaf_rows, best)
                next_home = child if best[0, LANES - 1] < nearest else next_home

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


def run_searches(
    searches: Sequence[tuple[int, ...]],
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
    if not (same_points and offsets.tobytes() == query_offsets.tobytes()):
        order = curve_order(queries, query_offsets)
    rows = np.empty((len(queries), k), np.int64)
    distances = np.empty((len(queries), k), np.float32)
    search = 0, 0, len(offsets) - 1, k, address(rows), address(distances), False
    run_searches([search], len(queries), index, offsets, queries, query_offsets, order)
    return rows, distances
