"""Registers ops that have a kernel for the CPU, perhaps one for a GPU, and else run as PyTorch.

Features come first and set the precision. Other tensors may have either; `points` stay float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .cuda import KERNELS, runtime
from .library import on_gpu, on_tensors, register_for_gpu

_library = torch.library.Library("pointserve", "FRAGMENT")
_KERNEL_TYPES = frozenset((torch.float32, torch.int32, torch.int64))


def _cast(value: Any, dtype: torch.dtype) -> Any:
    differs = isinstance(value, Tensor) and value.dtype != dtype and value.is_floating_point()
    return value.to(dtype) if differs else value


def define(
    schema: str,
    cpu: Callable[..., Any],
    plain: Callable[..., Any],
    suits_gpu: Callable[..., bool] = lambda *_: True,
) -> None:
    """`suits_gpu` says whether the GPU's kernel takes some arguments."""
    name = _library.define(schema)
    names = [argument.name for argument in torch._C.parse_schema(schema).arguments]
    kernel = on_tensors(cpu)

    def on_cpu(*arguments: Any) -> Tensor:
        arrays = []  # A small network makes so many calls that converting in general would show.
        for value in arguments:
            if isinstance(value, Tensor):
                if value.dtype not in _KERNEL_TYPES or value.requires_grad:
                    return kernel(arguments[0], *(_cast(v, torch.float32) for v in arguments[1:]))
                value = (value if value.is_contiguous() else value.contiguous()).numpy()
            arrays.append(value)
        return torch.from_numpy(cpu(*arrays))

    def elsewhere(*arguments: Any) -> Tensor:
        dtype, named = arguments[0].dtype, zip(names, arguments, strict=True)
        return plain(*(value if key == "points" else _cast(value, dtype) for key, value in named))

    _library.impl(name, on_cpu, "CPU")
    _library.impl(name, elsewhere, "CompositeExplicitAutograd")
    if name in KERNELS:
        gpu_kernel = on_gpu(KERNELS[name])

        def on_cuda(*arguments: Any) -> Tensor:
            suits = runtime.has_tensor_cores(arguments[0].device) and suits_gpu(*arguments)
            return (gpu_kernel if suits else elsewhere)(*arguments)

        register_for_gpu(name, on_cuda)
