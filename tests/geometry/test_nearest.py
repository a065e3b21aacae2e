import numpy as np
import pytest

from benchmarks.inputs import cloud
from pointserve.geometry.nearest import nearest_points, spread_rows, three_nearest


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
    assert np.array_equal(found[0], expected[0])
    assert np.array_equal(found[1], expected[1])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_point_without_a_place_never_reaches_a_kernel(value):
    good = cloud("object", 100, 0)
    bad = good.copy()
    bad[57, 1] = value
    for points, queries in ((good, bad), (bad, good)):
        with pytest.raises(ValueError, match="finite"):
            nearest_points(points, queries, 3)
    with pytest.raises(ValueError, match="finite"):
        spread_rows(bad, 10)
