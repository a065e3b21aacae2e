"""The plan of a Point Transformer v2: grid pooling and neighbours, from coordinates alone."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import ops
from .clusters import cloud_of_rows, cluster_maxima, group_equal


class Cells(NamedTuple):
    """One resolution of a batch. A table that no layer reads is empty."""

    points: Tensor  # (n, 3)
    neighbours: Tensor  # (n, k) rows of this level, nearest first
    clusters: Tensor  # the row here of each row of the level before
    coarser_rows: Tensor  # (n, 3) rows of the level after
    coarser_distances: Tensor  # (n, 3)


def _corners(points: Tensor, clouds: Tensor, bounds: Tensor) -> Tensor:
    """Each cloud's least coordinates. A GPU would reduce a whole segment on one thread."""
    if points.is_cpu:
        return torch.segment_reduce(points, "min", offsets=bounds, unsafe=True)
    return -cluster_maxima(-points, clouds, len(bounds) - 1)


def _pool(points: Tensor, offsets: Tensor, size: float) -> tuple[Tensor, Tensor, Tensor]:
    """The occupied cells' mean points and offsets, sorted by z, y and x, and each point's cell."""
    clouds = cloud_of_rows(offsets, points.device)
    bounds = ops.upload(offsets, points.device)
    corners = _corners(points, clouds, bounds)
    # By a tensor, because a GPU would multiply by a number's inverse, which rounds differently.
    cells = ((points - corners.index_select(0, clouds)) / points.new_full([1], size)).long()
    spans: list[int] = (cells.amax(dim=0) + 1).tolist()
    if float(len(offsets)) * spans[0] * spans[1] * spans[2] >= 2.0**63 or min(spans) < 1:
        raise ValueError("the points are spread too widely for the network's grid")
    keys = ((clouds * spans[2] + cells[:, 2]) * spans[1] + cells[:, 1]) * spans[0] + cells[:, 0]
    clusters, order, starts = group_equal(keys)
    members = torch.cat([starts, bounds[-1:]])
    means = torch.segment_reduce(
        points.index_select(0, order), "mean", offsets=members, unsafe=True
    )
    return means, torch.searchsorted(starts, bounds).cpu(), clusters


class Partition(nn.Module):
    """Pools the points into levels and finds their neighbours, each once for all layers."""

    def __init__(self, sizes: list[float], neighbours: list[int], interpolates: bool) -> None:
        super().__init__()
        self.sizes = sizes
        self.neighbours = neighbours
        self.interpolates = interpolates

    def forward(self, points: Tensor, offsets: Tensor, cells: Tensor | None = None) -> list[Cells]:
        nothing = points.new_empty(0, dtype=torch.int64)
        clouds, bounds, clusters = [points], [offsets], [nothing]
        for size in self.sizes:
            means, kept, cluster = _pool(clouds[-1], bounds[-1], size)
            clouds.append(means)
            bounds.append(kept)
            clusters.append(cluster)

        levels: list[Cells] = []
        for level, k in enumerate(self.neighbours):
            here, own = clouds[level], bounds[level]
            coarser = (nothing, points.new_empty(0))
            if self.interpolates and level + 1 < len(clouds):
                coarser = ops.knn(clouds[level + 1], bounds[level + 1], here, own, 3)
            neighbours = ops.knn(here, own, here, own, k)[0]
            levels.append(Cells(here, neighbours, clusters[level], coarser[0], coarser[1]))
        return levels
