import copy

import pytest
import torch

from pointserve import ops
from pointserve.models.networks import PointTransformer, PointTransformerSettings
from pointserve.models.networks.ptv1_layers import TransitionDown
from pointserve.training import shortcuts as module
from pointserve.training.shortcuts import shortcuts
from tests.ops.clouds import batch


@pytest.fixture(autouse=True, params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def pool_then_norm(layer, features, finer, level):
    offsets = ops.neighbour_offsets(finer.points, level.points, level.finer_rows)
    grouped = layer.linear(torch.cat([offsets, ops.group_naive(features, level.finer_rows)], dim=2))
    pooled = torch.where(layer.norm.weight < 0, grouped.min(dim=1)[0], grouped.max(dim=1)[0])
    return layer.norm(pooled).relu()


def test_pooling_before_the_norm_is_the_plain_layer_at_inference():
    torch.manual_seed(0)
    settings = PointTransformerSettings(channels=(16, 24), depths=(0, 0), neighbours=(8, 16))
    network = PointTransformer(settings, "classification", 5).eval()
    network.encoder.stages[0].down.norm.weight.data.normal_()
    points, offsets = batch("sphere", [130, 12])
    with shortcuts(network):
        logits = network(points, points, offsets)
    torch.testing.assert_close(logits, network(points, points, offsets), rtol=0, atol=2e-3)


def test_products_in_bfloat16_stay_near_the_exact_ones(monkeypatch):
    monkeypatch.setattr(module, "has_fast_bfloat16", lambda: True)
    torch.manual_seed(0)
    layer, features = torch.nn.Linear(32, 40), torch.randn(7, 43, 32, requires_grad=True)
    with shortcuts(layer):
        fast = layer(features)
    exact = layer(features)
    for ours, theirs in zip(
        (fast, *torch.autograd.grad(fast.square().sum(), [features, layer.weight])),
        (exact, *torch.autograd.grad(exact.square().sum(), [features, layer.weight])),
        strict=True,
    ):
        assert 0 < (ours - theirs).norm() < 0.01 * theirs.norm()  # bfloat16 keeps 8 bits


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_step_is_the_plain_layers_step(task, monkeypatch):
    monkeypatch.setattr(module, "has_fast_bfloat16", lambda: False)
    monkeypatch.setattr(TransitionDown, "forward", pool_then_norm)
    torch.manual_seed(0)
    settings = PointTransformerSettings(
        channels=(16, 24, 40), depths=(1, 1, 1), neighbours=(8, 16, 5), dropout=0
    )
    plain = PointTransformer(settings, task, 5)
    for weight in plain.parameters():  # Norms start as the identity, which would hide mistakes.
        weight.data += 0.1 * torch.randn_like(weight)
    plain.encoder.stages[0].down.norm.weight.data[::3] *= -1
    fast = copy.deepcopy(plain)
    points, offsets = batch("sphere", [130, 40, 77, 64])  # The small cloud has spare slots.

    expected = plain(points, points, offsets)
    with shortcuts(fast):
        logits = fast(points, points, offsets)
    direction = torch.randn_like(logits)
    (expected * direction).sum().backward()
    (logits * direction).sum().backward()

    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())  # the running moments
    largest = max(weight.grad.abs().max() for weight in plain.parameters())
    for (name, ours), theirs in zip(fast.named_parameters(), plain.parameters(), strict=True):
        # A bias before a norm has no gradient but rounding, which the largest one sets.
        bound = 1e-3 * theirs.grad.abs().max() + 1e-5 * largest
        assert (ours.grad - theirs.grad).abs().max() <= bound, name
    assert not any("forward" in vars(layer) for layer in fast.modules())
