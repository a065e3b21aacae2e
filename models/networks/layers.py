"""Layers that networks share, and the pass that readies a network for inference."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn

from ... import ops


class RowNorm(nn.BatchNorm1d):
    """BatchNorm over the last axis, whatever comes before it."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if self.training and self.num_features < 16:
            # PyTorch's backward pass vectorises along the last axis, so a short one is slow.
            rows = super().forward(rows.T.contiguous()[None])[0].T.contiguous()
            return rows.view_as(input)
        return super().forward(rows).view_as(input)

    def scale_and_shift(self) -> Tensor:
        """What the norm does at inference, as (2, C)."""
        assert self.running_mean is not None and self.running_var is not None
        scale = self.weight / (self.running_var + self.eps).sqrt()
        return torch.stack([scale, self.bias - self.running_mean * scale])

    def fused(self) -> nn.Module:
        return ScaleAndShift(self.scale_and_shift())


class ScaleAndShift(nn.Module):
    """A BatchNorm for inference, where there is no linear layer to fold it into."""

    def __init__(self, norm: Tensor) -> None:
        super().__init__()
        self.norm = nn.Buffer(norm)

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(self.norm[1], features, self.norm[0]).to(features.dtype)


def affine_map(linear: nn.Linear, norm: RowNorm | None = None) -> Tensor:
    """A linear layer and the norm after it as one (inputs+1, outputs) matrix, the bias last."""
    bias = linear.weight.new_zeros(linear.out_features) if linear.bias is None else linear.bias
    matrix = torch.cat([linear.weight.T, bias[None]])
    if norm is not None:
        scale, shift = norm.scale_and_shift()
        matrix = matrix * scale
        matrix[-1] += shift
    return matrix


class Affine(nn.Module):
    """A linear layer for inference, from a matrix as `affine_map` gives it. See `ops.linear`."""

    def __init__(
        self, matrix: Tensor, relu: bool = False, gelu: bool = False, normalize: bool = False
    ) -> None:
        super().__init__()
        self.weight = nn.Buffer(matrix[:-1].contiguous())
        self.bias = nn.Buffer(matrix[-1].clone())
        self.activation = "relu" if relu else "gelu" if gelu else "none"
        self.normalize = normalize

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        weight, bias = self.weight, self.bias
        features = features.to(weight.dtype)
        return ops.linear(features, weight, bias, self.normalize, self.activation, residual)


class LinearNorm(nn.Module):
    """A linear layer, BatchNorm, the residual if one is given and, unless turned off, ReLU."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, relu: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=bias)
        self.norm = RowNorm(outputs)
        self.relu = relu

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        features = self.norm(self.linear(features))
        if residual is not None:
            features = features + residual
        return features.relu() if self.relu else features

    def matrix(self) -> Tensor:
        return affine_map(self.linear, self.norm)

    def fused(self) -> nn.Module:
        return Affine(self.matrix(), self.relu)


def cloud_means(features: Tensor, offsets: Tensor) -> Tensor:
    """The (B, C) mean of each cloud's rows, summed in a fixed order on every device."""
    return torch.segment_reduce(features.float(), "mean", offsets=offsets, unsafe=True).to(
        features.dtype
    )


class CloudMeans(nn.Module):
    def forward(self, features: Tensor, offsets: Tensor) -> Tensor:
        return cloud_means(features, offsets)


class Classifier(nn.Module):
    """Hidden layers on each cloud's mean. A subclass's `forward` finds the features in its plan."""

    def __init__(self, widths: tuple[int, ...], dropout: float, classes: int) -> None:
        super().__init__()
        self.means = CloudMeans()
        self.hidden = nn.ModuleList(LinearNorm(*pair) for pair in pairwise(widths))
        self.dropout = nn.Dropout(float(dropout))
        self.output = nn.Linear(widths[-1], classes)

    def classify(self, features: Tensor, offsets: Tensor) -> Tensor:
        features = self.means(features, offsets)
        for layer in self.hidden:
            features = self.dropout(layer(features))
        return self.output(features)


class Interpolation(nn.Module):
    """Carries a coarser level's features to `base`, whose points have these nearest rows in it."""

    def forward(self, features: Tensor, rows: Tensor, distances: Tensor, base: Tensor) -> Tensor:
        return ops.interpolate_naive(features, rows, distances).add_(base)

    def fused(self) -> nn.Module:
        return FusedInterpolation()


class FusedInterpolation(nn.Module):
    def forward(self, features: Tensor, rows: Tensor, distances: Tensor, base: Tensor) -> Tensor:
        return ops.interpolate(features, rows, distances).add_(base)


@torch.no_grad()
def fuse(network: nn.Module, form: str = "fused") -> nn.Module:
    """An inference copy, in which every layer that has a method named `form` takes that form."""

    def swap_children(parent: nn.Module) -> None:
        for name, child in parent.named_children():
            if hasattr(child, form):
                parent.register_module(name, getattr(child, form)())
            else:
                swap_children(child)

    network = copy.deepcopy(network)
    swap_children(network)
    return network.eval().requires_grad_(False)
