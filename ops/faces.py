"""What a convolution over a mesh's faces reads of each face and its three neighbours."""

import torch
from torch import Tensor

from .checks import check_features, check_tensor
from .cpu import faces as kernels
from .everywhere import define


@torch.jit.unused
def _check(features: Tensor, neighbours: Tensor) -> None:
    check_features("features", features)
    check_tensor("neighbours", neighbours, (len(features), 3), torch.int64, features.device)


def face_terms(features: Tensor, neighbours: Tensor) -> Tensor:
    """Four terms side by side, (N, 4C), that do not depend on the neighbours' order.

    They are the face's features, its neighbours' sum, their absolute differences from one another,
    and their absolute differences from the face.

    Args:
        features: (N, C) float32.
        neighbours: (N, 3) int64 rows, from 0.
    """
    if not torch.jit.is_scripting():
        _check(features, neighbours)
    return torch.ops.pointserve.face_terms(features, neighbours)


def face_terms_naive(features: Tensor, neighbours: Tensor) -> Tensor:
    """The differentiable twin of `face_terms`."""
    a, b, c = (
        features.index_select(0, neighbours[:, 0]),
        features.index_select(0, neighbours[:, 1]),
        features.index_select(0, neighbours[:, 2]),
    )
    around = (a - b).abs() + (b - c).abs() + (c - a).abs()
    across = (features - a).abs() + (features - b).abs() + (features - c).abs()
    return torch.cat([features, a + b + c, around, across], dim=1)


define(
    "face_terms(Tensor features, Tensor neighbours) -> Tensor", kernels.face_terms, face_terms_naive
)
