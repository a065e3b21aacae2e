"""Muon (Jordan et al., 2024) for a network's wide matrices, and AdamW for its other weights."""

from typing import Any

import torch
from torch import Tensor, nn

from .shortcuts import has_fast_bfloat16

_NARROWEST = 32  # Narrower matrices read raw features, or give a few scores.
_MOMENTUM = 0.9
_ITERATIONS, _QUINTIC = 5, (3.4445, -4.7750, 2.0315)
_ADAM_RMS = 0.2  # An update is scaled to AdamW's usual size, so that one rate serves both.


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    if matrix.is_cuda or has_fast_bfloat16():
        matrix = matrix.bfloat16()
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Optimizer(torch.optim.AdamW):
    """PyTorch's own Muon always multiplies in bfloat16, which is very slow on most CPUs."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        weights = list(network.parameters())
        matrices = [weight for weight in weights if weight.dim() > 1]
        groups = [
            {"params": [weight for weight in matrices if _is_wide(weight)]},
            {"params": [weight for weight in matrices if not _is_wide(weight)]},
            {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
        ]
        super().__init__(groups, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        wide = self.param_groups[0]
        for weight in wide["params"]:
            slope, weight.grad = weight.grad, None  # AdamW passes over a weight with no gradient.
            if slope is None:
                continue
            state = self.state[weight]
            if not state:  # AdamW looks for a step count in any state that it loads.
                state.update(momentum=torch.zeros_like(slope), step=torch.zeros(()))
            ahead = slope.lerp(state["momentum"].lerp_(slope, 1 - _MOMENTUM), _MOMENTUM)
            ahead = ahead.flatten(0, -2)  # A convolution's taps count as more inputs.
            size = wide["lr"] * _ADAM_RMS * max(ahead.shape) ** 0.5
            weight.mul_(1 - wide["lr"] * wide["weight_decay"])
            weight.sub_(_orthogonalize(ahead).reshape(weight.shape), alpha=size)
        return super().step(closure)


def _is_wide(weight: Tensor) -> bool:
    return min(weight.shape[-2:]) >= _NARROWEST
