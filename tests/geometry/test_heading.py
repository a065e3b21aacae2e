import numpy as np
import pytest
import torch

from pointserve.geometry import Shape, read
from pointserve.geometry.patches import patch_rows, patch_shapes
from pointserve.geometry.prepare import prepare
from pointserve.geometry.samples import Hints, Tally
from pointserve.geometry.specs import ObjectPreparation
from pointserve.geometry.surface import sample_surface
from tests.conftest import ROOT

UPRIGHT = ObjectPreparation(upright=True, patch_points=12)


def slab(random, low, high, count):
    return random.uniform(low, high, (count, 3))


def armchair(seed):
    """Z up, with its back at +Y."""
    random = np.random.default_rng(seed)
    seat = slab(random, (-1, -1, 0), (1, 1, 0.01), 450)
    return np.vstack([seat, slab(random, (-1, 1, 0), (1, 1.01, 2), 450)])


def spun(points, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


@pytest.mark.parametrize("seed", range(8))
def test_a_shape_faces_the_same_way_however_it_was_turned(seed):
    points = armchair(seed)
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    seen = prepare(Shape(spun(points, angle) * 250 + 1e6), UPRIGHT, Hints(up="z"))
    expected = points[seen.rows] - points[seen.rows].mean(axis=0)
    expected /= np.linalg.norm(expected, axis=1).max()
    assert seen.count == 1
    np.testing.assert_allclose(
        seen.sample.points, expected, atol=0.04
    )  # angles are 2 degrees apart


def test_with_no_up_axis_one_of_two_views_is_the_upright_one():
    points = armchair(0)
    (upright,) = prepare(Shape(points), UPRIGHT, Hints(up="z"))
    z_up = list(prepare(Shape(points), UPRIGHT))
    y_up = list(prepare(Shape(points[:, [0, 2, 1]] * (1, 1, -1)), UPRIGHT))
    assert len(z_up) == len(y_up) == 2
    np.testing.assert_allclose(z_up[0].points, upright.points, atol=1e-5)
    np.testing.assert_allclose(y_up[1].points, upright.points, atol=1e-5)


def test_a_view_with_flat_scores_counts_for_little():
    seen = prepare(Shape(armchair(0)), UPRIGHT)
    tally, logits = Tally(seen, 3, whole_shape=True), torch.tensor([[4.0, 0.0, -1.0]])
    for sample, answer in zip(seen, (logits, torch.full((1, 3), 5.0)), strict=True):
        tally.add(sample, answer)
    torch.testing.assert_close(tally.probabilities(), logits.softmax(dim=1), rtol=0, atol=1e-3)


def test_labels_return_to_the_rows_that_they_were_given_for():
    points = spun(armchair(1), 1.0)
    seen = prepare(Shape(points), UPRIGHT)
    high = (points[:, 2] > 1).astype(int)
    np.testing.assert_array_equal(seen.carry(torch.eye(2)[high[seen.rows]], "points")[0], high)


def test_patches_agree_with_numpys_covariance():
    points = sample_surface(read(ROOT / "examples/vase.ply"), 300)[0].astype(np.float32)
    rows = patch_rows(points, 12)
    spreads = np.stack([np.cov(patch.T) for patch in points[rows]])
    spreads = 3 * spreads / spreads.trace(axis1=1, axis2=2)[:, None, None] - np.eye(3)
    expected = spreads[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    np.testing.assert_allclose(patch_shapes(points, rows), expected, atol=1e-5)
