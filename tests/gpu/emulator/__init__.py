"""Sends CPU tensors through the GPU's launch code and kernels, on the host."""

import importlib.util
import shutil
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import pytest
import torch

from pointserve.ops import library
from pointserve.ops.cuda import runtime

from .interpreter import interpreting
from .kernels import run_kernel


def require_emulator():
    if torch.cuda.is_available():
        pytest.skip("a real GPU is here, and Triton's interpreter would spoil its compiler")
    if not (shutil.which("g++") and importlib.util.find_spec("triton")):
        pytest.skip("needs g++ and Triton")


@contextmanager
def replace_ops(kernels):
    """Give ops other kernels for a while, on any device and in TorchScript too."""
    with torch.library._scoped_library("pointserve", "IMPL") as registry:
        for name, kernel in kernels.items():
            registry.impl(name, kernel, "BackendSelect")  # comes before every device's own key
        yield


def _poisoned(allocate):
    """Fresh memory is often zero on the host, which would hide a value that is never written."""

    def allocate_and_fill(*arguments, **options):
        tensor = allocate(*arguments, **options)
        return tensor.fill_(torch.nan if tensor.is_floating_point() else 0x7F7F7F7F)

    return allocate_and_fill


@contextmanager
def gpu_code(launch=None):
    """The ops take their GPU launch code whatever the tensors' device, and `launch` its grids."""
    with ExitStack() as stack:
        stack.enter_context(replace_ops(library.GPU_FORMS))
        stack.enter_context(patch.object(runtime, "has_tensor_cores", lambda _: True))
        if launch:
            stack.enter_context(patch.object(runtime, "current_device", lambda _: nullcontext()))
            stack.enter_context(patch.object(runtime.Program, "_submit", launch))
        yield


@contextmanager
def emulated_gpu(architecture=90):
    """Below architecture 80 the kernels reduce with shuffles, and from there in one instruction."""

    def launch(program, name, blocks, threads, arguments):
        run_kernel(program.source, name, blocks, threads, arguments, architecture)

    with (
        gpu_code(launch),
        interpreting(),
        patch.object(torch.Tensor, "new_empty", _poisoned(torch.Tensor.new_empty)),
        patch.object(torch, "empty_like", _poisoned(torch.empty_like)),
    ):
        yield
