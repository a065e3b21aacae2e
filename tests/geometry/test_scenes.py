"""What scene and sensor models see of a scan, and how their answer reaches its rows."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from pointserve.geometry import InputError, Shape
from pointserve.geometry.examples import example_shape
from pointserve.geometry.prepare import prepare
from pointserve.geometry.samples import Hints, Tally
from pointserve.geometry.specs import ObjectPreparation, ScenePreparation
from pointserve.geometry.voxels import number_keys

from ..conftest import ROOT

ROOM = ScenePreparation(voxel_size=0.1, centre=("middle", "min"), pass_centre=("middle", "none"))
DRIVING = ScenePreparation(
    frame="sensor",
    voxel_size=0.1,
    features=("coord", "intensity"),
    intensity_scale=1 / 255,
    intensity_max=255,
)


def room(count=4000):
    """Points on the inside of a box, and their true normals."""
    random = np.random.default_rng(0)
    points, normals = random.random((count, 3)), np.zeros((count, 3))
    wall, side = (np.arange(count), random.integers(0, 3, count)), random.integers(0, 2, count)
    points[wall], normals[wall] = side, 1 - 2 * side
    return points * (3.03, 2.07, 1.51), normals


def samples(shape, spec=ROOM, **hints):
    prepared = prepare(shape, spec, Hints(**hints))
    made = list(prepared)
    assert prepared.count == len(made)
    return made


def refusal(shape, spec=ROOM, **hints):
    with pytest.raises(InputError) as error:
        prepare(shape, spec, Hints(**hints))
    return error.value


def label_by_height(shape, spec=ROOM, on="points", **hints):
    """Runs a stand-in network that says whether a point is over 0.7 m up."""
    prepared = prepare(shape, spec, Hints(**hints))
    tally = Tally(prepared, 2, whole_shape=False)
    for sample in prepared:
        high = torch.from_numpy(sample.points[:, 2] > 0.7).long()
        tally.add(sample, 9 * torch.eye(2)[high])
    return prepared.carry(tally.probabilities(), on)


@pytest.mark.parametrize("name", ["preprocess_ptv1", "preprocess_ptv3"])
def test_passes_are_the_original_fragments(name):
    case = json.loads((ROOT / f"tests/reference/{name}.json").read_text())
    arrays = np.load(ROOT / f"tests/reference/{name}.npz")
    colors = arrays["raw.color"].astype(np.float32) / 255
    shape = Shape(arrays["raw.coord"].astype(np.float64), colors, arrays["raw.normal"])
    spec = replace(ROOM, voxel_size=case["grid_size"], features=tuple(case["feat"]))
    passes = samples(shape, spec, votes="all")
    np.testing.assert_array_equal([sample.slots for sample in passes], arrays["fragment_index"])
    close = {"atol": case["tolerance"]["input_atol"], "rtol": 0}
    for number in (0, 1):
        np.testing.assert_allclose(
            passes[number].points, arrays[f"fragment{number}.coord"], **close
        )
        np.testing.assert_allclose(
            passes[number].features, arrays[f"fragment{number}.feat"], **close
        )
        np.testing.assert_array_equal(passes[number].cells, arrays[f"fragment{number}.grid_coord"])

    prepared = prepare(shape, spec)
    (only,) = prepared
    np.testing.assert_array_equal(only.features, passes[0].features)
    labels = prepared.carry(torch.eye(case["voxels"]), "points")[0]
    np.testing.assert_array_equal(labels, arrays["voxel_of_point"])


@pytest.mark.parametrize("distinct", [1, 3000, 50_000])
def test_keys_are_numbered_by_first_appearance(distinct):
    keys = np.random.default_rng(0).integers(0, distinct, 40_000) << 40
    numbers, firsts = number_keys(keys)
    np.testing.assert_array_equal(firsts, np.sort(np.unique(keys, return_index=True)[1]))
    np.testing.assert_array_equal(keys[firsts][numbers], keys)


@pytest.mark.parametrize("shift", [(2e4, 3e4, 0), (5e5, 5.4e6, 300)])
def test_survey_coordinates_stay_exact_where_only_passes_are_centred(shift):
    spec = ScenePreparation(voxel_size=0.1, pass_centre=("middle", "min"))
    points = (np.floor(room()[0] * 100) + 0.5) / 100  # Clear of the voxels' walls.
    (near,), (far,) = samples(Shape(points), spec), samples(Shape(points + shift), spec)
    np.testing.assert_array_equal(far.cells, near.cells)
    np.testing.assert_allclose(far.points, near.points, atol=2e-4, rtol=0)


def test_units_up_and_origin_do_not_change_the_sample():
    points, normals = room()
    spec = replace(ROOM, features=("coord", "normal"))
    (expected,) = samples(Shape(points, normals=normals), spec)
    laid_over = [a[:, [0, 2, 1]] * (1, 1, -1) for a in (points, normals)]
    for shape, hints in [
        (Shape(points + np.array([6e5, 6.8e6, 300]), normals=normals), {}),
        (Shape(points * 1000, normals=normals), {"units": 0.001}),
        (Shape(points / (0.3048, 0.3048, 1), normals=normals, units=(0.3048, 1)), {}),
        (Shape(points, normals=normals, units=(0.3048, 0.3048), up="y"), {"units": 1, "up": "z"}),
        (Shape(laid_over[0], normals=laid_over[1]), {"up": "y"}),
        (Shape(laid_over[0], normals=laid_over[1], up="y"), {}),
    ]:
        (sample,) = samples(shape, spec, **hints)
        np.testing.assert_allclose(sample.features, expected.features, atol=1e-6)


@pytest.mark.parametrize("factor", [1000, 100, 0.001])
def test_a_wrong_scale_is_refused_unless_units_are_given(factor):
    shape = Shape(room()[0] * factor)
    error = refusal(shape)
    assert error.cause == "wrong_scale" and "units=" in error.message
    assert samples(shape, units=1.0)


@pytest.mark.parametrize("spec", [ROOM, ObjectPreparation()])
def test_degrees_are_refused(spec):
    assert "degrees" in refusal(Shape(room()[0], in_degrees=True), spec).message


@pytest.mark.parametrize("stray", [3e38, 1e308])
def test_a_point_too_far_for_float32_is_refused(stray):
    assert "stray" in refusal(Shape(np.vstack([room()[0], [stray, 0, 0]]))).message


@pytest.mark.parametrize("points", [room(20)[0], np.full((500, 3), np.nan)])
def test_too_few_points(points):
    assert refusal(Shape(points), replace(ROOM, min_points=256)).cause == "too_few_points"


@pytest.mark.parametrize("kind", [ROOM, ObjectPreparation()])
@pytest.mark.parametrize("feature", ["color", "intensity"])
def test_a_missing_feature_is_named(kind, feature):
    error = refusal(Shape(room()[0]), replace(kind, features=("coord", feature)))
    assert error.cause == "missing_feature" and feature in error.message


def test_intensity_of_all_zeros_is_missing():
    shape = Shape(points := room()[0], fields={"intensity": np.zeros(len(points), np.uint16)})
    assert refusal(shape, replace(ROOM, features=("coord", "intensity"))).cause == "missing_feature"


def test_feature_columns():
    shape = Shape(
        np.array([[0, 0, 1.0], [5, 0, 3]]),
        np.array([[0, 0.5, 1], [np.nan, 1, 1]], np.float32),
        fields={"Scalar_Intensity": np.array([0, 2], np.uint16)},
    )
    spec = ScenePreparation(
        voxel_size=1,
        features=("intensity", "color", "height", "zeros"),
        color_scale=(2, 2, 2),
        color_shift=(-1, -1, -1),
        intensity_tanh=True,
    )
    (sample,) = samples(shape, spec)
    expected = [[0, -1, 0, 1, 0, 0, 0, 0], [np.tanh(2), -1, 1, 1, 2, 0, 0, 0]]
    np.testing.assert_allclose(sample.features[sample.points[:, 0].argsort()], expected, 1e-6)


@pytest.mark.parametrize("full", [1, 255, 65535])
def test_intensity_is_brought_to_the_models_range(full):
    points = room()[0]
    prepared = prepare(Shape(points, fields={"intensity": points[:, 0] / 4 * full}), DRIVING)
    (sample,) = prepared
    np.testing.assert_allclose(sample.features[:, 3], sample.points[:, 0] / 4, atol=1e-6)
    assert bool(prepared.notes) == (full != 255)


def test_a_sensor_scan_is_clipped_and_thinned_but_never_centred():
    points = room()[0] + (4, 5, -1)
    shape = Shape(points, fields={"intensity": np.full(len(points), 51)})
    spec = replace(DRIVING, clip=(-9, -9, -9, 6, 9, 9), thin_size=0.05)
    passes = samples(shape, spec, votes="all")
    assert 1 < len(passes) <= 8
    clipped = {*map(tuple, points.clip(max=(6, 9, 9)).astype(np.float32))}
    assert {tuple(point) for sample in passes for point in sample.points} < clipped
    np.testing.assert_allclose(passes[0].features[:, 3], 0.2)
    late = samples(shape, replace(spec, clip_passes=True))[0]
    assert late.points[:, 0].max() == 6 and late.cells[:, 0].max() == 30
    np.testing.assert_array_equal(label_by_height(shape, spec, votes="all")[0], 0)


@pytest.mark.parametrize("shift", [2000, 6e6])
def test_a_sensor_model_refuses_map_coordinates(shift):
    points = room()[0] + (shift, shift, 0)
    error = refusal(Shape(points, fields={"intensity": points[:, 2]}), DRIVING, units=1.0)
    assert error.cause == "wrong_scale" and "sensor" in error.message


@pytest.mark.parametrize("votes", [1, 2, "all"])
@pytest.mark.parametrize(
    "change", [{}, {"thin_size": 0.05}, {"ball_points": 900, "votes": "logits"}]
)
def test_every_row_gets_its_label(votes, change):
    points = room()[0]
    points[5, 1] = np.inf
    skipped = np.arange(len(points)) == 9
    points[9] = 1e9
    labels, confidence = label_by_height(
        Shape(points, skipped=skipped), replace(ROOM, **change), votes=votes
    )
    expected = (points[:, 2] > 0.7).astype(int)
    expected[[5, 9]] = -1
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(confidence > 0.99, expected >= 0)


def test_votes_is_the_number_of_passes():
    shape = Shape(room()[0])
    first, second = samples(shape, votes=2)
    np.testing.assert_array_equal(first.cells, second.cells)
    assert (first.points != second.points).any()
    assert len(samples(shape, votes=400)) == len(samples(shape, votes="all")) > 2
    crowded = Shape(np.vstack([shape.points, np.zeros((600, 3))]))
    assert refusal(crowded, votes="all").cause == "bad_parameter"


def test_a_face_takes_the_mean_of_its_corners():
    shape = example_shape(ROOM, 900)
    corners = label_by_height(shape)[0][shape.face_vertices].reshape(-1, 4).mean(axis=1)
    labels = label_by_height(shape, on="faces")[0]
    assert 0 < labels.mean() < 1
    np.testing.assert_array_equal(labels[corners != 0.5], corners[corners != 0.5] > 0.5)


@pytest.mark.parametrize("kind", [ROOM, ObjectPreparation()])
def test_missing_normals_come_from_the_faces(kind):
    shape = example_shape(ROOM, 900)
    shape = replace(shape, normals=np.zeros_like(shape.points))
    (sample,) = samples(shape, replace(kind, features=("normal",)))
    np.testing.assert_allclose(np.linalg.norm(sample.features, axis=1), 1, 1e-5)
    heights = sample.points[:, 2] - sample.points[:, 2].mean()
    assert np.corrcoef(heights, sample.features[:, 2])[0, 1] > 0.95


def test_estimated_normals_face_the_interior_or_the_viewpoint(open3d):
    points, normals = room()
    spec = replace(ROOM, features=("normal",))
    (true,) = samples(Shape(points, normals=normals), spec)
    prepared = prepare(Shape(points), spec)
    assert "estimated" in prepared.notes[0]
    assert ((next(iter(prepared)).features * true.features).sum(axis=1) > 0.7).mean() > 0.9

    (from_above,) = samples(Shape(points * 100 + 7e5), spec, units=0.01, viewpoint=(7e5, 7e5, 8e5))
    level = true.features[:, 2] != 0
    assert (from_above.features[level, 2] > 0.7).mean() > 0.9


def test_an_imported_object_model_sees_a_prepared_cloud_as_it_is():
    points = room(1024)[0]
    points -= points.mean(axis=0)
    points /= np.linalg.norm(points, axis=1).max()
    spec = ObjectPreparation(centre="mean", up="y")
    np.testing.assert_allclose(samples(Shape(points * 40 + 9), spec)[0].points, points, atol=1e-6)
    np.testing.assert_allclose(
        samples(Shape(points), spec, up="z")[0].points[:, 1], points[:, 2], atol=1e-6
    )
    (voxels,) = samples(Shape(points), replace(spec, voxel_size=0.1))
    assert len(np.unique(voxels.cells, axis=0)) == len(voxels.points) < 1024


def test_an_object_model_leaves_out_skipped_rows():
    points = np.vstack([room()[0], [1e6, 0, 0]])
    prepared = prepare(Shape(points, skipped=points[:, 0] > 9), ObjectPreparation())
    labels = prepared.carry(torch.ones(1024, 1), "points")[0]
    assert labels[-1] == -1 and not labels[:-1].any() and "withheld" in prepared.notes[0]
