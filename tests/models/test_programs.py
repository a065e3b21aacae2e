"""PTv1 and PTv2 as one CPU op give the plain network's logits, however rows and threads fall."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from pointserve.models.engine import TorchScriptEngine, start_engine
from pointserve.models.networks import PointTransformerSettings
from pointserve.models.networks.partition import Partition
from pointserve.models.networks.programs import WholeNetwork
from pointserve.ops.cpu import grids, program
from pointserve.ops.program import run_program
from tests.ops.clouds import batch, offsets_of

from .test_point_transformers import V1, V2

ODD_V1 = PointTransformerSettings(
    in_channels=2,
    prepend_coordinates=True,
    channels=(24, 40, 136),
    depths=(2, 0, 1),
    neighbours=(5, 17, 9),
    head_channels=(7, 20),
)
ODD_V2 = replace(
    V2, channels=(48, 70), groups=(6, 7), decoder_channels=(24,), decoder_groups=(3,), depths=(2, 1)
)
NETWORKS = pytest.mark.parametrize(
    ("settings", "task"),
    [
        (V1, "segmentation"),
        (ODD_V1, "segmentation"),
        (ODD_V1, "classification"),
        (replace(ODD_V1, decoder_blocks=False, padding="first"), "segmentation"),
        (ODD_V2, "segmentation"),
        (replace(V2, unpooling="interp", decoder_neighbours=(3,)), "segmentation"),
        (replace(V2, depths=(0, 0), decoder_depths=(0,), unpooling="map"), "segmentation"),
    ],
    ids=["v1", "v1-odd", "v1-classifier", "v1-bare-decoder", "v2-odd", "v2-interp", "v2-bare"],
)


def built(settings, task):
    torch.manual_seed(0)
    network = settings.build(task, 5).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.weight.data.uniform_(-1.5, 1.5)
            layer.bias.data.uniform_(-0.3, 0.6)
    return network


def inputs(settings, kind, sizes):
    points, offsets = batch(kind, sizes)
    return points, torch.randn(len(points), settings.in_channels), offsets


@pytest.fixture
def threads(monkeypatch):
    """Sets the number of threads, which then share even the smallest program."""
    monkeypatch.setattr(program, "_GRAIN", 1)
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@NETWORKS
@pytest.mark.parametrize("sizes", [(16,), (700, 19, 131)])
def test_it_agrees_with_the_plain_network_on_any_threads(settings, task, sizes, threads):
    network, arguments = built(settings, task), inputs(settings, "sphere", sizes)
    engine = start_engine(network, "torchscript", "cpu", "fp32")
    assert "pointserve::run_program" in str(engine._module.inlined_graph)
    threads(1)
    logits = engine(*arguments)
    with torch.inference_mode():
        # Float32 sums in another order, on logits of about 1.
        torch.testing.assert_close(logits, network(*arguments), rtol=0, atol=2e-5)
    threads(3)
    assert engine(*arguments).equal(logits)


@NETWORKS
def test_ties_and_copies_fall_as_in_the_plain_network(settings, task):
    network = built(settings, task)
    points = torch.cat([torch.randint(4, (300, 3)) / 4, torch.ones(40, 3)])
    arguments = points, torch.randn(340, settings.in_channels), offsets_of([300, 40])
    with torch.inference_mode():
        expected = network(*arguments)
        torch.testing.assert_close(WholeNetwork(network)(*arguments), expected, rtol=0, atol=2e-5)


@NETWORKS
def test_stale_memory_reaches_no_result(settings, task, monkeypatch):
    whole, arguments = WholeNetwork(built(settings, task)), inputs(settings, "sphere", (333, 17))
    expected, allocate = whole(*arguments), program._aligned

    def poisoned(count):
        memory, start = allocate(count)
        memory.fill(float("nan"))
        return memory, start

    monkeypatch.setattr(program, "_aligned", poisoned)
    assert whole(*arguments).equal(expected)
    monkeypatch.setattr(program, "_ONE_BLOCK", 0)  # as for a large cloud
    assert whole(*arguments).equal(expected)


def test_calls_at_once_do_not_disturb_each_other(threads):
    whole = WholeNetwork(built(ODD_V1, "segmentation"))
    batches = [inputs(ODD_V1, "sphere", (size,)) for size in (900, 50, 400) * 3]
    threads(2)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda arguments: whole(*arguments), batches))
    assert all(whole(*each).equal(result) for each, result in zip(batches, results, strict=True))


@pytest.mark.parametrize(
    ("columns", "rows", "bounds", "message"),
    [
        (2, 40, [0, 40], "features must be"),
        (3, 39, [0, 40], "features must be"),
        (3, 40, [0, 41], "offsets must rise"),
        (3, 40, [0, 30, 20, 40], "offsets must rise"),
        (3, 40, [0, 3, 40], "too few points"),
        (3, 40, [0, 0, 40], "too few points"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(columns, rows, bounds, message):
    whole = WholeNetwork(built(V1, "segmentation"))
    with pytest.raises(ValueError, match=message):
        whole(torch.rand(40, 3), torch.rand(rows, columns), torch.tensor(bounds))


@pytest.mark.parametrize("kind", ["sphere", "lattice"])
@pytest.mark.parametrize("sides", [(0.06, 0.15, 0.375), (1e-4, 0.5, 100.0)])
def test_grids_pool_as_the_plan_does_to_the_last_bit(kind, sides):
    points, offsets = batch(kind, (3000, 1, 200))
    levels = Partition(list(sides), [1] * 4, interpolates=False)(points, offsets)
    merged, _, clusters = grids.pool(points.numpy(), offsets.numpy(), sides)
    assert torch.from_numpy(merged).equal(torch.cat([level.points for level in levels]))
    expected = torch.cat([level.clusters for level in levels])
    assert torch.from_numpy(clusters[: len(expected)]).equal(expected)


def test_a_stray_point_that_overflows_the_grid_is_refused():
    points = torch.cat([torch.rand(30, 3), torch.full((1, 3), 1e30)])
    with pytest.raises(ValueError, match="spread too widely"):
        WholeNetwork(built(V2, "segmentation"))(points, points, offsets_of([31]))


def test_a_program_lives_as_long_as_its_engine():
    engine = TorchScriptEngine(built(V1, "segmentation"), whole=True)
    arguments, number = inputs(V1, "sphere", (40,)), engine._module.number
    gc.collect()
    assert run_program(*arguments, number).equal(engine(*arguments))
    with pytest.raises(ValueError, match="cannot leave its process"):
        engine.serialize()
    del engine
    gc.collect()
    with pytest.raises(KeyError):
        run_program(*arguments, number)


def test_a_copy_outlives_its_original_and_none_leaves_the_process():
    given = inputs(V1, "sphere", (300,))
    engine = start_engine(built(V1, "segmentation"), "torchscript", "cpu", "fp32", lazy=True)
    expected, copied = engine(*given), copy.deepcopy(engine)
    with pytest.raises(TypeError, match="each process"):
        pickle.dumps(engine)
    del engine
    gc.collect()
    assert torch.equal(copied(*given), expected)
