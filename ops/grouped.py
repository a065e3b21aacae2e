"""Point Transformer v2's grouped vector attention, rearranged so that it is cheap per neighbour."""

from typing import NamedTuple

import torch
from torch import Tensor

from .checks import check_features, check_rows, check_tensor
from .cpu import grouped as kernels
from .cuda.fused import TILE
from .everywhere import define
from .grouping import group_naive, neighbour_offsets


class GroupedWeights(NamedTuple):
    """For C channels in G groups, and S = `score_columns(G)`. A map's bias is its last row."""

    position_in: Tensor  # (4, C) map
    score_in: Tensor  # (C+1, S) map
    score_out: Tensor  # (G+1, S) map
    position_out: Tensor  # (C+1, C) map
    output_norm: Tensor  # (2, C), a scale over a shift


def score_columns(groups: int) -> int:
    """Scores are padded to whole vectors."""
    return (groups + 15) // 16 * 16


@torch.jit.unused
def _check(vkq: Tensor, points: Tensor, rows: Tensor, weights: GroupedWeights) -> None:
    width, groups = weights.output_norm.shape[-1], len(weights.score_out) - 1
    if groups < 1 or not width or width % groups:
        raise ValueError(f"{width} channels cannot be split into {groups} groups")
    span = score_columns(groups)
    check_features("vkq", vkq)
    check_tensor("vkq", vkq, (None, width + 2 * span), vkq.dtype)
    check_tensor("points", points, (len(vkq), 3), device=vkq.device)
    check_rows(rows, vkq, len(vkq))
    shapes = (4, width), (width + 1, span), (groups + 1, span), (width + 1, width), (2, width)
    for name, tensor, shape in zip(weights._fields, weights, shapes, strict=True):
        check_tensor(name, tensor, shape, device=vkq.device)


def grouped_attention(vkq: Tensor, points: Tensor, rows: Tensor, weights: GroupedWeights) -> Tensor:
    """Attend from each point i to its neighbours j, giving (N, C).

        h = relu(position_in(p[j] - p[i]))
        w = softmax over j of score_out(relu(k[j] - q[i] + score_in(h))[:G])
        out[i, c] = relu(output_norm(sum over j of w[c div (C/G)] * (v[j] + position_out(h))[c]))

    A spare slot (-1) counts in the softmax, with a zero key and offset, and then has no weight.

    Args:
        vkq: (N, C + 2S) float32: values, then keys and queries, both already in score columns.
        points: (N, 3) float32.
        rows: (N, k) int64, each point's neighbours.
    """
    if not torch.jit.is_scripting():
        _check(vkq, points, rows, weights)
    return torch.ops.pointserve.grouped_attention(vkq, points, rows, *weights)


def grouped_attention_naive(
    vkq: Tensor, points: Tensor, rows: Tensor, weights: GroupedWeights
) -> Tensor:
    """The differentiable twin of `grouped_attention`."""
    position_in, score_in, score_out, position_out, output_norm = weights
    width, groups = output_norm.shape[1], score_out.shape[0] - 1
    value, key, query = vkq.split([width, score_in.shape[1], score_in.shape[1]], dim=1)
    offsets = neighbour_offsets(points, points, rows).to(vkq.dtype)
    encoded = (offsets @ position_in[:-1] + position_in[-1]).relu()  # (N, k, C)
    relation = group_naive(key[:, :groups], rows) - (query - score_in[-1])[:, None, :groups]
    hidden = (relation + encoded @ score_in[:-1, :groups]).relu()
    scores = hidden @ score_out[:-1, :groups] + score_out[-1, :groups]
    shares = scores.softmax(dim=1) * (rows >= 0)[:, :, None]  # (N, k, G)
    values = group_naive(value + position_out[-1], rows).unflatten(2, (groups, -1))
    pooled = (shares.transpose(1, 2) @ encoded).transpose(0, 1)  # (G, N, C)
    position = pooled @ position_out[:-1].unflatten(1, (groups, -1)).transpose(0, 1)
    attended = ((values * shares[..., None]).sum(dim=1) + position.transpose(0, 1)).flatten(1)
    return (attended * output_norm[0] + output_norm[1]).relu()


define(
    "grouped_attention(Tensor vkq, Tensor points, Tensor rows, Tensor position_in, Tensor score_in,"
    " Tensor score_out, Tensor position_out, Tensor output_norm) -> Tensor",
    kernels.grouped_attention,
    lambda vkq, points, rows, *maps: grouped_attention_naive(
        vkq, points, rows, GroupedWeights(*maps)
    ),
    suits_gpu=lambda vkq, points, rows, *maps: max(rows.shape[1], maps[1].shape[1]) <= TILE,
)
