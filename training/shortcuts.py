"""Faster ways through a training step on a CPU, with the plain layers' own weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch
from torch import Tensor, nn

from ..models.networks.layers import LinearNorm, affine_map
from ..models.networks.offset_attention import OffsetAttention, Tokens
from ..models.networks.ptv1_layers import SHARED_CHANNELS, TransitionDown, VectorAttention
from ..models.networks.ptv3_layers import Convolution
from ..models.networks.pyramid import Level
from ..ops.learning import Neighbourhood, largest_neighbours, normed_relations, weighted_sums
from . import offset_attention
from .sparse_convolution import convolve

_NARROWEST_IN_BFLOAT16 = 32


def _steps(points: Tensor, centres: Tensor, rows: Tensor) -> Tensor:
    """`ops.neighbour_offsets`, as (3, n, k)."""
    return (points.T[:, rows] - centres.T[:, :, None]).mul_(rows >= 0).contiguous()


def _on_columns(layer: nn.Linear | LinearNorm, columns: Tensor) -> Tensor:
    """A layer on (C, M) input. PyTorch vectorises along the last axis, so C must not be it."""
    if isinstance(layer, nn.Linear):
        return torch.addmm(layer.bias[:, None], layer.weight, columns)
    columns = _on_columns(layer.linear, columns)
    return nn.BatchNorm1d.forward(layer.norm, columns[None]).relu_().view_as(columns)


def _attend(layer: VectorAttention, features: Tensor, level: Level) -> Tensor:
    rows, width = level.neighbours, features.shape[1]
    steps = _steps(level.points, level.points, rows)
    steps = _on_columns(layer.position_in, steps.flatten(1)).view_as(steps)
    position = affine_map(layer.position_out)
    keys = Neighbourhood(level.offsets, layer.key(features), rows, steps, position)
    relations = normed_relations(keys, -layer.query(features), layer.relation_norm)
    scores = _on_columns(layer.score_out, _on_columns(layer.score_in, relations.view(-1, width).T))

    # The kernel wants the channels that share a weight side by side.
    order = torch.arange(width).view(SHARED_CHANNELS, -1).T.flatten()
    values = _product(features, layer.value.weight[order], layer.value.bias[order])
    near = keys._replace(features=values, position=position[:, order])
    attended = weighted_sums(near, scores.unflatten(1, rows.shape).softmax(dim=2))
    return layer.output_norm(attended.unflatten(1, (-1, SHARED_CHANNELS)).mT.flatten(1)).relu()


def _pool(layer: TransitionDown, features: Tensor, finer: Level, level: Level) -> Tensor:
    """The norm takes its moments after the maximum, which spares all but one neighbour's gradient.

    At inference the order makes no difference, once channels that the norm flips take the minimum.
    """
    signs = torch.where(layer.norm.weight < 0, -1.0, 1.0)
    matrix, rows = affine_map(layer.linear) * signs, level.finer_rows
    steps = _steps(finer.points, level.points, rows)
    projected = _product(features, matrix[3:-1].T)
    near = Neighbourhood(level.offsets, projected, rows, steps, matrix[[0, 1, 2, -1]])
    return layer.norm(largest_neighbours(near) * signs).relu()


def _product(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear`, from bfloat16 copies where the CPU multiplies those natively and it pays."""
    if not has_fast_bfloat16() or min(weight.shape) < _NARROWEST_IN_BFLOAT16:
        return nn.functional.linear(features, weight, bias)
    # oneDNN compiles a kernel for each new shape, so row counts are rounded up to a few.
    rows = features.flatten(0, -2).bfloat16()
    spare = -len(rows) % (1 << max(len(rows).bit_length() - 4, 3))
    padded = nn.functional.pad(rows, (0, 0, 0, spare)) if spare else rows
    product = nn.functional.linear(padded, weight.bfloat16())[: len(rows)].to(features.dtype)
    product = product.unflatten(0, features.shape[:-1])
    return product if bias is None else product + bias


def _offset(layer: OffsetAttention, features: Tensor, tokens: Tokens) -> Tensor:
    return offset_attention.attend(layer, features, tokens, has_fast_bfloat16())


def _linear(layer: nn.Linear, features: Tensor) -> Tensor:
    return _product(features, layer.weight, layer.bias)


@cache
def has_fast_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


_SHORTCUTS = {
    OffsetAttention: _offset,
    VectorAttention: _attend,
    TransitionDown: _pool,
    Convolution: convolve,
    nn.Linear: _linear,
}


@contextmanager
def shortcuts(network: nn.Module) -> Iterator[None]:
    """Takes the shortcuts while it lasts. The network must be on the CPU and in training mode."""
    layers = [layer for layer in network.modules() if type(layer) in _SHORTCUTS]
    for layer in layers:
        layer.forward = partial(_SHORTCUTS[type(layer)], layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
