"""Point Transformer v2 (Wu et al., 2022), Pointcept's PT-v2m2: a segmenter."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from ... import ops
from ...ops.grouped import score_columns
from .base import Network, Settings, Task
from .clusters import cluster_maxima
from .layers import Affine, Interpolation, LinearNorm, RowNorm, affine_map, fuse
from .partition import Cells, Partition


@dataclass(frozen=True)
class PointTransformerV2Settings(Settings):
    """The network's shape. The defaults are the published ScanNet model.

    Attributes:
        channels, depths, groups, neighbours: for each level, the unpooled one first.
        grid_sizes: the side of the cells that each later level pools, in the points' units.
        decoder_channels, decoder_depths, decoder_groups, decoder_neighbours: for each level but
            the last.
        position_bias, position_multiplier: how a neighbour's offset enters the attention.
        unpooling: a point takes its own cell's features, or interpolates the nearest three.
    """

    name: Literal["ptv2"] = "ptv2"
    in_channels: int = 9
    channels: tuple[int, ...] = (48, 96, 192, 384, 512)
    depths: tuple[int, ...] = (1, 2, 2, 6, 2)
    groups: tuple[int, ...] = (6, 12, 24, 48, 64)
    neighbours: tuple[int, ...] = (8, 16, 16, 16, 16)
    grid_sizes: tuple[float, ...] = (0.06, 0.15, 0.375, 0.9375)
    decoder_channels: tuple[int, ...] = (48, 96, 192, 384)
    decoder_depths: tuple[int, ...] = (1, 1, 1, 1)
    decoder_groups: tuple[int, ...] = (6, 12, 24, 48)
    decoder_neighbours: tuple[int, ...] = (16, 16, 16, 16)
    qkv_bias: bool = True
    position_bias: bool = True
    position_multiplier: bool = False
    unpooling: Literal["map", "interp"] = "map"

    def __post_init__(self) -> None:
        encoder = (self.channels, self.depths, self.groups, self.neighbours)
        decoder = (self.decoder_channels, self.decoder_depths, self.decoder_groups)
        if {len(values) for values in encoder} != {len(self.grid_sizes) + 1} or not self.grid_sizes:
            raise ValueError(
                "channels, depths, groups, neighbours must be 1 longer than grid_sizes"
            )
        if {len(values) for values in (*decoder, self.decoder_neighbours)} != {
            len(self.grid_sizes)
        }:
            raise ValueError("the decoder's lists must be as long as grid_sizes")
        widths, groups = self.channels + self.decoder_channels, self.groups + self.decoder_groups
        if min(self.in_channels, *widths, *groups, *self.neighbours, *self.decoder_neighbours) < 1:
            raise ValueError("widths, groups and neighbours must be positive")
        if min(*self.depths, *self.decoder_depths) < 0:
            raise ValueError("depths must not be negative")
        if not all(0 < size < math.inf for size in self.grid_sizes):
            raise ValueError("grid_sizes must be above 0")
        if any(width % count for width, count in zip(widths, groups, strict=True)):
            raise ValueError("each level's channels must be a multiple of its groups")

    def build(self, task: Task, classes: int) -> Network:
        if task != "segmentation":
            raise ValueError("Point Transformer v2 is a segmenter")
        return PointTransformerV2(self, classes)


class Perceptron(nn.Module):
    """Two linear layers, with a norm and ReLU between them."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.hidden = LinearNorm(inputs, width)
        self.output = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        rows = self.output(self.hidden(features.flatten(0, -2)))
        return rows.view(features.shape[0], features.shape[1], -1) if features.dim() == 3 else rows


