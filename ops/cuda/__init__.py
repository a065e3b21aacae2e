"""The ops on an NVIDIA GPU. Importing this compiles nothing and needs no GPU."""

from collections.abc import Callable
from typing import Any

from . import cells, fused, grouping, neighbours, products, sampling

# Each takes the op's arguments, contiguous, with the tensors' GPU as the current device.
KERNELS: dict[str, Callable[..., Any]] = {
    "farthest_point_sample": sampling.farthest_point_sample,
    "knn": neighbours.knn,
    "group": grouping.group,
    "interpolate": grouping.interpolate,
    "pool_neighbours": fused.pool_neighbours,
    "vector_attention": fused.vector_attention,
    "grouped_attention": fused.grouped_attention,
    "linear": products.linear,
    "add_layer_norm": products.add_layer_norm,
    "sparse_convolution": products.sparse_convolution,
    "patch_attention": products.patch_attention,
    "adjacent_cells": cells.adjacent_cells,
    "curve_orders": cells.curve_orders,
}
