import numpy as np
import pytest
import torch

from benchmarks.inputs import cloud
from pointserve.geometry.nearest import nearest_points, three_nearest


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [2, 8, 300])
@pytest.mark.parametrize("kind", ["surface", "ties", "volume", "far", "line", "one place"])
def test_a_shared_search_finds_what_each_querys_own_would(kind, count, seed):
    queries = cloud("object", 30 * count, seed)
    if kind == "ties":
        queries = (queries * 16).round() / 16
    elif kind == "volume":
        queries = np.random.default_rng(seed).uniform(-1, 1, queries.shape).astype(np.float32)
    elif kind in ("line", "one place"):
        queries[:, kind == "line" :] = 0.25
    points = queries[:count].copy()
    if kind == "far":
        queries[::7] *= 1e6
    found, expected = three_nearest(points, queries), nearest_points(points, queries, 3)
    assert torch.equal(found[0], expected[0])
    assert torch.equal(found[1], expected[1])
