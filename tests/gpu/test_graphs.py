"""Small passes that recur are replayed as CUDA graphs, with the same results."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pointserve.models import graphs
from pointserve.models.engine import warming_up
from pointserve.models.networks import (
    PointCloudTransformerSettings,
    PointTransformerSettings,
    TriTransSettings,
)
from tests.ops.clouds import offsets_of

from .networks import calibrated
from .test_engine import assert_plain_logits, on_gpu

pytestmark = pytest.mark.gpu
RECORDED = graphs.PASSES_BEFORE + 1  # passes


def fresh_inputs(*sizes, settings=PointTransformerSettings()):  # noqa: B008 - frozen
    count = sum(sizes)
    inputs = torch.rand(count, 3), torch.rand(count, settings.in_channels), offsets_of(sizes)
    if not settings.needs_cells:
        return inputs
    return *inputs, torch.cat([torch.randint(size, (size, 3)) for size in sizes])


def warmed(network, precision="fp32"):
    engine = on_gpu(network, precision)
    with warming_up(engine):
        return engine


@pytest.mark.parametrize("sizes", [(600,), (700, 520, 900)])
@pytest.mark.parametrize(
    ("settings", "task"),
    [
        (PointTransformerSettings(depths=(1, 0, 0, 0, 1), padding="first"), "segmentation"),
        (PointCloudTransformerSettings(), "classification"),
        (TriTransSettings(), "segmentation"),
    ],
    ids=["ptv1", "pct", "tritrans"],
)
def test_a_replay_gives_the_bits_of_an_ordinary_pass(settings, task, sizes):
    torch.manual_seed(0)
    network = settings.build(task, 5).eval()
    ordinary, engine = on_gpu(network), warmed(network)
    for _ in range(RECORDED + 3):
        inputs = fresh_inputs(*sizes, settings=settings)
        assert engine(*inputs).equal(ordinary(*inputs))
    assert len(engine._graphs) == 1 and ordinary._graphs is None
    assert_plain_logits(engine(*inputs), network, *inputs, tolerance=1e-3)


def test_graphs_that_share_memory_take_turns_from_any_thread(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 3)
    ordinary, engine = on_gpu(calibrated()), warmed(calibrated())
    batches = [fresh_inputs(size) for _ in range(12) for size in (90, 3000, 500, 64, 1200)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda inputs: engine(*inputs), batches))
    assert len(engine._graphs) == 3
    assert all(ordinary(*inputs).equal(got) for inputs, got in zip(batches, answers, strict=True))


def test_neither_a_large_pass_nor_a_rare_size_is_recorded():
    engine = warmed(calibrated())
    for extra in range(RECORDED + 1):
        engine(*fresh_inputs(graphs.MOST_POINTS + 1))
        engine(*fresh_inputs(100 + extra))
    assert len(engine._graphs) == 0


def test_nothing_is_recorded_where_graphs_would_share_a_workspace(monkeypatch):
    ordinary, inputs = on_gpu(calibrated()), fresh_inputs(100)
    expected = ordinary(*inputs)  # PyTorch reads the variable once, so it keeps its own setting.
    monkeypatch.setenv("TORCH_CUBLAS_WORKSPACE_CACHE", "1")
    engine = warmed(calibrated())
    assert all(engine(*inputs).equal(expected) for _ in range(RECORDED + 1))
    assert len(engine._graphs) == 0


def test_graphs_give_way_when_memory_runs_out():
    holder, engine = warmed(calibrated()), on_gpu(calibrated())
    held, wanted = fresh_inputs(graphs.MOST_POINTS), fresh_inputs(graphs.MOST_POINTS // 2)
    expected = engine(*wanted)
    before = [holder(*held) for _ in range(RECORDED)][-1]
    assert len(holder._graphs) == 1
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (1 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert engine(*wanted).equal(expected) and len(holder._graphs) == 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert all(holder(*held).equal(before) for _ in range(RECORDED + 1))
