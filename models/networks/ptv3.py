"""Point Transformer v3 (Wu et al., 2024) and its Sonata form, as a classifier or a segmenter."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ...ops.sparse import MAX_CELL, MAX_CLOUDS
from .base import Network, Settings, Task
from .clusters import cluster_maxima
from .curves import ORDERS, Order
from .layers import Classifier, fuse
from .ptv3_layers import (
    ConvolutionStem,
    Dense,
    LinearStem,
    PatchAttention,
    Pooling,
    Position,
    Projection,
)
from .serialization import Grid, Serialization

_HIDDEN_VALUES = 1 << 20  # that an MLP holds at once


@dataclass(frozen=True)
class PointTransformerV3Settings(Settings):
    """The network's shape. The defaults are the published base model.

    The network reads features and cells, never the coordinates. Rows that share a cell are
    represented by the first of them, unless there are `point_channels`.

    Attributes:
        variant: `m2` (Sonata, Concerto) has layer norms throughout, a linear stem, and its own
            pooling and unpooling.
        revision: the Pointcept release whose arithmetic the weights were trained with.
        channels, depths, heads, patch_sizes: for each level. `strides` lie between levels.
        decoder_channels, decoder_depths, decoder_heads: for each level but the last. A segmenter
            with none is a linear probe, whose head reads all levels. A classifier ignores them.
        position_table: attention adds a learnt term for the way from key to query.
        embedding_channels: if not 0, a segmenter's logits are cosines in a space this wide.
        point_channels: if not 0, a segmenter embeds every row in this many, pools them into their
            cells, and answers each row from its own embedding and its cell's features.
        head_channels, dropout: the classifier's hidden layers.
    """

    name: Literal["ptv3"] = "ptv3"
    in_channels: int = 6
    variant: Literal["m1", "m2"] = "m1"
    revision: Literal["1.5.1", "1.5.2", "current"] = "current"
    orders: tuple[Order, ...] = ORDERS
    strides: tuple[int, ...] = (2, 2, 2, 2)
    channels: tuple[int, ...] = (32, 64, 128, 256, 512)
    depths: tuple[int, ...] = (2, 2, 2, 6, 2)
    heads: tuple[int, ...] = (2, 4, 8, 16, 32)
    patch_sizes: tuple[int, ...] = (1024, 1024, 1024, 1024, 1024)
    decoder_channels: tuple[int, ...] = (64, 64, 128, 256)
    decoder_depths: tuple[int, ...] = (2, 2, 2, 2)
    decoder_heads: tuple[int, ...] = (4, 4, 8, 16)
    mlp_ratio: float = 4
    qkv_bias: bool = True
    qk_scale: float | None = None
    pre_norm: bool = True
    position_table: bool = False
    embedding_channels: int = 0
    point_channels: int = 0
    head_channels: tuple[int, ...] = (256, 128)
    dropout: float = 0.5

    def __post_init__(self) -> None:
        encoder = (self.channels, self.depths, self.heads, self.patch_sizes)
        decoder = (self.decoder_channels, self.decoder_depths, self.decoder_heads)
        if {len(values) for values in encoder} != {len(self.strides) + 1}:
            raise ValueError(
                "channels, depths, heads and patch_sizes must be 1 longer than strides"
            )
        if {len(values) for values in decoder} not in ({0}, {len(self.strides)}):
            raise ValueError("the decoder's lists must be as long as strides, or all empty")
        widths, heads = self.channels + self.decoder_channels, self.heads + self.decoder_heads
        sizes = (*widths, *heads, *self.patch_sizes, *self.strides, *self.head_channels)
        if min(self.in_channels, int(min(widths) * self.mlp_ratio), len(self.orders), *sizes) < 1:
            raise ValueError("widths, heads, strides and patch sizes must be positive")
        if min(self.embedding_channels, *self.depths, *self.decoder_depths) < 0:
            raise ValueError("depths and embedding_channels must not be negative")
        if any(width % count for width, count in zip(widths, heads, strict=True)):
            raise ValueError("each level's channels must be a multiple of its heads")
        if self.variant == "m1" and any(stride & stride - 1 for stride in self.strides):
            raise ValueError("strides must be powers of two")
        if self.variant == "m2" and self.revision != "current":
            raise ValueError(f"variant m2 did not exist in revision {self.revision}")
        if self.revision == "1.5.1" and not self.pre_norm:
            raise ValueError("revision 1.5.1 needs pre_norm")
        if self.embedding_channels and not self.decoder_channels:
            raise ValueError("embedding_channels needs a decoder")
        if self.point_channels < 0:
            raise ValueError("point_channels must not be negative")
        if self.point_channels and (self.embedding_channels or not self.decoder_channels):
            raise ValueError("point_channels needs a decoder, and no embedding_channels")

    @property
    def needs_cells(self) -> bool:
        return True

    def check_cells(self, cells: Tensor, offsets: Tensor) -> None:
        if len(offsets) - 1 > MAX_CLOUDS:
            raise ValueError(f"a batch holds at most {MAX_CLOUDS} clouds, not {len(offsets) - 1}")
        lowest, highest = (int(bound) for bound in cells.aminmax()) if len(cells) else (0, 0)
        if lowest < 0 or highest > MAX_CELL:
            raise ValueError(f"cells must lie from 0 to {MAX_CELL}, not from {lowest} to {highest}")

    def build(self, task: Task, classes: int) -> Network:
        if not self.point_channels:
            return PointTransformerV3(self, task, classes)
        if task != "segmentation":
            raise ValueError("point_channels is for segmentation")
        return PointwiseSegmenter(self, classes)


class Block(nn.Module):
    """Position encoding, attention and an MLP, each added to its input."""

    def __init__(
        self, settings: PointTransformerV3Settings, width: int, heads: int, size: int, number: int
    ) -> None:
        super().__init__()
        table = None
        if settings.position_table:
            bound = int((4 * size) ** (1 / 3) * 2)  # Rounding and all: it gives 15 for 128.
            table = nn.Parameter(torch.randn(3 * (2 * bound + 1), heads) * 0.02)
        scale = settings.qk_scale or (width // heads) ** -0.5
        hidden, before = int(width * settings.mlp_ratio), settings.pre_norm
        self.position = Position(width)
        self.qkv = Dense(width, 3 * width, bias=settings.qkv_bias, norm=before)
        self.attention = PatchAttention(number % len(settings.orders), size, heads, scale, table)
        self.join = Dense(width, width)
        self.attention_norm = nn.Identity() if before else nn.LayerNorm(width)
        self.expand = Dense(width, hidden, norm=before, gelu=True)
        self.contract = Dense(hidden, width)
        self.mlp_norm = nn.Identity() if before else nn.LayerNorm(width)
        self.passes_branch_on = settings.revision == "1.5.1"
        self.rows_at_once = 0  # all

    def forward(self, features: Tensor, context: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """The new features, and what the next block convolves."""
        features = self.position(features, context, grid.table)
        attended = self.attention(self.qkv(features), grid)
        features = self.attention_norm(self.join(attended, features))
        if self.passes_branch_on:
            branch = self.contract(self.expand(features))
            return features + branch, branch
        features = self.mlp_norm(self._add_mlp(features))
        return features, features

    def _add_mlp(self, features: Tensor) -> Tensor:
        step = self.rows_at_once
        if step == 0 or features.device.type != "cpu" or features.shape[0] <= 2 * step:
            return self.contract(self.expand(features), features)
        return torch.cat([self.contract(self.expand(rows), rows) for rows in features.split(step)])

    def fused(self) -> nn.Module:
        """On a CPU, the MLP takes some rows at a time, since its hidden layer is the widest."""
        fused: Any = fuse(self)
        fused.rows_at_once = max(_HIDDEN_VALUES // self.expand.linear.out_features, 512)
        return fused


class Blocks(nn.ModuleList):
    def __init__(self, settings: PointTransformerV3Settings, level: int, decodes: bool) -> None:
        width = (settings.decoder_channels if decodes else settings.channels)[level]
        heads = (settings.decoder_heads if decodes else settings.heads)[level]
        depth = (settings.decoder_depths if decodes else settings.depths)[level]
        size = settings.patch_sizes[level]
        super().__init__(Block(settings, width, heads, size, number) for number in range(depth))

    def forward(self, features: Tensor, context: Tensor, grid: Grid) -> Tensor:
        for block in self:
            features, context = block(features, context, grid)
        return features


class EncoderStage(nn.Module):
    def __init__(self, settings: PointTransformerV3Settings, level: int) -> None:
        super().__init__()
        finer, width = settings.channels[level - 1 : level + 1]
        self.down = Pooling(finer, width, per_row=settings.variant == "m2")
        self.blocks = Blocks(settings, level, decodes=False)

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        features = self.down(features, grid)
        return self.blocks(features, features, grid)


class Encoder(nn.Module):
    """From the features of each cell, gives those of every level, finest first."""

    def __init__(self, settings: PointTransformerV3Settings) -> None:
        super().__init__()
        stem = LinearStem if settings.variant == "m2" else ConvolutionStem
        self.stem = stem(settings.point_channels or settings.in_channels, settings.channels[0])
        self.blocks = Blocks(settings, 0, decodes=False)
        levels = range(1, len(settings.channels))
        self.stages = nn.ModuleList(EncoderStage(settings, level) for level in levels)

    def forward(self, features: Tensor, grids: list[Grid]) -> list[Tensor]:
        features = self.stem(features, grids[0].stem_table)
        outputs = [self.blocks(features, features, grids[0])]
        for finer, stage in enumerate(self.stages):
            outputs.append(stage(outputs[-1], grids[finer + 1]))
        return outputs


class ClassificationHead(Classifier):
    def forward(self, encoded: list[Tensor], grids: list[Grid]) -> Tensor:
        return self.classify(encoded[-1], grids[-1].offsets)


class DecoderStage(nn.Module):
    def __init__(self, settings: PointTransformerV3Settings, level: int) -> None:
        super().__init__()
        width, coarse = (*settings.decoder_channels, settings.channels[-1])[level : level + 2]
        per_row = settings.variant == "m2"
        self.coarse = Projection(coarse, width, per_row)
        self.skip = Projection(settings.channels[level], width, per_row)
        self.blocks = Blocks(settings, level, decodes=True)
        self.convolves_sum = settings.variant == "m2"

    def forward(self, coarse: Tensor, skip: Tensor, coarser: Grid, grid: Grid) -> Tensor:
        skip = self.skip(skip)
        features = self.coarse(coarse).index_select(0, coarser.clusters).add_(skip)
        return self.blocks(features, features if self.convolves_sum else skip, grid)


class Cosines(nn.Module):
    """Compares the direction of each row's embedding with a vector for each class."""

    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.embedding = Dense(inputs, width)
        self.classes = Dense(width, classes, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.classes(nn.functional.normalize(self.embedding(features)))


class SegmentationHead(nn.Module):
    def __init__(self, settings: PointTransformerV3Settings, classes: int) -> None:
        super().__init__()
        levels = reversed(range(len(settings.strides)))
        self.stages = nn.ModuleList(DecoderStage(settings, level) for level in levels)
        self._add_output(settings, classes)

    def _add_output(self, settings: PointTransformerV3Settings, classes: int) -> None:
        width, embedding = settings.decoder_channels[0], settings.embedding_channels
        self.output = Cosines(width, embedding, classes) if embedding else Dense(width, classes)

    def decode(self, encoded: list[Tensor], grids: list[Grid]) -> Tensor:
        features = encoded[-1]
        for step, stage in enumerate(self.stages):
            features = stage(features, encoded[-2 - step], grids[-1 - step], grids[-2 - step])
        return features

    def forward(self, encoded: list[Tensor], grids: list[Grid]) -> Tensor:
        return self.output(self.decode(encoded, grids)).index_select(0, grids[0].clusters)


class PointwiseHead(SegmentationHead):
    """Tells the rows of one cell apart. `encoded` starts with the rows' own embeddings."""

    def _add_output(self, settings: PointTransformerV3Settings, classes: int) -> None:
        width = settings.point_channels
        self.cell = Dense(settings.decoder_channels[0], width, norm=True)
        self.row = Dense(width, width, gelu=True)
        self.hidden = Dense(width, width, gelu=True)
        self.output = Dense(width, classes)

    def forward(self, encoded: list[Tensor], grids: list[Grid]) -> Tensor:
        context = self.cell(self.decode(encoded, grids)).index_select(0, grids[0].clusters)
        return self.output(self.hidden(self.row(encoded[0] + context)))


class LinearProbe(nn.Module):
    """One linear layer over all levels' features, applied at each level, coarsest first."""

    def __init__(self, settings: PointTransformerV3Settings, classes: int) -> None:
        super().__init__()
        last, *finer = settings.channels[::-1]
        self.last = Dense(last, classes)
        self.finer = nn.ModuleList(Dense(width, classes, bias=False) for width in finer)

    def forward(self, encoded: list[Tensor], grids: list[Grid]) -> Tensor:
        logits = self.last(encoded[-1]).index_select(0, grids[-1].clusters)
        for step, dense in enumerate(self.finer):
            logits = dense(encoded[-2 - step], logits).index_select(0, grids[-2 - step].clusters)
        return logits


def _plan(settings: PointTransformerV3Settings) -> Serialization:
    return Serialization(
        settings.orders[: max(1, *settings.depths, *settings.decoder_depths)],
        list(settings.strides),
        list(settings.patch_sizes),
        margin=int(settings.revision == "current"),
        afresh=settings.variant == "m2",
        convolves_input=settings.variant == "m1",
    )


class PointTransformerV3(Network):
    def __init__(self, settings: PointTransformerV3Settings, task: Task, classes: int) -> None:
        super().__init__()
        self.plan = _plan(settings)
        self.encoder = Encoder(settings)
        if task == "classification":
            widths = (settings.channels[-1], *settings.head_channels)
            self.head = ClassificationHead(widths, settings.dropout, classes)
        else:
            head = SegmentationHead if settings.decoder_channels else LinearProbe
            self.head = head(settings, classes)

    def layers(self, features: Tensor, grids: list[Grid]) -> Tensor:
        firsts = features.index_select(0, grids[0].input_rows)
        return self.head(self.encoder(firsts, grids), grids)


class PointwiseSegmenter(Network):
    """Large voxels keep the transformer cheap, while a few layers on each row keep the detail."""

    def __init__(self, settings: PointTransformerV3Settings, classes: int) -> None:
        super().__init__()
        self.plan = _plan(settings)
        self.first = Dense(settings.in_channels, settings.point_channels, gelu=True)
        self.second = Dense(settings.point_channels, settings.point_channels)
        self.encoder = Encoder(settings)
        self.head = PointwiseHead(settings, classes)
        # With PyTorch's own start, a row's signal fades and the untrained cells' drowns it.
        for dense in (self.first, self.second, self.head.row, self.head.hidden):
            nn.init.kaiming_normal_(dense.linear.weight)

    def layers(self, features: Tensor, grids: list[Grid]) -> Tensor:
        rows = self.second(self.first(features))
        pooled = cluster_maxima(rows, grids[0].clusters, grids[0].cells.shape[0])
        return self.head([rows] + self.encoder(pooled, grids), grids)  # noqa: RUF005 - TorchScript
