"""The changes of the robustness benchmark must do what they say, and keep labels with rows."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import changes
from pointserve.geometry import Shape, read
from pointserve.geometry.surface import face_centroids
from pointserve.training.dataset import Example, Labelled
from tests.conftest import ROOT
from tests.training.made import ball

RANDOM = np.random.default_rng(0)


def labelled(shape, on):
    """Labelled by whether a row lies above the median height."""
    heights = (face_centroids(shape) if on == "faces" else shape.points)[:, 1]
    return Labelled(Example(Path()), shape, on, (heights > np.median(heights)).astype(np.int64))


def class_centres(file):
    places = face_centroids(file.shape) if file.on == "faces" else file.shape.points
    return np.array([places[file.labels == label].mean(axis=0) for label in (0, 1)])


@pytest.mark.parametrize(
    ("change", "faces", "points"),
    [
        (changes.sort_rows, 1, 1),
        (changes.scan_rows, 1, 1),
        (changes.subdivide, 16, None),
        (changes.unweld, 1, None),
    ],
)
def test_labels_stay_where_they_were(change, faces, points):
    file = labelled(read(ROOT / "examples/vase.ply"), "faces")
    file = changes.unweld(file, RANDOM) if change is changes.scan_rows else file
    changed = change(file, RANDOM)
    triangles = len(file.shape.face_vertices) - 2 * file.shape.face_count
    assert changed.shape.face_count == len(changed.labels) == faces * triangles
    assert (len(changed.shape.points) == len(file.shape.points)) == bool(points)
    np.testing.assert_allclose(
        class_centres(changed), class_centres(file), atol=0.02 * np.ptp(file.shape.points)
    )


def test_dense_cloud_fills_the_surface_unevenly():
    file = labelled(Shape(np.vstack([ball(RANDOM) for _ in range(7)])), "points")
    dense = changes.densify(file, RANDOM, 20_000)
    points = dense.shape.points
    assert np.count_nonzero(dense.labels >= 0) == 1050 == len(points) - 20_000
    np.testing.assert_allclose(class_centres(dense), class_centres(file), atol=0.002)
    assert np.abs(np.linalg.norm(points, axis=1) - 1).max() < 0.05
    assert np.linalg.norm(points.mean(axis=0)) > 0.25
    gaps = np.linalg.norm(points[:500, None] - file.shape.points, axis=2).min(axis=1)
    assert np.median(gaps) > 0.02  # Far more than the noise: these are no jittered copies.


@pytest.mark.parametrize("up", "xyz")
@pytest.mark.parametrize("onto", "yz")
def test_standing_up_is_a_rotation_that_keeps_the_top_on_top(up, onto):
    turn = changes.stand_up(labelled(Shape(np.eye(3)), "points"), RANDOM, up, onto, True)
    assert turn.shape.points["xyz".index(up), "xyz".index(onto)] == pytest.approx(1)
    assert np.linalg.det(turn.shape.points) == pytest.approx(1)


def test_las_in_feet_states_its_unit():
    file = labelled(Shape(ball(RANDOM) * 30 + [5e5, 6e6, 100]), "points")
    feet = changes.las_in_feet(file, RANDOM).shape
    assert feet.units == (0.3048, 0.3048)
    np.testing.assert_allclose(feet.points * 0.3048, file.shape.points, rtol=0, atol=0.002)
