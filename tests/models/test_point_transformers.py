"""What the reference cases cannot show of PTv1, v2 and v3: learning, devices and odd inputs."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pointserve.models.engine import TorchScriptEngine
from pointserve.models.networks import (
    PointTransformerSettings,
    PointTransformerV2Settings,
    PointTransformerV3Settings,
)
from pointserve.models.networks.curves import ORDERS
from pointserve.models.networks.layers import fuse
from pointserve.models.networks.serialization import Serialization
from pointserve.models.probes import probe
from tests.models.small import manifest_of, network_of
from tests.ops.backends import backend as backend
from tests.ops.clouds import offsets_of

V1 = PointTransformerSettings(channels=(16, 16), depths=(1, 1), neighbours=(4, 8), padding="first")
V2 = PointTransformerV2Settings(
    in_channels=3,
    channels=(16, 16),
    depths=(1, 1),
    groups=(2, 4),
    neighbours=(4, 8),
    grid_sizes=(0.4,),
    decoder_channels=(16,),
    decoder_depths=(1,),
    decoder_groups=(2,),
    decoder_neighbours=(6,),
)
V3 = PointTransformerV3Settings(
    in_channels=3,
    strides=(2,),
    channels=(16, 16),
    depths=(1, 1),
    heads=(2, 1),
    patch_sizes=(32, 32),
    decoder_channels=(16,),
    decoder_depths=(1,),
    decoder_heads=(2,),
    head_channels=(16,),
    dropout=0,
)
NETWORKS = pytest.mark.parametrize(
    ("settings", "task"),
    [
        (V1, "segmentation"),
        (V2, "segmentation"),
        (replace(V2, unpooling="interp"), "segmentation"),
        (V3, "segmentation"),
        (replace(V3, revision="1.5.1", position_table=True), "classification"),
        (replace(V3, variant="m2", embedding_channels=8), "segmentation"),
    ],
    ids=["v1", "v2", "v2-interp", "v3", "v3-classifier", "v3-m2"],
)


def shapes(count=60):
    """A ball, a plate and a rod, with their cells."""
    torch.manual_seed(0)
    stretches = torch.tensor([[1, 1, 1], [1, 1, 0.1], [0.1, 1, 0.1]])
    points = torch.cat([(2 * torch.rand(count, 3) - 1) * stretch for stretch in stretches])
    return points, points, offsets_of([count] * 3), ((points + 1) / 0.1).long()


@NETWORKS
def test_it_learns_and_its_fused_form_agrees(settings, task):
    inputs = shapes()
    labels = torch.arange(3)
    if task == "segmentation":
        labels = torch.bucketize(inputs[0][:, 1].contiguous(), torch.tensor([-0.3, 0.3]))
    network = settings.build(task, 3)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    plan = network.plan(inputs[0], *inputs[2:])
    for _ in range(50):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network.layers(inputs[1], plan), labels).backward()
        optimizer.step()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []
    with torch.inference_mode():
        logits = network.eval()(*inputs)
        assert (logits.argmax(dim=1) == labels).float().mean() > 0.9
        # Folding reorders float32 sums, on logits of about 10.
        torch.testing.assert_close(fuse(network)(*inputs), logits, rtol=0, atol=2e-4)


class WithoutCpuKernels(TorchDispatchMode):
    """Runs each of our ops that has a form for other devices in that form."""

    used = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        key = torch.DispatchKey.CompositeExplicitAutograd
        if op.namespace == "pointserve" and op.has_kernel_for_dispatch_key(key):
            self.used = True
            return op._op_dk(key, *args)
        return op(*args, **kwargs or {})


@NETWORKS
@pytest.mark.parametrize("half", [False, True])
def test_the_forms_that_a_gpu_runs_agree(settings, task, half):
    inputs = shapes()
    network = settings.build(task, 3).eval()
    engine = TorchScriptEngine(network, half=half)
    with WithoutCpuKernels() as mode:
        elsewhere = engine(*inputs)
    assert mode.used
    with torch.inference_mode():
        expected = network(*inputs)
    for logits in (elsewhere, engine(*inputs)):  # Half precision has three digits.
        torch.testing.assert_close(logits, expected, rtol=0, atol=2e-2 if half else 2e-5)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@NETWORKS
def test_a_gpu_agrees_with_the_cpu(settings, task):
    points, features, offsets, cells = shapes()
    network = settings.build(task, 3).eval()
    with torch.inference_mode():
        expected = network(points, features, offsets, cells)
        logits = fuse(network).cuda()(points.cuda(), features.cuda(), offsets, cells.cuda())
    torch.testing.assert_close(logits.cpu(), expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("settings", "task"),
    [(V1, "classification"), (V1, "segmentation"), (V2, "segmentation"), (V3, "classification")],
    ids=["v1-classifier", "v1", "v2", "v3-classifier"],
)
@pytest.mark.filterwarnings("ignore:All-NaN slice")  # from Triton's interpreter
def test_no_kernel_hides_an_overflow_from_the_logits(backend, settings, task):
    """They are all that the engine checks in half precision."""
    points, features, offsets, cells = shapes(count=8)
    engine = TorchScriptEngine(settings.build(task, 3).eval(), torch.device(backend.device), True)
    assert not backend.run(engine, points, features * 1e12, offsets, cells).isfinite().any()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("afresh", [False, True])
def test_levels_pooled_at_once_are_those_pooled_in_turn(seed, afresh):
    torch.manual_seed(seed)
    strides = [3 if afresh else 2, 4, 2, 1 << 40, 1 << 40]
    plan = Serialization(ORDERS, strides, [16] * 6, seed % 2, afresh, True)
    sizes = torch.randint(1, 200, (4,)).tolist()
    sides = 1, 3, 40, 65_534  # The first two run out of bits, and the last has them all.
    cells = torch.cat([torch.randint(side, (n, 3)) for side, n in zip(sides, sizes, strict=True)])
    expected = plan(cells.float(), offsets_of(sizes), cells)
    for plan.cpu_levels in (2, 4, 9):
        grids = plan(cells.float(), offsets_of(sizes), cells)
        torch.testing.assert_close(grids, expected, rtol=0, atol=0)


def test_a_ptv3_of_one_level_is_scripted():
    encoder = {"strides": (), "channels": (16,), "depths": (1,), "heads": (2,), "patch_sizes": (8,)}
    settings = replace(V3, **encoder, decoder_channels=(), decoder_depths=(), decoder_heads=())
    network, inputs = settings.build("segmentation", 3).eval(), shapes()
    torch.testing.assert_close(TorchScriptEngine(network)(*inputs), network(*inputs))


def test_an_mlp_in_pieces_gives_the_same_bits():
    inputs, fused = probe(manifest_of("ptv3"), 600), fuse(network_of("ptv3"))
    whole = fused(*inputs)
    fused.encoder.blocks[0].rows_at_once = 50
    assert len(whole) > 100 and torch.equal(fused(*inputs), whole)


def test_rows_that_share_a_cell_take_the_first_ones_logits():
    points, features, _, cells = shapes(count=10)
    network = fuse(V3.build("segmentation", 3))
    alone = network(points, features, offsets_of([30]), cells)
    doubled = points.repeat(2, 1), torch.cat([features, -features]), offsets_of([60])
    assert torch.equal(network(*doubled, cells.repeat(2, 1)), alone.repeat(2, 1))


@pytest.mark.parametrize("cell", [-1, 65534])
def test_cells_beyond_the_curves_are_refused(cell):
    with pytest.raises(ValueError, match="cells must lie from 0 to 65533"):
        V3.check_cells(torch.tensor([[0, cell, 0]]), offsets_of([1]))
