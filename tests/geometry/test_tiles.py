"""What a tiled model sees of a scan, and how its answers reach the rows."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pointserve.geometry import InputError, Shape
from pointserve.geometry.examples import example_shape
from pointserve.geometry.prepare import prepare
from pointserve.geometry.samples import Hints, Tally
from pointserve.geometry.specs import TILE_FEATURES, ObjectPreparation, ScenePreparation
from pointserve.geometry.surroundings import surroundings
from pointserve.geometry.tiling import Tiling
from tests.allocations import traced

from .villages import village

PLAIN = ScenePreparation(voxel_size=1.25, tile_size=64)
FULL = replace(PLAIN, features=TILE_FEATURES)
POINTS, LABELS = village(100, 2)


def samples(points, spec=PLAIN, **hints):
    prepared = prepare(Shape(points), spec, Hints(**hints))
    made = list(prepared)
    assert prepared.count == len(made)
    return made


def features_by_row(points, **hints):
    out = np.empty((len(points), FULL.channels), np.float32)
    for sample in samples(points, FULL, **hints):
        out[sample.slots] = sample.features[: len(sample.slots)]
    return out


@pytest.mark.parametrize("margin", [0, 0.2, 0.7, 1])
def test_tiling_is_that_of_a_plain_search(margin):
    x, y = np.random.default_rng(0).normal(0, 2, (2, 500))
    tiling = Tiling(x, y, margin)
    assert tiling.places.tolist() == np.unique(np.floor([x, y]).T, axis=0).tolist()
    for tile, corner in enumerate(tiling.places):
        gaps = np.abs(np.stack([x, y], axis=1) - corner - 0.5).max(axis=1) - 0.5
        own, around = tiling.rows(tile)
        assert own.tolist() == np.flatnonzero(gaps < 0).tolist()
        assert around.tolist() == np.flatnonzero((gaps > 0) & (gaps < margin)).tolist()


@pytest.mark.parametrize("limits", [{}, {"tile_points": 1000}, {"tile_voxels": 700}])
def test_each_row_votes_once_in_samples_of_bounded_size(limits):
    spec = replace(PLAIN, **limits)
    made = samples(POINTS, spec)
    assert (len(made) == 4) == (not limits)
    assert sorted(np.concatenate([sample.slots for sample in made])) == list(range(len(POINTS)))
    for sample in made:
        assert len(sample.points) <= spec.tile_points
        assert len(np.unique(sample.cells, axis=0)) <= 1.1 * spec.tile_voxels
        inside = np.abs(sample.points[:, :2]).max(axis=1) <= 32
        assert inside.tolist() == [row < len(sample.slots) for row in range(len(inside))]
        assert 32 + 11 < np.abs(sample.points[:, :2]).max() <= 32 + 12


def test_labels_reach_their_rows_and_faces():
    torus = example_shape(PLAIN, 3000)
    points = torus.points.copy()
    points[5] = np.nan
    shape = replace(torus, points=points, skipped=np.arange(len(points)) == 9)
    prepared = prepare(shape, replace(PLAIN, features=("color",)), Hints(units=1))
    tally = Tally(prepared, 3, whole_shape=False)
    for sample in reversed(list(prepared)):
        tally.add(sample, torch.from_numpy(sample.features))
    labels, confidence = prepared.carry(tally.probabilities(), "points")
    expected = shape.colors.argmax(axis=1)
    expected[[5, 9]] = -1
    assert prepared.count > 4 and labels.tolist() == expected.tolist()
    assert (confidence == 0).tolist() == (expected < 0).tolist()
    broken = np.isin(shape.face_vertices.reshape(-1, 4), [5, 9]).any(axis=1)
    assert (prepared.carry(tally.probabilities(), "faces")[0] < 0).tolist() == broken.tolist()


@pytest.mark.parametrize(
    ("points", "hints"),
    [
        (POINTS + np.array([652_431.7, 6_862_035.2, 1835.9]), {}),
        (POINTS / 0.3048, {"units": 0.3048}),
        (POINTS[:, [0, 2, 1]] * (1, 1, -1), {"up": "y"}),
    ],
)
def test_origin_units_and_up_do_not_change_the_features(points, hints):
    same = np.abs(features_by_row(points, **hints) - features_by_row(POINTS)).max(axis=1) < 0.01
    assert same.mean() > 0.995  # Rounding can swap two neighbours at nearly one distance.


def test_stray_points_cost_a_sample_each_and_change_nothing():
    above_and_below = [[30, 30, -40], [70, 20, 900], [10, 80, -1e300]]
    above_and_below += [[50 + 0.1 * step, 50, -60] for step in range(12)]
    far = [[-5e3, 40, 0], [8e6, 8e6, 0], [1e308, -1e308, 0]]
    points = np.concatenate([POINTS, above_and_below, far])
    sizes = sorted(len(sample.points) for sample in samples(points))
    assert len(sizes) == 4 + len(far) and sizes[: len(far)] == [1] * len(far)
    features = features_by_row(points)
    assert np.abs(features).max() < 20
    np.testing.assert_allclose(features[: len(POINTS)], features_by_row(POINTS), atol=0.01)


@pytest.mark.parametrize("count", [1, 2, 19, 300])
@pytest.mark.parametrize("step", [(0, 0, 0), (0, 0, 0.1), (0.1, 0.2, 0)])
def test_points_in_one_place_or_on_a_line_have_finite_features(count, step):
    assert (
        np.abs(features_by_row(np.arange(count)[:, None] * np.array(step, float), units=1)).max()
        < 20
    )


def test_a_lone_point_is_repeated_for_a_network_that_needs_more():
    lone = samples(np.concatenate([POINTS, [[900, 0, 0]]]), replace(PLAIN, min_points=16))[-1]
    assert len(lone.points) == 16 and lone.slots.tolist() == [len(POINTS)]


def test_surface_has_the_normal_and_flatness_of_an_eigendecomposition():
    points = (np.random.default_rng(0).random((20, 3)) * (3, 2, 0.5)).astype(np.float32)
    points[:, 2] += 0.7 * points[:, 0]
    values, vectors = np.linalg.eigh(np.cov(points.T, bias=True))
    (thin, middle, wide), (x, y, z) = np.sqrt(values), vectors[:, 0]
    expected = [2 * x * z, 2 * y * z, 3 * np.sqrt(thin / middle) - 1.5, 3 * middle / wide - 2]
    found = surroundings(points)["surface"][:, [11, 12, 15, 16]]
    np.testing.assert_allclose(found, np.tile(expected, (20, 1)), atol=2e-3)


def test_relief_finds_sloping_ground_under_roofs_and_trees():
    squashed = surroundings((POINTS / 1.25).astype(np.float32))["relief"][:, 0] + 1
    metres = np.sign(squashed) * ((np.abs(squashed) + 1) ** 4 - 1) / 50 * 1.25
    true = POINTS[:, 2] - 0.08 * POINTS[:, 0] - 1.5 * np.sin(POINTS[:, 1] / 30)
    errors = np.abs(metres - true)
    assert np.percentile(errors[LABELS == 0], 99) < 0.1
    assert np.percentile(errors[LABELS > 0], 95) < 0.4


@pytest.mark.parametrize("factor", [1000, 100, 0.001])
def test_wrong_units_are_refused(factor):
    with pytest.raises(InputError, match="units=") as caught:
        samples(POINTS * factor)
    assert caught.value.cause == "wrong_scale"


def test_points_scattered_over_too_many_tiles_are_refused_whatever_the_units():
    with pytest.raises(InputError, match="scattered"):
        samples(POINTS * 1000, units=1)


def test_preparing_takes_few_bytes_a_point():
    shape = Shape(village(300, 5)[0])
    samples(POINTS)
    with traced() as memory:
        prepared = prepare(shape, PLAIN)
    assert prepared.count == 25 and memory.kept < 10 * len(shape.points)


@pytest.mark.parametrize(
    "changes",
    [
        {"frame": "sensor"},
        {"ball_points": 100},
        {"features": ("normal",)},
        {"tile_overlap": 1.5},
        {"tile_size": 1e4},
        {"tile_size": -1},
        {"tile_points": 1},
        {"tile_size": None},
    ],
)
def test_unsound_settings_are_refused(changes):
    with pytest.raises(ValueError, match="tile"):
        replace(FULL, **changes)


def test_objects_have_no_tile_features():
    with pytest.raises(ValueError, match="tile_size"):
        ObjectPreparation(features=("relief",))
