"""How much of a network's time its matrix products need, at the best rate this machine shows."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pointserve import ops
from pointserve.models.networks import Network
from pointserve.models.networks.layers import fuse
from pointserve.models.probes import Inputs
from pointserve.ops.dense import to_panels

from .race import Arithmetic

_SHAPES = (1920, 256, 256), (1920, 512, 512), (1024, 1024, 1024)  # rows, depth, columns
_TRIES = 5


def _in_patches(qkv: Tensor, order: Tensor, patches: Tensor, *_: Any) -> int:
    keys, queries, ends = patches.unbind(dim=1)
    return 2 * int(((ends - queries) * (ends - keys)).sum()) * (qkv.shape[1] // 3)


def _over_pairs(features: Tensor, table: Tensor, weight: Tensor, *_: Any) -> int:
    return int((table >= 0).sum()) * weight[0].numel()


def _in_clouds(features: Tensor, mixed: Tensor, offsets: Tensor, *_: Any) -> int:
    return int(offsets.diff().square().sum()) * (mixed.shape[1] - features.shape[1])


def _over_neighbours(features: Tensor, rows: Tensor, _: Tensor, weight: Tensor, *__: Any) -> int:
    return rows.numel() * weight.numel()


def _by_matrix(rows: Tensor, matrix: Tensor, *_: Any) -> int:
    return rows.numel() * matrix.shape[-1]


# Each op's multiplications, from its arguments. Padding and empty cells do not count.
_MULTIPLICATIONS: dict[str, Callable[..., int]] = {
    "aten::mm": _by_matrix,
    "aten::bmm": _by_matrix,
    "aten::addmm": lambda _, rows, matrix: _by_matrix(rows, matrix),
    "pointserve::linear": _by_matrix,
    "pointserve::sparse_convolution": _over_pairs,
    "pointserve::patch_attention": _in_patches,
    "pointserve::offset_attention": _in_clouds,
    "pointserve::pool_linear": _over_neighbours,
}


class _Counter(TorchDispatchMode):
    multiplications = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if count := _MULTIPLICATIONS.get(func.name()):
            self.multiplications += count(*args)
        return func(*args, **(kwargs or {}))


def count_operations(network: Network, inputs: Inputs) -> int:
    """The multiplications and additions in the matrix products of the network's fused form."""
    fused, counter = fuse(network), _Counter()
    with torch.no_grad(), counter:
        fused(*inputs)
    return 2 * counter.multiplications


def best_rate() -> float:
    """Operations a second in the fastest fp32 product by BLAS, oneDNN or our own kernel."""
    best = 0.0
    for rows, depth, columns in _SHAPES:
        left, right, bias = torch.rand(rows, depth), torch.rand(depth, columns), torch.rand(columns)
        ways = [partial(torch.mm, left, right), partial(ops.linear, left, to_panels(right), bias)]
        if torch.backends.mkldnn.is_available():
            onednn: Any = torch.ops.mkldnn
            packed = onednn._reorder_linear_weight(right.T.contiguous(), rows)
            ways.append(partial(onednn._linear_pointwise, left, packed, None, "none", [], ""))
        for way in ways:
            for _ in range(_TRIES):
                start = time.perf_counter()
                way()
                best = max(best, 2 * rows * depth * columns / (time.perf_counter() - start))
    return best


def measure(network: Network, inputs: Inputs) -> Arithmetic:
    return Arithmetic(count_operations(network, inputs), best_rate())
