"""Registers ops that have a kernel for the CPU, and run as plain PyTorch on any other device.

Features come first and set the precision. Other tensors may have either; `points` stay float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .library import on_tensors

_library = torch.library.Library("pointserve", "FRAGMENT")
_KERNEL_TYPES = frozenset((torch.float32, torch.int32, torch.int64))


def _cast(value: Any, dtype: torch.dtype) -> Any:
    differs = isinstance(value, Tensor) and value.dtype != dtype and value.is_floating_point()
    return value.to(dtype) if differs else value


def define(schema: str, cpu: Callable[..., Any], plain: Callable[..., Any]) -> None:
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
