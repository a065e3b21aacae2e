"""Launches neighbours.cu."""

import torch
from torch import Tensor

from .index import build_index
from .runtime import WARP, program
from .tables import upload


def knn(
    points: Tensor, offsets: Tensor, queries: Tensor, query_offsets: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    rows = queries.new_empty((len(queries), k), dtype=torch.int64)
    distances = queries.new_empty((len(queries), k))
    if len(queries):
        index = build_index(points, offsets.tolist())
        program.spread(
            "find_nearest",
            len(queries) * WARP,
            queries,
            *upload([query_offsets.tolist()], points.device),
            len(offsets) - 1,
            *index,
            k,
            rows,
            distances,
        )
    return rows, distances
