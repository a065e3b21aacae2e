"""Offset attention for training on a CPU: shape by shape, with one square matrix kept of each."""

from typing import Any

import torch
from torch import Tensor, nn

from ..models.networks.offset_attention import OffsetAttention, Tokens

_ROWS = 128  # Of the square at a time, so that they stay in the cache from product to softmax.


def _widened(matrix: Tensor, *columns: Tensor) -> Tensor:
    return torch.cat([matrix, *(column.to(matrix.dtype) for column in columns)], dim=1)


class _Gather(torch.autograd.Function):
    """Energies are float32, and the weights and wide products have the values' type."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, values: Tensor) -> Tensor:
        weights, totals = values.new_empty(len(values), len(values)), torch.zeros(len(values))
        for rows, kept in zip(queries.split(_ROWS), weights.split(_ROWS), strict=True):
            shares = (rows @ queries.T).softmax(dim=1)
            totals += shares.sum(dim=0)
            kept.copy_(shares)
        totals = totals[:, None] + 1e-9
        gathered = (values.T @ weights).T / totals
        ctx.save_for_backward(queries, values, weights, totals, gathered)
        return gathered

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, Tensor]:
        queries, values, weights, totals, gathered = ctx.saved_tensors
        ones, by_sums = torch.ones_like(totals), slopes[0] / totals
        # The totals are the sums of a column of ones, and softmax's mean slope is one more column.
        by_totals = -(by_sums * gathered).sum(dim=1, keepdim=True)
        by_sums, values = _widened(by_sums.to(values.dtype), by_totals), _widened(values, ones)
        by_values = weights @ by_sums
        means = (by_values.float() * values).sum(dim=1, keepdim=True)
        by_energies = (_widened(values, -means) @ _widened(by_sums, ones).T).mul_(weights)
        queries = queries.to(values.dtype)
        return (by_energies @ queries).float() + (queries.T @ by_energies).T, by_values[:, :-1]


def attend(layer: OffsetAttention, features: Tensor, tokens: Tokens, bfloat16: bool) -> Tensor:
    sizes = tokens.offsets.diff().tolist()
    queries, values = layer.query(features).float(), layer.value(features)
    values = values.bfloat16() if bfloat16 else values
    with torch.autocast("cpu", enabled=False):
        shapes = zip(queries.split(sizes), values.split(sizes), strict=True)
        gathered: list[Any] = [_Gather.apply(*shape) for shape in shapes]
    change = layer.output(features - torch.cat(gathered).to(features.dtype))
    return features + (nn.functional.gelu(change) if layer.gelu else change)
