"""What is drawn of a shape."""

from dataclasses import replace

import numpy as np
import pytest

from pointserve.geometry import InputError, Shape, read
from pointserve.geometry.display import figure_of
from pointserve.geometry.surface import face_centroids
from tests.conftest import ROOT


def survey(count):
    return np.random.default_rng(0).random((count, 3)) * (500, 500, 30) + (563_000, 6_449_000, 80)


def restored(figure):
    return figure.origin + figure.points * figure.scale


@pytest.fixture(scope="module")
def chair():
    return read(ROOT / "examples" / "chair.obj")


def test_survey_coordinates_keep_a_tenth_of_a_millimetre_despite_a_row_of_zeros():
    points = survey(5000)
    points[7] = 0
    figure = figure_of(Shape(points))
    assert np.abs(np.delete(restored(figure) - points, 7, axis=0)).max() < 1e-4
    np.testing.assert_allclose(figure.extent * figure.scale, (250, 250, 15), rtol=0.01)
    assert (figure.up, figure.is_scene, figure.thinned) == ("z", True, False)


@pytest.mark.parametrize("count", [1011, 1500, 20_000])
def test_a_thinned_cloud_names_the_rows_that_it_kept(count):
    points = survey(count)
    points[:10, 1] = np.nan
    colors = np.random.default_rng(1).random((count, 3), np.float32)
    figure = figure_of(Shape(points, colors), limit=1000)
    assert figure.thinned
    assert len(set(figure.rows.tolist())) == 1000
    assert figure.rows.min() >= 10
    assert np.ptp(np.histogram(figure.rows, 4, (10, count))[0]) <= 2
    np.testing.assert_allclose(restored(figure), points[figure.rows], atol=1e-4, rtol=0)
    np.testing.assert_allclose(figure.colors / 255, colors[figure.rows], atol=0.002)


def test_triangles_name_their_faces_and_skip_vertices_with_no_position(chair):
    points = chair.points.copy()
    points[3] = np.inf
    figure = figure_of(replace(chair, points=points), "faces")
    quads = chair.face_vertices.reshape(-1, 4)
    assert figure.on == "faces"
    assert set(figure.rows.tolist()) >= set(np.flatnonzero((quads != 3).all(axis=1)).tolist())
    corners = restored(figure)[figure.triangles][:, :, None] - points[quads[figure.rows]][:, None]
    assert np.linalg.norm(corners, axis=3).min(axis=2).max() < 1e-6


@pytest.mark.parametrize("on", ["points", "faces"])
def test_a_mesh_over_the_limit_becomes_a_cloud_of_what_is_labelled(chair, on):
    figure = figure_of(chair, on, limit=100)
    assert (figure.triangles, figure.on, figure.thinned) == (None, "points", True)
    expected = face_centroids(chair) if on == "faces" else chair.points
    np.testing.assert_allclose(restored(figure), expected[figure.rows], atol=1e-6)


@pytest.mark.parametrize("name", ["chair.obj", "vase.ply"])
@pytest.mark.parametrize("up", ["y", "z"])
def test_objects_stand_upright(name, up):
    shape = read(ROOT / "examples" / name)
    points = shape.points if up == "y" else shape.points[:, [2, 0, 1]]
    figure = figure_of(replace(shape, points=points + 5, format="ply"))
    assert figure.up == up
    assert 0 < figure.eye["xyz".index(up)] < 0.5


def test_a_chair_is_seen_from_the_front_and_a_stated_axis_wins(chair):
    assert figure_of(chair).eye[2] > 0.5
    assert figure_of(replace(chair, points=chair.points * (1, 1, -1))).eye[2] < -0.5
    assert figure_of(replace(chair, up="z")).up == "z"
    assert figure_of(replace(chair, up="z"), up="x").up == "x"


def test_degrees_and_mixed_units_keep_true_proportions():
    cube = np.random.default_rng(0).random((2000, 3)) * 100
    degrees = Shape(cube / (111_320 / 2, 111_320, 1) + (10, 60, 0), in_degrees=True)
    for shape in degrees, Shape(cube / (0.3048, 0.3048, 1), units=(0.3048, 1)):
        np.testing.assert_allclose(figure_of(shape).extent, 3**-0.5, rtol=0.01)


@pytest.mark.parametrize(
    "points",
    [
        [[1, 2, 3]],
        [[1, 2, 3]] * 9,
        [[0, 0, 0], [0, 0, 1]],
        [[-1e308] * 3, [1e308] * 3],
        np.eye(3) * 1e-320,
    ],
)
def test_odd_clouds_give_finite_figures(points):
    figure = figure_of(Shape(np.array(points, float)))
    for values in figure.points, figure.origin, figure.scale, figure.extent, figure.eye:
        assert np.isfinite(values).all()


def test_nothing_to_draw_is_refused():
    with pytest.raises(InputError, match="nothing to draw"):
        figure_of(Shape(np.full((3, 3), np.nan)))
