"""Builds the spatial index of ops/cpu/index.py on the GPU, without reading anything back."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ..curve import HILBERT_STEPS
from .runtime import WARP, holding, program
from .tables import upload

_LEAF = WARP  # points
_KEY_BITS = 63
_UNSORTED = 8 * _LEAF  # Up to here a tree is one node, and order would save little.
_SORTED_ONCE = 16_384  # Up to here even a cloud that crowds into one cell is searched quickly.


class Index(NamedTuple):
    """The trees of a batch, in the order that the kernels take them."""

    node_offsets: Tensor  # (B+1,) int64
    boxes: Tensor  # (nodes, 6, 8)
    lowest_rows: Tensor  # (nodes, 8) int32
    leaf_points: Tensor  # (leaves, 3, 32)
    leaf_rows: Tensor  # (leaves, 32) int32


# Each index with its points, so that no others can take their address.
_built: ContextVar[dict[tuple[int, ...], tuple[Tensor, Index]] | None] = ContextVar(
    "built", default=None
)


def reusing_indexes() -> AbstractContextManager[None]:
    """While this is open, each cloud is indexed once, so none may be changed in place."""
    return holding(_built, {})


def node_count(points: int) -> int:
    """A tree of n nodes has 7n+1 leaves."""
    return max((-(-points // _LEAF) + 5) // 7, 1)


@cache
def _curve_steps(device: torch.device) -> Tensor:
    return torch.from_numpy(HILBERT_STEPS.astype("int16")).to(device)


def _sort_groups(
    points: Tensor, order: Tensor, groups: Tensor, group_count: int
) -> tuple[Tensor, Tensor]:
    """Sort each run of `order` with one number in `groups`, in its own box. Also give the keys."""
    count = len(order)
    bits = (_KEY_BITS - (group_count - 1).bit_length()) // 6 * 2
    bounds = points.new_zeros((group_count, 6), dtype=torch.int32)
    program.spread("bound_groups", count, points, order, groups, count, bounds)
    keys, steps = torch.empty_like(order), _curve_steps(points.device)
    program.spread("place_on_curve", count, points, order, groups, count, bounds, steps, bits, keys)
    keys, places = keys.sort(stable=True)
    return order.index_select(0, places), keys


def curve_order(points: Tensor, offsets: Tensor, sizes: list[int]) -> Tensor:
    """The rows of each cloud along the curve. Results never depend on it; speed does."""
    order = torch.arange(len(points), device=points.device)
    if max(sizes) > _UNSORTED:
        clouds = torch.bucketize(order, offsets[1:], right=True)
        order, keys = _sort_groups(points, order, clouds, len(sizes))
        if max(sizes) > _SORTED_ONCE:
            # One far outlier puts all the rest in a single cell, so each cell is sorted again.
            cells = (keys.diff(prepend=keys[:1]) != 0).cumsum(0)
            order, _ = _sort_groups(points, order, cells, len(points))
    return order


def build_index(points: Tensor, bounds: list[int]) -> Index:
    """Index one or more clouds, which lie between `bounds`."""
    if (built := _built.get()) is None:
        return _build(points, bounds)
    if (key := (points.data_ptr(), *bounds)) not in built:
        built[key] = points, _build(points, bounds)
    return built[key][1]


def _build(points: Tensor, bounds: list[int]) -> Index:
    sizes = [stop - start for start, stop in pairwise(bounds)]
    node_bounds = [0, *accumulate(map(node_count, sizes))]
    leaf_bounds = [7 * nodes + cloud for cloud, nodes in enumerate(node_bounds)]
    offsets, leaf_offsets, node_offsets = upload([bounds, leaf_bounds, node_bounds], points.device)
    nodes, leaves = node_bounds[-1], leaf_bounds[-1]
    index = Index(
        node_offsets,
        points.new_empty((nodes, 6, 8)),
        points.new_empty((nodes, 8), dtype=torch.int32),
        points.new_empty((leaves, 3, _LEAF)),
        points.new_empty((leaves, _LEAF), dtype=torch.int32),
    )
    order = curve_order(points, offsets, sizes)
    program.spread(
        "fill_leaves", leaves * WARP, points, order, offsets, leaf_offsets, len(sizes), *index
    )
    if nodes > len(sizes):
        program.launch("enclose_nodes", len(sizes), 256, node_offsets, *index[1:3])
    return index
