"""Offset attention among all the rows of each cloud."""

from itertools import pairwise

import torch
from torch import Tensor

from .checks import check_features, check_offsets, check_tensor
from .cpu import offset as kernels
from .dense import activate, check_activation
from .everywhere import define


@torch.jit.unused
def _check(features: Tensor, mixed: Tensor, offsets: Tensor, activation: str) -> None:
    check_features("features", features)
    check_tensor("mixed", mixed, (len(features), None), features.dtype, features.device)
    if mixed.shape[1] <= 2 * features.shape[1]:
        raise ValueError(f"mixed must have more than {2 * features.shape[1]} columns")
    check_offsets("offsets", offsets, None, len(features))
    check_activation(activation)


def offset_attention(features: Tensor, mixed: Tensor, offsets: Tensor, activation: str) -> Tensor:
    """`features + activation(own + A.T @ values)` in each cloud, in memory linear in its size.

    `A` is `softmax(queries @ queries.T)` along its rows, with each column then divided by its
    sum plus 1e-9.

    Args:
        features: (N, C) float32.
        mixed: (N, D + 2C) float32: queries, values and `own` side by side.
        offsets: (B+1,) int64, rising from 0 to N.
    """
    if not torch.jit.is_scripting():
        _check(features, mixed, offsets, activation)
    return torch.ops.pointserve.offset_attention(features, mixed, offsets, activation)


def offset_attention_naive(
    features: Tensor, mixed: Tensor, offsets: Tensor, activation: str
) -> Tensor:
    """The differentiable twin of `offset_attention`."""
    width, changes = features.shape[1], []
    for start, end in pairwise(offsets.tolist()):
        queries, values, own = mixed[start:end].tensor_split((-2 * width, -width), dim=1)
        weights = (queries.float() @ queries.float().T).softmax(dim=1)
        changes.append(own + (weights / (weights.sum(dim=0) + 1e-9)).T.to(own.dtype) @ values)
    return features + activate(torch.cat(changes), activation)


define(
    "offset_attention(Tensor features, Tensor mixed, Tensor offsets, str activation) -> Tensor",
    kernels.offset_attention,
    offset_attention_naive,
)
