"""Point Transformer v1 (Zhao et al., 2021), as a classifier or a segmenter."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from .base import Network, Settings, Task
from .layers import Classifier, LinearNorm
from .ptv1_layers import SHARED_CHANNELS, Block, Summary, TransitionDown, TransitionUp
from .pyramid import RATE, Level, Pyramid


@dataclass(frozen=True)
class PointTransformerSettings(Settings):
    """The network's shape. The defaults are the published Seg50.

    Attributes:
        in_channels: the width of the features given to the network.
        prepend_coordinates: whether the network puts the coordinates before those features.
        channels, depths, neighbours: each level's width, encoder blocks and k.
        padding: what fills the neighbour lists of a level with fewer than k points: zeros
            (Pointcept), or the cloud's first point (POSTECH, openpoints).
        decoder_blocks: whether a segmenter's decoder attends at each level.
        head_channels, dropout: the classifier's hidden layers.
    """

    name: Literal["ptv1"] = "ptv1"
    in_channels: int = 3
    prepend_coordinates: bool = False
    channels: tuple[int, ...] = (32, 64, 128, 256, 512)
    depths: tuple[int, ...] = (1, 2, 3, 5, 2)
    neighbours: tuple[int, ...] = (8, 16, 16, 16, 16)
    padding: Literal["zeros", "first"] = "zeros"
    decoder_blocks: bool = True
    head_channels: tuple[int, ...] = (256, 128)
    dropout: float = 0.5

    def __post_init__(self) -> None:
        if not 2 <= len(self.channels) == len(self.depths) == len(self.neighbours):
            raise ValueError("channels, depths and neighbours must list the same 2 or more levels")
        if any(width < 1 or width % SHARED_CHANNELS for width in self.channels):
            raise ValueError(f"channels must be positive multiples of {SHARED_CHANNELS}")
        if min(self.in_channels, *self.neighbours, *self.head_channels) < 1 or min(self.depths) < 0:
            raise ValueError("widths and neighbours must be positive, and depths not negative")

    @property
    def min_points(self) -> int:
        """A smaller cloud would leave the last level empty."""
        return RATE ** (len(self.channels) - 1)

    def build(self, task: Task, classes: int) -> Network:
        return PointTransformer(self, task, classes)


class Blocks(nn.ModuleList):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__(Block(width) for _ in range(depth))

    def forward(self, features: Tensor, level: Level) -> Tensor:
        for block in self:
            features = block(features, level)
        return features


class EncoderStage(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = TransitionDown(inputs, width)
        self.blocks = Blocks(width, depth)

    def forward(self, features: Tensor, finer: Level, level: Level) -> Tensor:
        return self.blocks(self.down(features, finer, level), level)


class WithCoordinates(nn.Module):
    def forward(self, features: Tensor, level: Level) -> Tensor:
        return torch.cat([level.points.to(features.dtype), features], dim=1)


class Encoder(nn.Module):
    """Gives the features of every level, finest first."""

    def __init__(self, settings: PointTransformerSettings) -> None:
        super().__init__()
        self.in_channels = settings.in_channels
        self.prepend = WithCoordinates() if settings.prepend_coordinates else None
        inputs = settings.in_channels + 3 * settings.prepend_coordinates
        self.stem = LinearNorm(inputs, settings.channels[0], bias=False)
        self.blocks = Blocks(settings.channels[0], settings.depths[0])
        self.stages = nn.ModuleList(
            EncoderStage(*widths, depth)
            for widths, depth in zip(pairwise(settings.channels), settings.depths[1:], strict=True)
        )

    def forward(self, features: Tensor, levels: list[Level]) -> list[Tensor]:
        if self.prepend is not None:
            features = self.prepend(features, levels[0])
        outputs = [self.blocks(self.stem(features), levels[0])]
        for finer, stage in enumerate(self.stages):
            outputs.append(stage(outputs[-1], levels[finer], levels[finer + 1]))
        return outputs


class ClassificationHead(Classifier):
    def __init__(self, settings: PointTransformerSettings, classes: int) -> None:
        super().__init__(
            (settings.channels[-1], *settings.head_channels), settings.dropout, classes
        )

    def forward(self, encoded: list[Tensor], levels: list[Level]) -> Tensor:
        return self.classify(encoded[-1], levels[-1].offsets)


class DecoderStage(nn.Module):
    def __init__(self, coarse_width: int, width: int, attends: bool) -> None:
        super().__init__()
        self.up = TransitionUp(coarse_width, width)
        self.block = Block(width) if attends else Blocks(width, 0)

    def forward(self, coarse: Tensor, skip: Tensor, level: Level) -> Tensor:
        return self.block(self.up(coarse, skip, level), level)


class SegmentationHead(nn.Module):
    def __init__(self, settings: PointTransformerSettings, classes: int) -> None:
        super().__init__()
        widths, attends = settings.channels[::-1], settings.decoder_blocks
        self.summary = Summary(widths[0])
        self.block = Block(widths[0]) if attends else Blocks(widths[0], 0)
        self.stages = nn.ModuleList(DecoderStage(*pair, attends) for pair in pairwise(widths))
        self.hidden = LinearNorm(widths[-1], widths[-1])
        self.output = nn.Linear(widths[-1], classes)

    def forward(self, encoded: list[Tensor], levels: list[Level]) -> Tensor:
        features = self.block(self.summary(encoded[-1], levels[-1]), levels[-1])
        for step, stage in enumerate(self.stages):
            features = stage(features, encoded[-2 - step], levels[-2 - step])
        return self.output(self.hidden(features))


class PointTransformer(Network):
    sized_by_offsets = True

    def __init__(self, settings: PointTransformerSettings, task: Task, classes: int) -> None:
        super().__init__()
        decodes = task == "segmentation"
        attends = [(decodes and settings.decoder_blocks) or depth > 0 for depth in settings.depths]
        self.plan = Pyramid(
            list(settings.neighbours), attends, decodes, settings.padding == "first"
        )
        self.encoder = Encoder(settings)
        self.head = (SegmentationHead if decodes else ClassificationHead)(settings, classes)

    def layers(self, features: Tensor, levels: list[Level]) -> Tensor:
        return self.head(self.encoder(features, levels), levels)
