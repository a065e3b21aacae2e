"""The bundled aerial model: on a made-up village, and on the public test tiles."""

import tarfile

import numpy as np
import pytest

from pointserve.geometry import InputError, read
from pointserve.models import load
from pointserve.models.options import Options
from tests.conftest import ROOT, shared
from tests.geometry.villages import village

POINTS, LABELS = village(100, 4)
CLASS_OF_CODE = np.full(256, 3)
CLASS_OF_CODE[[2, 3, 4, 5, 6, 9]] = 0, 1, 1, 1, 2, -1


@pytest.fixture(scope="module")
def model():
    return load("ptv3-aerial")


@pytest.fixture(scope="module")
def tiles(model, tmp_path_factory):
    """Each test tile's shape, true classes and predicted ones."""
    root = tmp_path_factory.mktemp("lidarhd")
    with tarfile.open(shared("data/lidarhd-test.tar.xz")) as archive:
        archive.extractall(root, filter="data")
    shapes = {path.parent.name: read(path) for path in root.rglob("*.laz")}
    return {
        kind: (shape, CLASS_OF_CODE[shape.fields["classification"]], model.predict(shape).labels)
        for kind, shape in shapes.items()
    }


def mean_iou(true, said):
    """Over ground, vegetation and building."""
    true, said = true[true >= 0], said[true >= 0]
    return np.mean(
        [np.sum((true == c) & (said == c)) / np.sum((true == c) | (said == c)) for c in range(3)]
    )


def test_village_is_labelled_the_same_each_time_and_anywhere(model):
    result = model.predict(POINTS)
    assert result.classes == ("ground", "vegetation", "building", "other")
    assert mean_iou(LABELS, result.labels) > 0.9
    assert model.predict(POINTS, votes="all").to_json() == result.to_json()
    in_feet = model.predict((POINTS + np.array([652e3, 6862e3, 1835])) / 0.3048, units="ft")
    assert (in_feet.labels == result.labels).mean() > 0.999


@pytest.mark.parametrize("depth", [-2000, -8, 60, 1e5])
def test_stray_points_leave_the_other_labels_alone(model, depth):
    scan = np.concatenate([POINTS, POINTS[:20] + np.array([0, 0, depth])])
    assert mean_iou(LABELS, model.predict(scan).labels[:-20]) > 0.9


def test_an_object_is_refused(model):
    with pytest.raises(InputError) as caught:
        model.predict(ROOT / "examples" / "vase.ply")
    assert caught.value.cause == "wrong_scale"


@pytest.mark.parametrize(("kind", "target"), [("dense", 0.85), ("sparse", 0.7)])
def test_manifest_states_the_measured_score(model, tiles, kind, target):
    measured = mean_iou(*tiles[kind][1:])
    stated = model.manifest.scores[f"test_{kind}"]["miou_ground_vegetation_building"]
    assert measured == pytest.approx(stated, abs=0.002) and measured >= target


def test_seams_are_labelled_as_well_as_the_rest(model, tiles):
    shape, true, said = tiles["dense"]
    size = model.manifest.preprocessing.tile_size
    places = (shape.points[:, :2] - model.prepare(shape, Options()).origin) / size
    assert len(np.unique(np.floor(places) @ [1000, 1])) >= 9
    lines = places.round().clip(1, np.floor(places.max(axis=0)))  # The file's edges are no seams.
    near = (np.abs(places - lines) * size < 2).any(axis=1)
    wrong = (said != true) & (true >= 0)
    assert abs(wrong[near].mean() - wrong[~near].mean()) < 0.01
