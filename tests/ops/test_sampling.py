import pytest
import torch

from pointserve.ops import farthest_point_sample, farthest_point_sample_naive
from pointserve.ops.cpu import sampling

from .backends import Backend
from .clouds import KINDS, batch, offsets_of, random_batch, strided


def assert_same_picks(backend, points, offsets, sample_offsets):
    picks = backend.run(farthest_point_sample, points, offsets, sample_offsets)
    assert picks.tolist() == farthest_point_sample_naive(points, offsets, sample_offsets).tolist()


def test_twin_on_a_line():
    points = torch.tensor([[x, 0.0, 0.0] for x in (4, 0, 8, 5, 2, 6, 20, 21)])
    picks = farthest_point_sample_naive(points, offsets_of([6, 2]), offsets_of([6, 1]))
    # 0 and 8 tie at four from the start, then 2 and 6 at two: the lower row goes first.
    assert picks.tolist() == [0, 1, 2, 4, 5, 3, 6]


@pytest.mark.parametrize("kind", KINDS)
def test_uneven_batch(backend, kind):
    sizes = [backend.largest, 1, 33, 0, 2, 64]
    counts = [backend.largest // 4, 1, 33, 0, 0, 17]
    assert_same_picks(backend, *batch(kind, sizes), offsets_of(counts))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("most_scanned", [0, 2000])
def test_small_clouds_get_the_same_picks_with_and_without_an_index(monkeypatch, kind, most_scanned):
    monkeypatch.setattr(sampling, "_MOST_SCANNED", most_scanned)
    sizes, counts = [1000, 1, 31, 0, 32, 33, 100], [250, 1, 31, 0, 0, 33, 100]
    assert_same_picks(Backend(largest=1000), *batch(kind, sizes), offsets_of(counts))


@pytest.mark.parametrize("size", [40, 3000])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 3e38])
def test_unchecked_coordinates_give_rows_that_exist(size, value):
    points, offsets = batch("sphere", [size, size])
    points[size::3, 1] = value
    picks = torch.ops.pointserve.farthest_point_sample(points, offsets, offsets // 4)
    assert picks.min() >= 0
    assert picks.max() < len(points)


@pytest.mark.parametrize("seed", range(12))
def test_random_batch(backend, seed):
    points, offsets = random_batch(seed, backend.largest // 2)
    counts = (offsets.diff() // (1 + seed % 4)).tolist()
    assert_same_picks(backend, points, offsets, offsets_of(counts))


def test_first_point_repeats_once_only_copies_remain(backend):
    points = torch.tensor([[1.0, 0, 0], [2, 0, 0], [2, 0, 0], [1, 0, 0]])
    picks = backend.run(farthest_point_sample, points, offsets_of([4]), offsets_of([4]))
    assert picks.tolist() == [0, 1, 0, 0]


def test_strided_input(backend):
    points, offsets = batch("sphere", [100, 70])
    assert_same_picks(backend, strided(points), strided(offsets), strided(offsets // 4))


def test_no_clouds(backend):
    assert_same_picks(backend, torch.empty(0, 3), offsets_of([]), offsets_of([]))
