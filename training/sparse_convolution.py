"""A sparse convolution for training on a CPU, through the kernel that inference uses."""

from typing import Any

import torch
from torch import Tensor

from ..models.networks.ptv3_layers import Convolution


def _convolve(features: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    inputs = (tensor.detach().contiguous() for tensor in (features, table, weight, bias))
    return torch.ops.pointserve.sparse_convolution(*inputs, "none")


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(features, table, weight)
        return _convolve(features, table, weight, bias)

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> Any:
        features, table, weight = ctx.saved_tensors
        slopes = of_outputs[0].contiguous()
        # A cell is its neighbour's neighbour through the opposite tap.
        of_features = _convolve(slopes, table, weight.flip(0).mT, torch.zeros(weight.shape[1]))
        of_weight = torch.empty_like(weight)
        for tap, sources in enumerate(table.T.contiguous().numpy()):
            targets = (sources >= 0).nonzero()[0]
            inputs = features.index_select(0, torch.from_numpy(sources[targets]))
            outputs = slopes.index_select(0, torch.from_numpy(targets))
            torch.mm(inputs.T, outputs, out=of_weight[tap])
        return of_features, None, of_weight, slopes.sum(dim=0)


def convolve(layer: Convolution, features: Tensor, table: Tensor) -> Tensor:
    """`Convolution.forward`."""
    return _Convolve.apply(features.to(layer.weight.dtype), table, layer.weight, layer.bias)  # pyright: ignore[reportReturnType]
