"""Launches sampling.cu."""

import torch
from torch import Tensor

from .index import build_index, node_count
from .runtime import WARP, program
from .tables import upload

_MOST_WARPS = 16  # as in sampling.cu


def farthest_point_sample(points: Tensor, offsets: Tensor, sample_offsets: Tensor) -> Tensor:
    bounds, sample_bounds = offsets.tolist(), sample_offsets.tolist()
    picks = points.new_empty(sample_bounds[-1], dtype=torch.int64)
    if not len(picks):
        return picks
    index = build_index(points, bounds)
    nearest = torch.empty_like(index.leaf_rows, dtype=torch.float32)
    farthest = torch.empty_like(index.lowest_rows, dtype=torch.int64)
    warps = min(node_count(int(offsets.diff().max())), _MOST_WARPS)
    program.launch(
        "sample_farthest",
        len(bounds) - 1,
        warps * WARP,
        points,
        *upload([bounds, sample_bounds], points.device),
        *index,
        nearest,
        farthest,
        picks,
    )
    return picks
