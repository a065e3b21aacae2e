"""A linear layer over each centre's neighbours, pooled by their maximum."""

import torch
from torch import Tensor
from torch.nn import functional

from .checks import check_features, check_rows, check_tensor
from .cpu import pooled as kernels
from .everywhere import define


@torch.jit.unused
def _check(features: Tensor, rows: Tensor, centres: Tensor, weight: Tensor, bias: Tensor) -> None:
    check_features("features", features)
    width, device = features.shape[1], features.device
    check_tensor("centres", centres, (None, width), features.dtype, device)
    check_rows(rows, features, len(centres))
    check_tensor("weight", weight, (width, None), device=device)
    check_tensor("bias", bias, (weight.shape[1],), device=device)


def pool_linear(
    features: Tensor, rows: Tensor, centres: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """For each centre i, `max over j of relu(relu(features[j] + centres[i]) @ weight + bias)`.

    No (M, k, C) tensor is made on a CPU.

    Args:
        features, centres: (N, C) and (M, C) float32.
        rows: (M, k) int64, each centre's neighbours j. No slot may be spare.
        weight, bias: (C, D) and (D,) float32.
    """
    if not torch.jit.is_scripting():
        _check(features, rows, centres, weight, bias)
    return torch.ops.pointserve.pool_linear(features, rows, centres, weight, bias)


def pool_linear_naive(
    features: Tensor, rows: Tensor, centres: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """The differentiable twin of `pool_linear`."""
    hidden = functional.embedding(rows, features).add_(centres[:, None]).relu_()
    sums = torch.addmm(bias, hidden.flatten(0, 1), weight)
    return sums.unflatten(0, rows.shape).amax(dim=1).relu()


define(
    "pool_linear(Tensor features, Tensor rows, Tensor centres, Tensor weight, Tensor bias)"
    " -> Tensor",
    kernels.pool_linear,
    pool_linear_naive,
)
