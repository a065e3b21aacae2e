"""PCT, the Point Cloud Transformer (Guo et al., 2021), as a classifier."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ... import ops
from .base import Network, Settings, Task
from .layers import Affine, LinearNorm
from .offset_attention import OffsetAttention, Tokens

_NEAR_ORIGIN = 1e-3  # The original's sampling passes over points with this squared length or less.


@dataclass(frozen=True)
class PointCloudTransformerSettings(Settings):
    """The network's shape. The defaults are those of the released weights.

    Attributes:
        position_term: whether each attention layer adds an encoding of its tokens' positions.
        channels: the stem's width, which each of the two grouping stages doubles.
        centres, neighbours: the points that each grouping stage keeps, and their k.
        depth: the number of attention layers.
        head_channels, dropout: the width that is pooled, then the two hidden layers.
    """

    name: Literal["pct"] = "pct"
    in_channels: int = 3
    position_term: bool = False
    channels: int = 64
    centres: tuple[int, int] = (512, 256)
    neighbours: int = 32
    depth: int = 4
    head_channels: tuple[int, int, int] = (1024, 512, 256)
    dropout: float = 0.5

    def __post_init__(self) -> None:
        sizes = self.in_channels, self.channels, self.neighbours, self.depth, *self.head_channels
        if min(*sizes, *self.centres) < 1:
            raise ValueError("widths, centres, neighbours and depth must be positive")
        if self.centres[0] < max(self.centres[1], self.neighbours):
            raise ValueError("the first stage needs as many centres as the second picks or groups")

    @property
    def min_points(self) -> int:
        return self.neighbours

    def build(self, task: Task, classes: int) -> Network:
        if task != "classification":
            raise ValueError("PCT only classifies")
        return PointCloudTransformer(self, classes)


class Groups(NamedTuple):
    """One grouping stage of a batch, with the same number of centres for every cloud."""

    points: Tensor  # (M, 3)
    offsets: Tensor  # (B+1,), on the points' device
    centres: Tensor  # (M,) rows of the stage before
    neighbours: Tensor  # (M, k) rows of the stage before


class GroupPlan(nn.Module):
    def __init__(self, centres: tuple[int, int], neighbours: int) -> None:
        super().__init__()
        self.first, self.second = centres
        self.neighbours = neighbours
        self.near_origin = _NEAR_ORIGIN

    def forward(self, points: Tensor, offsets: Tensor, cells: Tensor | None = None) -> list[Groups]:
        clouds = torch.arange(len(offsets))
        fine = self._group(points, offsets, self._sample(points, offsets), clouds * self.first)
        # Sampling points that are already in pick order gives the first of them.
        prefixes = (clouds[:-1, None] * self.first + torch.arange(self.second)).flatten()
        rows = ops.upload(prefixes, points.device)
        return [fine, self._group(fine.points, clouds * self.first, rows, clouds * self.second)]

    def _sample(self, points: Tensor, offsets: Tensor) -> Tensor:
        sizes = offsets.diff()
        # A point moved onto its cloud's first point, which is always picked, never is itself.
        firsts = ops.upload(offsets[:-1].repeat_interleave(sizes), points.device)
        near = points.square().sum(dim=1, keepdim=True) <= self.near_origin
        candidates = torch.where(near, points.index_select(0, firsts), points)
        counts = sizes.clamp(max=self.first)
        bounds = torch.cat([offsets[:1], counts.cumsum(0)])
        picks = ops.farthest_point_sample(candidates, offsets, bounds)
        # A small cloud fills its remaining centres with its first pick.
        columns = torch.arange(self.first)
        places = (bounds[:-1, None] + columns * (columns < counts[:, None])).flatten()
        return picks.index_select(0, ops.upload(places, points.device))

    def _group(self, points: Tensor, offsets: Tensor, rows: Tensor, bounds: Tensor) -> Groups:
        centres = points.index_select(0, rows)
        neighbours = ops.knn(points, offsets, centres, bounds, self.neighbours)[0]
        return Groups(centres, ops.upload(bounds, points.device), rows, neighbours)


class NeighbourEmbedding(nn.Module):
    """Two layers over each neighbour's difference from its centre, beside the centre; then max."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first = LinearNorm(2 * inputs, 2 * inputs, bias=False)
        self.second = LinearNorm(2 * inputs, 2 * inputs, bias=False)

    def forward(self, features: Tensor, groups: Groups) -> Tensor:
        grouped = ops.group_naive(features, groups.neighbours)  # (M, k, C)
        centres = features.index_select(0, groups.centres)[:, None].expand_as(grouped)
        return self.second(self.first(torch.cat([grouped - centres, centres], dim=2))).amax(dim=1)

    def fused(self) -> nn.Module:
        return FusedNeighbourEmbedding(self)

    def portable(self) -> nn.Module:
        return FusedNeighbourEmbedding(self, standard_operators=True)


