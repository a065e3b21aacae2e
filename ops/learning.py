"""Differentiable neighbourhood ops for training on a CPU. The plain layers are their twins."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .cpu import learning


class Neighbourhood(NamedTuple):
    """Stands for the (n, k, C) tensor `features[rows] + position(steps)`, which is never made."""

    offsets: Tensor  # (B+1,) of the n points; two clouds never name the same row
    features: Tensor  # (N, C), with C a multiple of 8
    rows: Tensor  # (n, k); -1 stands for zero features
    steps: Tensor  # (3, n, k)
    position: Tensor  # (4, C), an affine map with its bias last


def _launch(kernel: Any, near: Neighbourhood, *arguments: Tensor) -> None:
    arrays = (tensor.detach().contiguous().numpy() for tensor in (*near, *arguments))
    kernel(len(near.offsets) - 1, *arrays, grain=1)


def _for_each_cloud(near: Neighbourhood, rows: int) -> Tensor:
    return torch.zeros(len(near.offsets) - 1, rows, near.features.shape[1])


def _blank_gradients(near: Neighbourhood, last: Tensor) -> tuple[Tensor, ...]:
    """For the features, the steps, each cloud's share of the position map, and `last`."""
    features, steps = torch.zeros(near.features.shape), torch.empty(near.steps.shape)
    return features, steps, _for_each_cloud(near, 4), torch.zeros(last.shape)


def _in_argument_order(gradients: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
    features, steps, position, last = gradients
    return last, None, features, None, steps, position.sum(dim=0)


class _NormedRelations(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, norm: Any, weight: Tensor, bias: Tensor, own: Tensor, *parts: Tensor
    ) -> Tensor:
        near = Neighbourhood(*parts)
        sums, count = _for_each_cloud(near, 2), near.rows.numel()
        _launch(learning.relation_moments, near, own, sums)
        mean, mean_square = sums.double().sum(dim=0) / count
        variance = (mean_square - mean**2).clamp(min=0)
        norm.running_mean.lerp_(mean.float(), norm.momentum)
        norm.running_var.lerp_((variance * count / (count - 1)).float(), norm.momentum)
        norm.num_batches_tracked += 1

        inverse_spread = (variance + norm.eps).rsqrt()
        scale = weight * inverse_spread
        scale_and_shift = torch.stack([scale, bias - mean * scale]).float()
        out = torch.empty(*near.rows.shape, len(weight))
        _launch(learning.rectified_relations, near, own, scale_and_shift, out)
        ctx.save_for_backward(mean, inverse_spread, scale_and_shift, own, *near)
        return out

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> Any:
        mean, inverse_spread, scale_and_shift, own, *parts = ctx.saved_tensors
        near = Neighbourhood(*parts)
        gradients, sums = _blank_gradients(near, own), _for_each_cloud(near, 2)
        inputs = near, own, scale_and_shift, of_outputs[0].contiguous()
        _launch(learning.norm_gradients, *inputs, sums)
        of_scale, of_bias = sums.double().sum(dim=0)
        of_weight = (of_scale - mean * of_bias) * inverse_spread

        share = scale_and_shift[0] / near.rows.numel()
        slope = -share * of_weight * inverse_spread
        line = torch.stack([slope, -share * of_bias - slope * mean]).float()
        _launch(learning.relation_gradients, *inputs, line, *gradients)
        return None, of_weight.float(), of_bias.float(), *_in_argument_order(gradients)


def normed_relations(near: Neighbourhood, own: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    """`relu(norm(near + own[:, None]))` for (n, C) `own`, with the norm in training mode."""
    return _NormedRelations.apply(norm, norm.weight, norm.bias, own, *near)


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, *parts: Tensor) -> Tensor:
        near = Neighbourhood(*parts)
        out = torch.empty(len(near.rows), near.features.shape[1])
        _launch(learning.weighted_sums, near, weights, out)
        ctx.save_for_backward(weights, *near)
        return out

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> Any:
        weights, *parts = ctx.saved_tensors
        near = Neighbourhood(*parts)
        gradients = _blank_gradients(near, weights)
        _launch(learning.weighted_sum_gradients, near, weights, of_outputs[0], *gradients)
        return _in_argument_order(gradients)


def weighted_sums(near: Neighbourhood, weights: Tensor) -> Tensor:
    """The (n, C) sums over k, in which channel c takes row `c // 8` of the (C/8, n, k) weights."""
    return _WeightedSums.apply(weights, *near)


class _LargestNeighbours(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        near = Neighbourhood(*parts)
        out, slots = (torch.empty(len(near.rows), near.features.shape[1]) for _ in range(2))
        _launch(learning.largest_neighbours, near, out, slots)
        ctx.save_for_backward(slots, *near)
        return out

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> Any:
        slots, *parts = ctx.saved_tensors
        near = Neighbourhood(*parts)
        features, position = torch.zeros(near.features.shape), _for_each_cloud(near, 4)
        kernel = learning.largest_neighbour_gradients
        _launch(kernel, near, slots, of_outputs[0], features, position)
        return None, features, None, None, position.sum(dim=0)


def largest_neighbours(near: Neighbourhood) -> Tensor:
    """The (n, C) maxima over k. The steps get no gradient."""
    return _LargestNeighbours.apply(*near)
