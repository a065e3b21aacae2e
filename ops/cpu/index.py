"""The spatial index: curve-ordered leaves under an eight-way tree of bounding boxes.

Each cloud's tree is numbered like a heap: node n has children 8n+1 to 8n+8, and the numbers
from the cloud's node count upwards are leaves. One vector holds a coordinate of all eight
children's boxes. Unused places hold infinite coordinates and row -1.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .ordering import cloud_grain
from .simd import LANES, load, maximum, minimum, splat
from .simd import largest as largest_lane
from .simd import smallest as smallest_lane
from .threads import Parallel

LEAF = 32  # points


class Index(NamedTuple):
    """The trees of a batch. Cloud b's leaves start at `7 * node_offsets[b] + b`."""

    node_offsets: NDArray[np.int64]  # (B+1,)
    boxes: NDArray[np.float32]  # (nodes, 6, 8): the children's low x, y, z, then high x, y, z
    lowest_rows: NDArray[np.int32]  # (nodes, 8): the lowest row under each child
    leaf_points: NDArray[np.float32]  # (leaves, 3, LEAF)
    leaf_rows: NDArray[np.int32]  # (leaves, LEAF)


@kernel(_nrt=False)
def squared_length(x: Any, y: Any, z: Any) -> Any:
    """Rounds as the twins and every other device do."""
    return (x * x + y * y) + z * z


@kernel(_nrt=False)
def gap(low: Any, high: Any, position: Any) -> Any:
    """The way to a box along one axis. After rounding too, no point inside it is nearer."""
    return maximum(maximum(low - position, position - high), splat(0))


@kernel(_nrt=False)
def distance_to_children(boxes: Any, node: int, x: Any, y: Any, z: Any) -> Any:
    """The squared distance from one point to each of a node's eight boxes."""
    at = node * 6 * LANES
    return squared_length(
        gap(load(boxes, at), load(boxes, at + 3 * LANES), x),
        gap(load(boxes, at + LANES), load(boxes, at + 4 * LANES), y),
        gap(load(boxes, at + 2 * LANES), load(boxes, at + 5 * LANES), z),
    )


@kernel()
def cloud_tree(
    cloud: int, node_offsets: Any, boxes: Any, lowest_rows: Any, leaf_points: Any, leaf_rows: Any
) -> Any:
    """One cloud's part of the index's arrays."""
    start, stop = node_offsets[cloud], node_offsets[cloud + 1]
    leaves = slice(7 * start + cloud, 7 * stop + cloud + 1)
    return boxes[start:stop], lowest_rows[start:stop], leaf_points[leaves], leaf_rows[leaves]


@kernel(_nrt=False)
def _build_tree(
    points: Any, order: Any, boxes: Any, lowest_rows: Any, leaf_points: Any, leaf_rows: Any
) -> None:
    nodes, leaves = len(boxes), len(leaf_rows)
    # From left to right, the deepest level's leaves come before those one level up.
    deepest = 1
    while deepest < nodes:
        deepest = 8 * deepest + 1
    for place in range(leaves):
        leaf = (place + deepest - nodes) % leaves
        parent, lane = divmod(nodes + leaf - 1, 8)
        used = min(max(len(order) - place * LEAF, 0), LEAF)
        lowest = np.uint32(0xFFFFFFFF)
        for slot in range(used):
            row = np.uint32(order[place * LEAF + slot])
            lowest = min(lowest, row)
            leaf_rows[leaf, slot] = row
            for axis in range(3):
                leaf_points[leaf, axis, slot] = points[row, axis]
        lowest_rows[parent, lane] = lowest
        for axis in range(3):
            for slot in range(used, LEAF):  # A copy leaves the box as it is.
                leaf_points[leaf, axis, slot] = leaf_points[leaf, axis, 0]
            low, high = splat(np.inf), splat(-np.inf)
            for slot in range(0, used, LANES):
                values = load(leaf_points, (leaf * 3 + axis) * LEAF + slot)
                low, high = minimum(low, values), maximum(high, values)
            boxes[parent, axis, lane] = smallest_lane(low)
            boxes[parent, 3 + axis, lane] = largest_lane(high)
            for slot in range(used, LEAF):
                leaf_points[leaf, axis, slot] = np.inf
                leaf_rows[leaf, slot] = -1
    for node in range(nodes - 1, 0, -1):
        parent, lane = divmod(node - 1, 8)
        for axis in range(3):
            boxes[parent, axis, lane] = smallest_lane(load(boxes, (node * 6 + axis) * LANES))
            boxes[parent, 3 + axis, lane] = largest_lane(load(boxes, (node * 6 + 3 + axis) * LANES))
        lowest = np.uint32(0xFFFFFFFF)
        for child in range(8):
            lowest = min(lowest, np.uint32(lowest_rows[node, child]))
        lowest_rows[parent, lane] = lowest


@Parallel
def _build_trees(first: int, last: int, points: Any, offsets: Any, order: Any, *index: Any) -> None:
    for cloud in range(first, last):
        _build_tree(points, order[offsets[cloud] : offsets[cloud + 1]], *cloud_tree(cloud, *index))


@kernel(_nrt=False)
def _count_nodes(offsets: Any, node_offsets: Any) -> int:
    for cloud in range(len(offsets) - 1):
        leaves = (offsets[cloud + 1] - offsets[cloud] + LEAF - 1) // LEAF
        nodes = max((leaves + 5) // 7, 1)  # n nodes have 7n+1 leaves
        node_offsets[cloud + 1] = node_offsets[cloud] + nodes
    return node_offsets[-1]


def build_index(
    points: NDArray[np.float32], offsets: NDArray[np.int64], order: NDArray[np.int64]
) -> Index:
    """Index every cloud, given its rows in curve order."""
    clouds = len(offsets) - 1
    node_offsets = np.zeros(clouds + 1, np.int64)
    nodes = _count_nodes(offsets, node_offsets)
    index = Index(
        node_offsets,
        np.empty((nodes, 6, LANES), np.float32),
        np.empty((nodes, LANES), np.int32),
        np.empty((7 * nodes + clouds, 3, LEAF), np.float32),
        np.empty((7 * nodes + clouds, LEAF), np.int32),
    )
    _build_trees(clouds, points, offsets, order, *index, grain=cloud_grain(offsets))
    return index