class FusedNeighbourEmbedding(nn.Module):
    """Applies the first layer once a point, not once a neighbour."""

    def __init__(self, plain: NeighbourEmbedding, standard_operators: bool = False) -> None:
        super().__init__()
        first = plain.first.matrix()
        of_difference, of_centre, bias = first.split(len(first) // 2)
        self.neighbour = Affine(torch.cat([of_difference, torch.zeros_like(bias)]))
        self.centre = Affine(torch.cat([of_centre - of_difference, bias]))
        second = plain.second.matrix()
        self.weight, self.bias = nn.Buffer(second[:-1].clone()), nn.Buffer(second[-1].clone())
        self.standard_operators = standard_operators

    def forward(self, features: Tensor, groups: Groups) -> Tensor:
        sources, rows = self.neighbour(features), groups.neighbours
        centres = self.centre(features.index_select(0, groups.centres))
        if self.standard_operators:
            return ops.pool_linear_naive(sources, rows, centres, self.weight, self.bias)
        return ops.pool_linear(sources, rows, centres, self.weight, self.bias)


class PointCloudTransformer(Network):
    sized_by_offsets = True

    def __init__(self, settings: PointCloudTransformerSettings, classes: int) -> None:
        super().__init__()
        narrow, width = settings.channels, 4 * settings.channels
        pooled, hidden, last = settings.head_channels
        self.plan = GroupPlan(settings.centres, settings.neighbours)
        self.stem = nn.Sequential(
            LinearNorm(settings.in_channels, narrow, bias=False),
            LinearNorm(narrow, narrow, bias=False),
        )
        self.embeddings = nn.ModuleList(NeighbourEmbedding(n) for n in (narrow, 2 * narrow))
        entries = 1 if settings.position_term else 2
        self.entry = nn.Sequential(*(LinearNorm(width, width, bias=False) for _ in range(entries)))
        self.position = nn.Linear(3, width) if settings.position_term else None
        self.attentions = nn.ModuleList(
            OffsetAttention(width, value_bias=True, gelu=False) for _ in range(settings.depth)
        )
        self.join = LinearNorm((settings.depth + 1) * width, pooled, bias=False, relu=False)
        self.hidden = nn.ModuleList(
            [
                LinearNorm(pooled, hidden, bias=False, relu=False),
                LinearNorm(hidden, last, relu=False),
            ]
        )
        self.activation = nn.LeakyReLU(0.2)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(last, classes)
        self.tokens = settings.centres[1]

    def layers(self, features: Tensor, stages: list[Groups]) -> Tensor:
        features = self.stem(features)
        for stage, embedding in enumerate(self.embeddings):
            features = embedding(features, stages[stage])
        last = stages[-1]
        tokens = Tokens(last.offsets, last.offsets[:0], last.offsets[:0])
        attended = self.entry(features)
        outputs: list[Tensor] = []
        for attention in self.attentions:
            if self.position is not None:
                attended = attended + self.position(last.points.to(features.dtype))
            attended = attention(attended, tokens)
            outputs.append(attended)
        outputs.append(features)
        joined = self.join(torch.cat(outputs, dim=1)).unflatten(0, [-1, self.tokens])
        features = self.activation(joined.amax(dim=1))  # It rises, so it may follow the maximum.
        for layer in self.hidden:
            features = self.dropout(self.activation(layer(features)))
        return self.output(features)
