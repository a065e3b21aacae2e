"""Registers the ops with PyTorch as `torch.ops.pointserve.*`, which TorchScript can call.

`Library.define` and `impl` are used because `custom_op` imports dynamo on its first call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .cpu import attention, grouping, neighbours, sampling
from .cuda import KERNELS, runtime

_library = torch.library.Library("pointserve", "DEF")
GPU_FORMS: dict[str, Callable[..., Any]] = {}  # what each op with a kernel does for CUDA tensors


def _is_half(argument: Any) -> bool:
    return isinstance(argument, Tensor) and argument.dtype == torch.float16


def on_tensors(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a function of contiguous NumPy arrays; no data is copied that need not be."""

    def run(*arguments: Any) -> Any:
        if _is_half(arguments[0]):  # As on a GPU, half is only how values are stored.
            return run(*(a.float() if _is_half(a) else a for a in arguments)).half()
        result = kernel(
            *(a.contiguous().numpy(force=True) if isinstance(a, Tensor) else a for a in arguments)
        )
        if isinstance(result, tuple):
            return tuple(torch.from_numpy(array) for array in result)
        return torch.from_numpy(result)

    return run


def on_gpu(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a function of contiguous tensors that launches on the current GPU."""

    def run(*arguments: Any) -> Any:
        with runtime.current_device(arguments[0].device):
            return kernel(*(a.contiguous() if isinstance(a, Tensor) else a for a in arguments))

    return run


def register_for_gpu(name: str, form: Callable[..., Any]) -> None:
    GPU_FORMS[name] = form
    _library.impl(name, form, "CUDA")


def _define(schema: str, cpu: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    """`shapes` makes the op's results without their values, for tracing and export."""
    name = _library.define(schema)
    _library.impl(name, on_tensors(cpu), "CPU")
    register_for_gpu(name, on_gpu(KERNELS[name]))
    torch.library.register_fake(f"pointserve::{name}", shapes, lib=_library)


def _sample_shape(points: Tensor, offsets: Tensor, sample_offsets: Tensor) -> Tensor:
    # The count is a value of `sample_offsets`, which a tracer knows only as a symbol.
    traced = type(sample_offsets) is not Tensor
    count = torch.library.get_ctx().new_dynamic_size() if traced else int(sample_offsets[-1])
    return points.new_empty((count,), dtype=torch.int64)


def _knn_shapes(
    points: Tensor, offsets: Tensor, queries: Tensor, query_offsets: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    shape = queries.shape[0], k
    return queries.new_empty(shape, dtype=torch.int64), queries.new_empty(shape)


def _row_per_centre(features: Tensor, rows: Tensor) -> Tensor:
    return features.new_empty(rows.shape[0], features.shape[1])


_define(
    "farthest_point_sample(Tensor points, Tensor offsets, Tensor sample_offsets) -> Tensor",
    sampling.farthest_point_sample,
    _sample_shape,
)
_define(
    "knn(Tensor points, Tensor offsets, Tensor queries, Tensor query_offsets, int k)"
    " -> (Tensor, Tensor)",
    neighbours.knn,
    _knn_shapes,
)
_define(
    "group(Tensor features, Tensor rows) -> Tensor",
    grouping.group,
    lambda features, rows: features.new_empty(*rows.shape, features.shape[1]),
)
_define(
    "interpolate(Tensor features, Tensor rows, Tensor distances) -> Tensor",
    grouping.interpolate,
    lambda features, rows, distances: _row_per_centre(features, rows),
)
_define(
    "pool_neighbours(Tensor features, Tensor points, Tensor centres, Tensor rows, Tensor position)"
    " -> Tensor",
    grouping.pool_neighbours,
    lambda features, points, centres, rows, position: _row_per_centre(features, rows),
)
_define(
    "vector_attention(Tensor qkv, Tensor points, Tensor rows, Tensor position_in,"
    " Tensor position_out, Tensor relation_norm, Tensor score_in, Tensor score_out,"
    " Tensor output_norm) -> Tensor",
    attention.vector_attention,
    lambda qkv, *_: qkv.new_empty(qkv.shape[0], qkv.shape[1] // 3),
)
