"""Draws for TriTransNet, and its attention's training form."""

import numpy as np
import pytest
import torch

from pointserve.geometry import read
from pointserve.geometry.surface import face_centroids
from pointserve.models.networks.offset_attention import OffsetAttention, lay_out
from pointserve.training.meshes import MeshDraws
from pointserve.training.offset_attention import attend
from pointserve.training.recipe import plan
from pointserve.training.remeshing import random_rotation
from tests.conftest import ROOT


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-3), (True, 0.05)])
def test_attention_has_the_plain_layers_values_and_gradients(bfloat16, tolerance):
    torch.manual_seed(0)
    layer = OffsetAttention(16, value_bias=True, gelu=True)
    tokens = lay_out(torch.tensor([0, 150, 190]), torch.device("cpu"))
    features, direction = torch.randn(190, 16, requires_grad=True), torch.randn(190, 16)
    inputs = [features, layer.query.weight, layer.value.weight]
    plain, fast = layer(features, tokens), attend(layer, features, tokens, bfloat16)
    ours, theirs = ((out, *torch.autograd.grad(out, inputs, direction)) for out in (fast, plain))
    for got, expected in zip(ours, theirs, strict=True):
        assert (got - expected).norm() < tolerance * expected.norm()


def test_rotations_are_even_and_never_mirror():
    random = np.random.default_rng(0)
    turns = np.array([random_rotation(random) for _ in range(500)])
    np.testing.assert_allclose(np.linalg.det(turns), 1)
    assert np.abs(turns.mean(axis=0)).max() < 0.1


@pytest.mark.parametrize("on", ["faces", "points"])
def test_labels_follow_the_surface_through_every_change(on, tmp_path):
    vase = ROOT / "examples/vase.ply"
    (tmp_path / "a.ply").symlink_to(vase)
    shape = read(vase)
    places = face_centroids(shape) if on == "faces" else shape.points
    heights = places[:, np.ptp(places, axis=0).argmax()]
    np.save(tmp_path / "a.npy", (heights > (heights.min() + heights.max()) / 2).astype(int))
    changes = {"copies": 6, "swell": 0.005, "joined_share": 0.5}
    keys = {"meshes": changes, "preprocessing": {"faces": 400}, "labels_on": on}
    dataset, recipe = plan(tmp_path, keys, network_name="tritrans")
    draws, random = MeshDraws(dataset, recipe, tmp_path), np.random.default_rng(0)

    seen = set()
    for _ in range(20):
        sample, labels = draws.draw(0, random)
        seen.add(sample.features.tobytes())
        assert sample.features.shape == (len(labels), 22) and 300 < len(labels) <= 440
        assert 0.2 < labels.mean() < 0.8
        assert (labels[sample.cells] == labels[:, None]).mean() > 0.93  # two patches
    assert len(draws) == 1 and len(seen) > 3
