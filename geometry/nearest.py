"""Neighbour search within one cloud."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops

Cloud = NDArray[np.float32] | Tensor


def nearest_points(points: Cloud, queries: Cloud, k: int) -> tuple[Tensor, Tensor]:
    """`ops.knn` for a single cloud: each query's (k,) rows of `points`, and their distances."""
    offsets, query_offsets = torch.tensor([0, len(points)]), torch.tensor([0, len(queries)])
    return ops.knn(torch.as_tensor(points), offsets, torch.as_tensor(queries), query_offsets, k)
