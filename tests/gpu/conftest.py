from contextlib import nullcontext

import pytest
import torch

from pointserve.models import device, engine, gpu
from pointserve.ops import selfcheck
from pointserve.ops.cuda import runtime
from tests.ops.backends import backend as backend

from .emulator import emulated_gpu, require_emulator


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def emulated():
    """The ops run the GPU's kernels, on the host."""
    require_emulator()
    with emulated_gpu():
        yield


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Any device gives a GPU's engine, whose tensors stay on the CPU."""
    cpu = torch.device("cpu")

    class OnTheCpu(gpu.GpuEngine):
        def __init__(self, build, network, place, half, recordable):
            super().__init__(lambda: build.func(network, cpu, half), network, cpu, half)

    monkeypatch.setattr(engine, "choose_device", lambda name: torch.device("cuda", 0))
    monkeypatch.setattr(engine, "GpuEngine", OnTheCpu)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device=None: None)
    monkeypatch.setattr(runtime, "current_device", lambda _: nullcontext())
    monkeypatch.setattr(selfcheck, "_LARGEST", 400)
    monkeypatch.setattr(device, "_fatal", None)
    gpu._check_ops.cache_clear()


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.gpu)])
def any_gpu(request):
    """For a test that is as true of a real GPU as of a pretended one."""
    if request.param == "pretended":
        request.getfixturevalue("pretend_gpu")
