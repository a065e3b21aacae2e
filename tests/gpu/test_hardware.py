"""What only a real GPU can show."""

import subprocess
import sys

import pytest
import torch

from benchmarks.inputs import KINDS, cloud
from benchmarks.rooms import voxel_room
from pointserve import ops
from pointserve.geometry import InputError
from pointserve.models.device import choose_device, fatal_error, gpu_memory
from pointserve.models.networks import (
    PointTransformerSettings,
    PointTransformerV2Settings,
    PointTransformerV3Settings,
)
from tests.conftest import ROOT

from .networks import calibrated, inputs
from .test_engine import assert_plain_logits, on_gpu

pytestmark = pytest.mark.gpu


def test_auto_takes_the_gpu():
    assert choose_device("auto") == torch.device("cuda", 0)


@pytest.mark.parametrize("kind", KINDS)
def test_large_cloud_gives_the_cpus_rows(kind):
    points, offsets = torch.from_numpy(cloud(kind, 400_000)), torch.tensor([0, 100_000, 400_000])
    there = points.cuda()
    picks = ops.farthest_point_sample(there, offsets, offsets // 4)
    assert picks.cpu().equal(ops.farthest_point_sample(points, offsets, offsets // 4))
    expected = ops.knn(points, offsets, points, offsets, 16)
    found = ops.knn(there, offsets, there, offsets, 16)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_device=False)


def test_seg50_gives_the_cpus_logits():
    network, batch = calibrated(settings=PointTransformerSettings()), inputs(20_000, 300)
    assert_plain_logits(on_gpu(network)(*batch), network, *batch, tolerance=1e-3)


@pytest.mark.parametrize(
    ("settings", "precision", "tolerance"),
    [
        (PointTransformerV2Settings(in_channels=6), "fp32", 1e-4),
        (PointTransformerV3Settings(), "fp32", 1e-4),
        (PointTransformerV3Settings(), "half", 1e-2),
    ],
    ids=["ptv2", "ptv3", "ptv3-half"],
)
def test_scene_networks_give_the_cpus_logits_and_compile_once(
    settings, precision, tolerance, monkeypatch
):
    torch.manual_seed(0)
    network = settings.build("segmentation", 13).eval()
    engine, room = on_gpu(network, precision), voxel_room(6001)
    engine(*voxel_room(300))
    forbid_compiling(monkeypatch)
    logits = engine(*room)
    assert_plain_logits(logits, network, *room, tolerance=tolerance)
    assert engine(*room).equal(logits)


def test_ops_follow_the_current_stream():
    points, _, offsets = inputs(3000)
    expected, source = ops.knn(points, offsets, points, offsets, 8)[0], points.cuda()
    late = torch.zeros_like(source)
    ops.knn(source, offsets, source, offsets, 8)  # Loading a kernel may wait for the GPU.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A kernel on any other stream would see zeros.
        late.copy_(source)
        rows = torch.ops.pointserve.knn(late, offsets, late, offsets, 8)[0].cpu()
    assert rows.equal(expected)


def forbid_compiling(monkeypatch):
    from triton.runtime import JITFunction

    monkeypatch.setattr(JITFunction, "_do_compile", None)


def test_a_pass_neither_waits_nor_compiles(monkeypatch):
    engine = on_gpu(calibrated())
    engine(*inputs(300))
    points, features, offsets = inputs(20_000, 17, 4)
    batch = points.cuda(), features.cuda(), offsets
    forbid_compiling(monkeypatch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = engine(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.is_cuda and gpu_memory()["cuda:0"] > 0


def test_running_out_of_memory():
    engine, batch = on_gpu(calibrated()), inputs(*[20_000] * 64)
    expected = engine(*batch)  # The largest tensor alone takes 490 MB.
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (200 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        torch.testing.assert_close(engine(*batch), expected, rtol=0, atol=1e-3)
        with pytest.raises(InputError, match="too little free memory"):
            engine(*inputs(1_000_000))
        assert engine(*inputs(80)).shape == (80, 13) and fatal_error() is None
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


FATAL = """
import torch
from pointserve.models.device import DeviceError, fatal_error
from tests.gpu.test_engine import calibrated, inputs, on_gpu

engine = on_gpu(calibrated())
torch._assert_async(torch.zeros(1, device="cuda"))  # A failed assertion ends the CUDA context.
try:
    engine(*inputs(50))
except DeviceError:
    print(fatal_error(), flush=True)
"""


def test_fatal_error_is_noticed():
    run = subprocess.run([sys.executable, "-c", FATAL], cwd=ROOT, capture_output=True, text=True)
    assert "cuda:0 has failed" in run.stdout, run.stderr