class GroupedAttention(nn.Module):
    """Attention over each point's neighbours, with the norm and ReLU that follow it."""

    def __init__(self, settings: PointTransformerV2Settings, width: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.query = LinearNorm(width, width, bias=settings.qkv_bias)
        self.key = LinearNorm(width, width, bias=settings.qkv_bias)
        self.value = nn.Linear(width, width, bias=settings.qkv_bias)
        self.multiplier = Perceptron(3, width, width) if settings.position_multiplier else None
        self.position = Perceptron(3, width, width) if settings.position_bias else None
        self.score = Perceptron(width, groups, groups)
        self.output_norm = RowNorm(width)

    def forward(self, features: Tensor, points: Tensor, rows: Tensor) -> Tensor:
        offsets = ops.neighbour_offsets(points, points, rows).to(features.dtype)
        relation = ops.group_naive(self.key(features), rows) - self.query(features)[:, None]
        values = ops.group_naive(self.value(features), rows)
        if self.multiplier is not None:
            relation = relation * self.multiplier(offsets)
        if self.position is not None:
            position = self.position(offsets)
            relation, values = relation + position, values + position
        weights = self.score(relation).softmax(dim=1) * (rows >= 0)[:, :, None]  # (n, k, G)
        attended = (values.unflatten(2, (self.groups, -1)) * weights[:, :, :, None]).sum(dim=1)
        return self.output_norm(attended.flatten(1)).relu()

    def folds(self) -> bool:
        """True of every published model."""
        return self.position is not None and self.multiplier is None

    def folded(self) -> tuple[Tensor, ops.GroupedWeights]:
        """The map from keys and queries to score columns, and the weights after it.

        The first score layer is linear, so it is applied to keys and queries once a point.
        """
        assert self.position is not None
        padding = (0, score_columns(self.groups) - self.groups)
        score_in = nn.functional.pad(self.score.hidden.matrix(), padding)
        position_out = affine_map(self.position.output)
        through_position = position_out @ score_in[:-1]
        through_position[-1] += score_in[-1]
        return torch.cat([score_in[:-1], torch.zeros_like(score_in[-1:])]), ops.GroupedWeights(
            self.position.hidden.matrix(),
            through_position,
            nn.functional.pad(affine_map(self.score.output), padding),
            position_out,
            self.output_norm.scale_and_shift(),
        )

    def fused(self) -> nn.Module:
        return FusedGroupedAttention(self) if self.folds() else fuse(self)


class FusedGroupedAttention(nn.Module):
    position_in: Tensor
    score_in: Tensor
    score_out: Tensor
    position_out: Tensor
    output_norm: Tensor

    def __init__(self, plain: GroupedAttention) -> None:
        super().__init__()
        to_scores, weights = plain.folded()
        self.value = Affine(affine_map(plain.value))
        self.key = nn.Sequential(plain.key.fused(), Affine(to_scores))
        self.query = nn.Sequential(plain.query.fused(), Affine(to_scores))
        for name, weight in weights._asdict().items():
            self.register_buffer(name, weight)

    def forward(self, features: Tensor, points: Tensor, rows: Tensor) -> Tensor:
        vkq = torch.cat([self.value(features), self.key(features), self.query(features)], dim=1)
        weights = ops.GroupedWeights(
            self.position_in, self.score_in, self.score_out, self.position_out, self.output_norm
        )
        return ops.grouped_attention(vkq, points, rows, weights)


class Block(nn.Module):
    """Attention between two linear layers, added to its input."""

    def __init__(self, settings: PointTransformerV2Settings, width: int, groups: int) -> None:
        super().__init__()
        self.before = LinearNorm(width, width, bias=False)
        self.attention = GroupedAttention(settings, width, groups)
        self.after = LinearNorm(width, width, bias=False)

    def forward(self, features: Tensor, points: Tensor, rows: Tensor) -> Tensor:
        return self.after(self.attention(self.before(features), points, rows), features)


class Pooling(nn.Module):
    def forward(self, features: Tensor, level: Cells) -> Tensor:
        return cluster_maxima(features, level.clusters, level.points.shape[0])


class Unpooling(nn.Module):
    def forward(self, coarse: Tensor, coarser: Cells, base: Tensor) -> Tensor:
        return coarse.index_select(0, coarser.clusters).add_(base)


class Blocks(nn.ModuleList):
    def __init__(self, settings: PointTransformerV2Settings, level: int, decodes: bool) -> None:
        width = (settings.decoder_channels if decodes else settings.channels)[level]
        groups = (settings.decoder_groups if decodes else settings.groups)[level]
        depth = (settings.decoder_depths if decodes else settings.depths)[level]
        super().__init__(Block(settings, width, groups) for _ in range(depth))
        self.neighbours = (settings.decoder_neighbours if decodes else settings.neighbours)[level]

    def forward(self, features: Tensor, level: Cells) -> Tensor:
        rows = level.neighbours[:, : self.neighbours].contiguous()
        for block in self:
            features = block(features, level.points, rows)
        return features


class EncoderStage(nn.Module):
    def __init__(self, settings: PointTransformerV2Settings, level: int) -> None:
        super().__init__()
        self.down = LinearNorm(settings.channels[level - 1], settings.channels[level], bias=False)
        self.pooling = Pooling()
        self.blocks = Blocks(settings, level, decodes=False)

    def forward(self, features: Tensor, level: Cells) -> Tensor:
        return self.blocks(self.pooling(self.down(features), level), level)


class DecoderStage(nn.Module):
    def __init__(self, settings: PointTransformerV2Settings, level: int) -> None:
        super().__init__()
        width, coarse = (*settings.decoder_channels, settings.channels[-1])[level : level + 2]
        self.coarse = LinearNorm(coarse, width)
        self.skip = LinearNorm(settings.channels[level], width)
        self.interpolation = Interpolation() if settings.unpooling == "interp" else None
        self.unpooling = Unpooling()
        self.blocks = Blocks(settings, level, decodes=True)

    def forward(self, coarse: Tensor, skip: Tensor, coarser: Cells, level: Cells) -> Tensor:
        features, base = self.coarse(coarse), self.skip(skip)
        if self.interpolation is None:
            features = self.unpooling(features, coarser, base)
        else:
            rows, distances = level.coarser_rows, level.coarser_distances
            features = self.interpolation(features, rows, distances, base)
        return self.blocks(features, level)


class PointTransformerV2(Network):
    def __init__(self, settings: PointTransformerV2Settings, classes: int) -> None:
        super().__init__()
        levels, width = range(len(settings.grid_sizes)), settings.decoder_channels[0]
        self.plan = Partition(
            [float(size) for size in settings.grid_sizes],
            list(map(max, settings.neighbours, (*settings.decoder_neighbours, 1))),
            interpolates=settings.unpooling == "interp",
        )
        self.stem = LinearNorm(settings.in_channels, settings.channels[0], bias=False)
        self.blocks = Blocks(settings, 0, decodes=False)
        self.encoder = nn.ModuleList(EncoderStage(settings, level + 1) for level in levels)
        self.decoder = nn.ModuleList(DecoderStage(settings, level) for level in reversed(levels))
        self.head = Perceptron(width, width, classes)

    def layers(self, features: Tensor, levels: list[Cells]) -> Tensor:
        encoded = [self.blocks(self.stem(features), levels[0])]
        for finer, stage in enumerate(self.encoder):
            encoded.append(stage(encoded[-1], levels[finer + 1]))
        features = encoded[-1]
        for step, stage in enumerate(self.decoder):
            features = stage(features, encoded[-2 - step], levels[-1 - step], levels[-2 - step])
        return self.head(features)
