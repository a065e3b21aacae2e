"""Sampling and neighbour search within one cloud.

These call the CPU's kernels on arrays: PyTorch's checks and dispatch weigh on a small file.
"""

import numpy as np
from numpy.typing import NDArray

from ..ops.cpu import neighbours, sampling, shortlists

Cloud = NDArray[np.float32]
Neighbours = tuple[NDArray[np.int64], NDArray[np.float32]]  # rows, and their distances

_CROWDED = 24  # queries a point, from which those in one cell share a search


def _packed(cloud: Cloud) -> tuple[Cloud, NDArray[np.int64]]:
    """A batch of one. The kernels trust their input."""
    cloud = np.require(cloud, np.float32, ["C", "A", "W"])
    if cloud.shape[1:] != (3,) or not np.isfinite(cloud).all():
        raise ValueError("points must be finite, and of shape (N, 3)")
    return cloud, np.array([0, len(cloud)], np.int64)


def spread_rows(points: Cloud, most: int) -> NDArray[np.int64]:
    """The rows of up to `most` distinct points, evenly spread."""
    wanted = np.array([0, min(len(points), most)], np.int64)
    picks = sampling.farthest_point_sample(*_packed(points), wanted)
    return picks[: 1 + np.count_nonzero(picks)]  # Row 0 repeats once only duplicates are left.


def nearest_points(points: Cloud, queries: Cloud, k: int) -> Neighbours:
    """`ops.knn` for a single cloud: each query's (k,) rows of `points`, and their distances."""
    batch = _packed(points)
    return neighbours.knn(*batch, *(batch if queries is points else _packed(queries)), k)


def three_nearest(points: Cloud, queries: Cloud) -> Neighbours:
    """`nearest_points` for k = 3, sooner where many queries lie by a surface in the unit ball."""
    if len(points) < shortlists.SHORTLIST or len(queries) < _CROWDED * len(points):
        return nearest_points(points, queries, 3)
    return shortlists.three_nearest(_packed(points)[0], _packed(queries)[0])


def warm_up() -> None:
    queries = np.random.default_rng(0).random((2 * shortlists.GRAIN, 3), np.float32)
    for count in (_CROWDED * shortlists.SHORTLIST, len(queries)):  # on one thread, then on several
        three_nearest(queries[: shortlists.SHORTLIST], queries[:count])
