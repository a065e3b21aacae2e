"""Pooling over clusters: the rows that share a cell."""

import torch
from torch import Tensor

from ... import ops


def cloud_of_rows(offsets: Tensor, device: torch.device) -> Tensor:
    """The number of each row's cloud."""
    return torch.repeat_interleave(ops.upload(offsets.diff(), device), output_size=int(offsets[-1]))


def group_equal(keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's cluster, the rows sorted by key, and where each cluster starts among those."""
    keys, order = keys.sort(stable=True)
    starts = torch.ones_like(keys, dtype=torch.bool)
    starts[1:] = keys[1:] != keys[:-1]
    clusters = torch.empty_like(order).scatter_(0, order, starts.cumsum(0) - 1)
    return clusters, order, starts.nonzero()[:, 0]


def cluster_maxima(features: Tensor, clusters: Tensor, count: int) -> Tensor:
    """The (count, C) largest values of each cluster's rows."""
    lowest = features.new_full((count, features.shape[1]), -torch.inf)
    return lowest.scatter_reduce(0, clusters[:, None].expand_as(features), features, "amax")
