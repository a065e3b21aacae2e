"""The places where an op can run. Every test of an op goes through each of them."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import pytest
import torch

from tests.gpu.emulator import emulated_gpu, require_emulator


def moved(value, device):
    """A tensor, or a tuple of them, on a device with the same strides. Offsets stay behind."""
    if isinstance(value, tuple):
        parts = [moved(part, device) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if not isinstance(value, torch.Tensor) or value.device.type == device:
        return value
    if value.device.type == "cpu" and value.dim() == 1 and value.dtype == torch.int64:
        return value
    copy = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=device)
    return copy.copy_(value)


@dataclass(frozen=True)
class Backend:
    """`largest` is the most points that a quick test should give it."""

    largest: int
    device: str = "cpu"
    context: Callable = nullcontext

    @property
    def is_emulated(self):
        return self.context is emulated_gpu

    @property
    def is_cpu(self):
        return self.device == "cpu" and not self.is_emulated

    def run(self, op, *arguments):
        """Call a public op with CPU tensors, and return CPU tensors."""
        with self.context():
            return moved(op(*moved(arguments, self.device)), "cpu")


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "emulated":
        require_emulator()
        return Backend(largest=700, context=emulated_gpu)
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
        return Backend(largest=20_000, device="cuda")
    return Backend(largest=5000)
