"""Launches Triton kernels. Small layers take less time on the GPU than Triton's own call does."""

import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from torch import Tensor

from .runtime import cache_folder

_ALIGNMENT = 16  # bytes; Triton compiles a kernel anew for a tensor that lacks it
_compiled: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}  # with the values of the constants


@cache
def triton_kernel(name: str) -> Any:
    """A `module.kernel` of this folder, imported late as PyTorch's CPU build has no Triton."""
    os.environ.setdefault("TRITON_CACHE_DIR", str(cache_folder("triton")))
    module, kernel = name.split(".")
    return getattr(import_module(f".{module}", __package__), kernel)


def launch(
    name: str,
    grid: tuple[int, int],
    tensors: Sequence[Tensor | None],
    numbers: Sequence[float],
    **constants: Any,
) -> None:
    """Queue a kernel on the current GPU. It takes the tensors, the numbers, then its constants.

    It must not be specialized on the numbers, which must fit in 32 bits.
    """
    addresses, kinds = [], []
    for tensor in tensors:
        address = None if tensor is None else tensor.data_ptr()
        addresses.append(address)
        kinds.append(tensor is None or (tensor.dtype, address % _ALIGNMENT == 0))  # pyright: ignore[reportOptionalOperand]
    key = name, tensors[0].get_device(), *kinds, *constants.values()  # pyright: ignore[reportOptionalMemberAccess]
    if known := _compiled.get(key):
        known[0][*grid, 1](*addresses, *numbers, *known[1])
        return
    kernel = triton_kernel(name)
    if compiled := kernel[grid](*tensors, *numbers, **constants, enable_fp_fusion=True):
        rest = kernel.arg_names[len(tensors) + len(numbers) :]
        _compiled[key] = compiled, [constants[parameter] for parameter in rest]
