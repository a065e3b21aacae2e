"""Exact farthest point sampling that visits only the leaves a new pick can change."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .index import LEAF, build_index, cloud_tree, distance_to_children, squared_length
from .ordering import curve_order
from .scanning import scan_clouds
from .simd import (
    LANES,
    first_lane,
    invert,
    key_tag,
    key_values,
    lanes_below,
    largest,
    load,
    load_splat,
    make_keys,
    maximum,
    minimum,
    splat,
    store,
    where_at_most,
)
from .threads import Parallel

_MOST_SCANNED = 1536  # points in a cloud; the index pays off above this


@kernel(_nrt=False)
def _update_leaf(
    leaf: int, x: Any, y: Any, z: Any, leaf_points: Any, leaf_rows: Any, nearest: Any
) -> float:
    """Bring a leaf's distances up to date with a pick; return its farthest point's key."""
    farthest = make_keys(splat(0), invert(load(leaf_rows, leaf * LEAF)))
    for slot in range(0, LEAF, LANES):
        at = leaf * 3 * LEAF + slot
        distance = squared_length(
            load(leaf_points, at) - x,
            load(leaf_points, at + LEAF) - y,
            load(leaf_points, at + 2 * LEAF) - z,
        )
        distance = minimum(distance, load(nearest, leaf * LEAF + slot))
        store(nearest, leaf * LEAF + slot, distance)
        # Rows are inverted so that the largest key is the lowest row among ties.
        keys = make_keys(distance, invert(load(leaf_rows, leaf * LEAF + slot)))
        farthest = maximum(farthest, keys)
    return largest(farthest)


@kernel()
def _sample_cloud(
    points: Any, picks: Any, boxes: Any, lowest_rows: Any, leaf_points: Any, leaf_rows: Any
) -> None:
    nodes = len(boxes)
    nearest = np.empty(leaf_rows.size, np.float32)  # each point's squared distance to the picks
    for at in range(0, leaf_rows.size, LANES):
        x = load(leaf_points, at // LEAF * 3 * LEAF + at % LEAF)
        store(nearest, at, where_at_most(splat(np.inf), x, splat(0), splat(np.inf)))
    farthest = np.empty(nodes * LANES, np.float64)  # the key under child c, at c - 1
    for at in range(0, nodes * LANES, LANES):
        low_x = load(boxes, at * 6)
        reach = where_at_most(splat(np.inf), low_x, splat(0), splat(np.inf))
        store(farthest, at, make_keys(reach, invert(load(lowest_rows, at))))
    touched = np.empty(nodes + 1, np.int64)
    touched_leaves = np.empty(len(leaf_rows) + 1, np.int64)

    pick = np.int64(picks[0])
    for number in range(1, len(picks)):
        x = load_splat(points, 3 * pick)
        y = load_splat(points, 3 * pick + 1)
        z = load_splat(points, 3 * pick + 2)
        touched[0] = 0
        done, count, leaf_count = np.uint64(0), np.uint64(1), np.uint64(0)
        while done < count:
            node = touched[done]
            done += np.uint64(1)
            reach = key_values(load(farthest, node * LANES))
            lanes = lanes_below(distance_to_children(boxes, node, x, y, z), reach)
            while lanes:
                child = 8 * node + 1 + first_lane(lanes)
                lanes &= lanes - 1
                # Written to both lists and kept in one: a branch here would be mispredicted.
                touched[count] = touched_leaves[leaf_count] = child
                count += np.uint64(child < nodes)
                leaf_count += np.uint64(child >= nodes)
        for child in touched_leaves[:leaf_count]:
            key = _update_leaf(child - nodes, x, y, z, leaf_points, leaf_rows, nearest)
            farthest[np.uint64(child - 1)] = key
        for at in range(np.int64(count) - 1, 0, -1):
            node = touched[np.uint64(at)]
            farthest[np.uint64(node - 1)] = largest(load(farthest, node * LANES))
        # The floor keeps a cloud of NaN, which compares with nothing, inside the array.
        pick = max(np.int64(~key_tag(largest(load(farthest, 0)))), 0)
        picks[number] = pick


@Parallel
def _sample_clouds(
    first: int, last: int, points: Any, offsets: Any, sample_offsets: Any, picks: Any, *index: Any
) -> None:
    for cloud in range(first, last):
        own = picks[sample_offsets[cloud] : sample_offsets[cloud + 1]]
        if len(own):
            own[0] = offsets[cloud]
            _sample_cloud(points, own, *cloud_tree(cloud, *index))


def farthest_point_sample(
    points: NDArray[np.float32], offsets: NDArray[np.int64], sample_offsets: NDArray[np.int64]
) -> NDArray[np.int64]:
    picks = np.empty(sample_offsets[-1], np.int64)
    batch = len(offsets) - 1, points, offsets, sample_offsets, picks
    if all(end - start <= _MOST_SCANNED for start, end in pairwise(offsets.tolist())):
        scan_clouds(*batch, grain=1)
    else:
        index = build_index(points, offsets, curve_order(points, offsets))
        _sample_clouds(*batch, *index, grain=1)
    return picks
