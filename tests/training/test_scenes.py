"""Training on scans: the draws, the fast convolution, and the command with no recipe."""

import laspy
import numpy as np
import pytest
import torch

from pointserve import ops
from pointserve.models import load
from pointserve.models.catalog import BUNDLED
from pointserve.models.folder import read_manifest
from pointserve.models.networks.ptv3_layers import Convolution
from pointserve.training.loop import _manifest
from pointserve.training.recipe import plan, read_recipe
from pointserve.training.scans import density_of
from pointserve.training.scenes import SceneDraws
from pointserve.training.sparse_convolution import convolve
from tests.conftest import ROOT
from tests.geometry.villages import village

from .made import run

CODES = np.array([2, 5, 6])


@pytest.fixture(scope="module")
def surveys(tmp_path_factory):
    """Three villages far apart. Intensity gives each point's class away."""
    root = tmp_path_factory.mktemp("surveys")
    for number in range(3):
        points, labels = village(50, 0.8, seed=number)
        las = laspy.create(point_format=6, file_version="1.4")
        las.header.offsets = np.array([650_000 + 9000 * number, 6_860_000, 0.0])
        las.xyz = points + las.header.offsets
        las.classification, las.intensity = CODES[labels], labels + 1
        las.write(root / f"{number}.las")
    (root / "classes.txt").write_text("2 ground\n5 tree\n6 house\n")
    return root


def test_fast_convolution_has_the_plain_one_s_gradients():
    torch.manual_seed(0)
    cells = torch.randint(0, 6, (120, 3))
    table = ops.adjacent_cells(ops.cell_keys(cells, cells[:, 0] * 0).unique(), 3)
    layer, features = Convolution(8, 24, 3, bias=True), torch.randn(len(table), 8).requires_grad_()
    slopes, inputs = torch.randn(len(table), 24), (features, layer.weight, layer.bias)
    fast, plain = (
        (out, *torch.autograd.grad(out, inputs, slopes))
        for out in (convolve(layer, features, table), layer(features, table))
    )
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)


def test_density_ignores_empty_land_and_strays():
    points = village(100, 3)[0]
    points[:9000, 0] += 1e5
    points[-1] = 1e12
    assert 1 < density_of(points) < 3 and density_of(points[9000:]) == pytest.approx(2.1, rel=0.1)


@pytest.mark.parametrize(
    "preprocessing",
    [{}, {"tile_size": 0}, {"frame": "sensor", "voxel_size": 4}, {"min_points": 3000}],
)
def test_labels_stay_with_their_points(surveys, tmp_path, preprocessing):
    if preprocessing.get("frame") == "sensor":
        for path in surveys.glob("*.las"):
            las = laspy.read(path)
            las.header.offsets = las.points.offsets = np.zeros(3)
            las.write(tmp_path / path.name)
        surveys = tmp_path
    keys = {
        "classes": {"ground": [2], "tree": [5], "house": [6]},
        "label_field": "classification",
        "preprocessing": {"features": ["intensity"], **preprocessing},
        "scenes": {"points": 1000, "labelled": 500, "shrink_share": 0.5, "slope": 0.1},
    }
    dataset, recipe = plan(surveys, keys, network_name="ptv3")
    draws = SceneDraws(dataset, recipe, tmp_path)
    for seed in range(20):
        sample, labels = draws.draw(0, np.random.default_rng(seed))
        known = labels >= 0
        assert 0 < known.sum() <= 500 and len(labels) >= recipe.preprocessing.min_points
        assert (sample.features[known, 0] == labels[known] + 1).all()
        assert len(np.unique(sample.points, axis=0)) <= 2000
    again = draws.draw(0, np.random.default_rng(19))[0]
    np.testing.assert_array_equal(again.points, sample.points)


def test_bundled_recipe_gives_the_bundled_manifest(surveys):
    dataset, recipe = plan(surveys, read_recipe(ROOT / "recipes/ptv3-aerial.toml"))
    made, bundled = _manifest(dataset, recipe), read_manifest(BUNDLED / "ptv3-aerial")
    for key in ("network", "preprocessing", "classes", "colors", "asprs_codes", "licence"):
        assert getattr(made, key) == getattr(bundled, key)


def test_las_files_train_a_tiled_model_with_no_recipe(surveys, tmp_path):
    assert run("train", surveys, "--network", "ptv3", "--epochs", 2, "--output", tmp_path) == 0
    model = load(tmp_path)
    spec = model.manifest.preprocessing
    assert spec.voxel_size == pytest.approx(1.25, abs=0.06) and 50 < spec.tile_size < 70
    points, labels = village(100, 0.8, seed=9)
    said = model.predict(points).labels
    assert min((said[labels == label] == label).mean() for label in range(3)) > 0.8
