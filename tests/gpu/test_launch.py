"""The launch code: what reaches the driver, and that nothing is read back."""

import json
import subprocess
import sys
from functools import partial

import pytest
import torch

from pointserve.models.engine import TorchScriptEngine
from pointserve.ops.cuda import KERNELS, index, launcher, runtime
from tests.conftest import ROOT

from .emulator import gpu_code, require_emulator
from .emulator.kernels import signatures
from .networks import calibrated, inputs


def test_through_cuda_core_to_the_driver(tmp_path):
    require_emulator()
    command = [sys.executable, "-m", "tests.gpu.through_driver", tmp_path]
    report = json.loads(subprocess.check_output(command, cwd=ROOT))
    default, other = report["default"], report["other"]
    assert default["faults"] == other["faults"] == []
    assert {*default["kernels"], *other["kernels"]} == signatures(runtime.program.source).keys()
    assert default["streams_and_devices"] == [[1, 0]]  # CU_STREAM_LEGACY, PyTorch's default
    assert other["streams_and_devices"] == [[0x7F00_0000_1230, 1]]
    # One library for each GPU. Byte 49 of its ELF header is the architecture.
    assert [bytes.fromhex(header)[49] for header in report["images"]] == [90, 75]
    assert report["refused"] == []
    assert "CUDA_ERROR_OUT_OF_MEMORY" in report["error"]


@pytest.mark.parametrize("op", KERNELS)
def test_op_is_registered_for_cuda(op):
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"pointserve::{op}", "CUDA")


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_pass_reads_nothing_back(task, monkeypatch):
    """A tensor on the meta device has no values, so any read raises."""
    require_emulator()
    from triton.runtime import JITFunction

    meta, network, launches = torch.device("meta"), calibrated(task), []

    def launch(program, name, blocks, threads, arguments):
        assert all(a.device == meta for a in arguments if isinstance(a, torch.Tensor)), name
        launches.append(name)

    monkeypatch.setattr(JITFunction, "run", lambda self, *a, **_: launch(0, self.__name__, 0, 0, a))
    engine, counts = TorchScriptEngine(network, meta), []
    for sizes in ([20_000], [20_000, *[50] * 30]):
        points, _, offsets = inputs(*sizes)
        with gpu_code(launch):
            logits = engine(points.to(meta), points.to(meta), offsets)
        assert logits.shape == (len(sizes) if task == "classification" else len(points), 13)
        counts.append(len(launches))
        assert {"sample_farthest", "find_nearest", "attend", "pool"} <= {*launches}
        launches.clear()
    assert counts[0] == counts[1]  # Nothing is launched cloud by cloud.


class Recorder:
    """Stands for a Triton kernel and, with no `arg_names`, for what that compiles."""

    def __init__(self, calls, arg_names=None):
        self.calls, self.arg_names = calls, arg_names

    def __getitem__(self, grid):
        return partial(self.run, grid)

    def run(self, grid, *arguments, **constants):
        self.calls.append("compile" if self.arg_names else (grid, *arguments))
        return Recorder(self.calls)


def test_a_compiled_kernel_serves_only_launches_of_its_kind(monkeypatch):
    calls, floats = [], torch.zeros(8)
    kernel = Recorder(calls, ["features", "table", "count", "WIDTH", "ROWS"])
    monkeypatch.setattr(launcher, "triton_kernel", lambda name: kernel)
    monkeypatch.setattr(launcher, "_compiled", {})

    def launch(features=floats, table=None, count=1, name="a", width=32):
        constants = {"ROWS": 64, "num_warps": 4, "WIDTH": width}
        launcher.launch(name, (count, 2), (features, table), (count,), **constants)
        return calls[-1]

    assert launch() == "compile"
    assert launch(floats[4:], count=7) == ((7, 2, 1), floats[4:].data_ptr(), None, 7, 32, 64)
    others = launch(floats[1:]), launch(floats.half()), launch(table=floats)
    assert {*others, launch(name="b"), launch(width=48)} == {"compile"}


def test_a_pass_indexes_each_cloud_once(monkeypatch):
    monkeypatch.setattr(index, "_build", lambda points, bounds: object())
    points = torch.rand(9, 3)
    with index.reusing_indexes():
        first = index.build_index(points, [0, 9])
        assert index.build_index(points, [0, 9]) is first
        others = [index.build_index(points, [0, 4, 9])]
        others += [index.build_index(torch.rand(9, 3), [0, 9]) for _ in range(5)]
    assert len({first, *others, index.build_index(points, [0, 9])}) == 8
