"""The layers of Point Transformer v1, each plain and, where it gathers neighbours, fused."""

import torch
from torch import Tensor, nn

from ... import ops
from .layers import Affine, Interpolation, LinearNorm, RowNorm, affine_map, cloud_means
from .pyramid import Level

SHARED_CHANNELS = 8  # This many channels take the same attention weight.


class VectorAttention(nn.Module):
    """Attention over each point's neighbours, with the norm and ReLU that follow it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        groups = width // SHARED_CHANNELS
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.position_in = LinearNorm(3, 3)
        self.position_out = nn.Linear(3, width)
        self.relation_norm = RowNorm(width)
        self.score_in = LinearNorm(width, groups)
        self.score_out = nn.Linear(groups, groups)
        self.output_norm = RowNorm(width)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        rows = level.neighbours
        offsets = ops.neighbour_offsets(level.points, level.points, rows)
        position = self.position_out(self.position_in(offsets))  # (n, k, C)
        keys = ops.group_naive(self.key(features), rows) + position
        values = ops.group_naive(self.value(features), rows) + position
        relation = self.relation_norm(keys - self.query(features)[:, None]).relu()
        weights = self.score_out(self.score_in(relation)).softmax(dim=1)  # (n, k, G)
        shared = values.reshape(-1, rows.shape[1], SHARED_CHANNELS, self.score_out.out_features)
        attended = (shared * weights[:, :, None]).sum(dim=1).flatten(1)
        return self.output_norm(attended).relu()

    def to_qkv(self) -> Tensor:
        return torch.cat([affine_map(layer) for layer in (self.query, self.key, self.value)], dim=1)

    def folded(self) -> ops.AttentionWeights:
        return ops.AttentionWeights(
            self.position_in.matrix(),
            affine_map(self.position_out),
            self.relation_norm.scale_and_shift(),
            self.score_in.matrix(),
            affine_map(self.score_out),
            self.output_norm.scale_and_shift(),
        )

    def fused(self) -> nn.Module:
        return FusedVectorAttention(self)


class FusedVectorAttention(nn.Module):
    position_in: Tensor
    position_out: Tensor
    relation_norm: Tensor
    score_in: Tensor
    score_out: Tensor
    output_norm: Tensor

    def __init__(self, plain: VectorAttention) -> None:
        super().__init__()
        self.qkv = Affine(plain.to_qkv())
        for name, weight in plain.folded()._asdict().items():
            self.register_buffer(name, weight)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        weights = ops.AttentionWeights(
            self.position_in,
            self.position_out,
            self.relation_norm,
            self.score_in,
            self.score_out,
            self.output_norm,
        )
        return ops.vector_attention(self.qkv(features), level.points, level.neighbours, weights)


class Block(nn.Module):
    """Attention between two linear layers, added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = LinearNorm(width, width, bias=False)
        self.attention = VectorAttention(width)
        self.after = LinearNorm(width, width, bias=False)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        return self.after(self.attention(self.before(features), level), features)


class TransitionDown(nn.Module):
    """Pools each kept point's neighbours in the finer level."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3 + inputs, outputs, bias=False)  # offset, then features
        self.norm = RowNorm(outputs)

    def forward(self, features: Tensor, finer: Level, level: Level) -> Tensor:
        offsets = ops.neighbour_offsets(finer.points, level.points, level.finer_rows)
        grouped = torch.cat([offsets, ops.group_naive(features, level.finer_rows)], dim=2)
        return self.norm(self.linear(grouped)).max(dim=1).values.relu()

    def folded(self) -> tuple[Tensor, Tensor]:
        """The layer and its norm, as a map of the features and a map of the offset."""
        matrix = affine_map(self.linear, self.norm)
        of_features = torch.cat([matrix[3:-1], torch.zeros_like(matrix[-1:])])
        return of_features, torch.cat([matrix[:3], matrix[-1:]])

    def fused(self) -> nn.Module:
        return FusedTransitionDown(self)


class FusedTransitionDown(nn.Module):
    """Applies the features' part of the layer once a point, not once a neighbour."""

    def __init__(self, plain: TransitionDown) -> None:
        super().__init__()
        of_features, position = plain.folded()
        self.position, self.project = nn.Buffer(position), Affine(of_features)

    def forward(self, features: Tensor, finer: Level, level: Level) -> Tensor:
        return ops.pool_neighbours(
            self.project(features), finer.points, level.points, level.finer_rows, self.position
        )


class TransitionUp(nn.Module):
    """Joins the decoder's coarser result with the encoder's output at this level."""

    def __init__(self, coarse_width: int, width: int) -> None:
        super().__init__()
        self.skip = LinearNorm(width, width)
        self.coarse = LinearNorm(coarse_width, width)
        self.interpolation = Interpolation()

    def forward(self, coarse: Tensor, skip: Tensor, level: Level) -> Tensor:
        rows, distances = level.coarser_rows, level.coarser_distances
        return self.interpolation(self.coarse(coarse), rows, distances, self.skip(skip))


class Summary(nn.Module):
    """The decoder's start: joins each point of the last level with its cloud's mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cloud = nn.Linear(width, width)
        self.join = LinearNorm(2 * width, width)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        clouds = self.cloud(cloud_means(features, level.offsets)).relu()
        rows = torch.arange(features.shape[0], device=features.device)
        spread = clouds.index_select(0, (rows[:, None] >= level.offsets[1:]).sum(dim=1))
        return self.join(torch.cat([features, spread], dim=1))
