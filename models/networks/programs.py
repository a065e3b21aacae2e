"""Turns Point Transformer v1 or v2 into a CPU program, by running its own `layers` on symbols.

Each basic layer is swapped for one that writes its step. The wiring is the network's own.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...ops.program import Value, Writer, pooled_levels, run_program, sampled_levels
from . import ptv1, ptv1_layers, ptv2
from .layers import CloudMeans, Interpolation, LinearNorm, affine_map


@dataclass(frozen=True)
class _Level:
    """Stands for a level of the plan, and for each table in it."""

    found: int  # neighbours a point
    used: int

    def __getattr__(self, table: str) -> "_Level":
        return self

    def __getitem__(self, index: tuple[slice, slice]) -> "_Level":
        return _Level(self.found, index[1].stop)

    def contiguous(self) -> "_Level":
        return self


def _vector_attention(write: Writer, layer: Any, features: Value, level: _Level) -> Value:
    return write.vector_attention(features, layer.to_qkv(), level.used, layer.folded())


def _grouped_attention(
    write: Writer, layer: Any, features: Value, _: _Level, rows: _Level
) -> Value:
    to_scores, weights = layer.folded()
    keys, queries = (
        write.linear(write.linear(features, each.matrix(), relu=True), to_scores)
        for each in (layer.key, layer.query)
    )
    values = write.linear(features, affine_map(layer.value))
    return write.grouped_attention(values, keys, queries, rows.used, rows.found, weights)


def _transition_down(write: Writer, layer: Any, features: Value, _: _Level, level: _Level) -> Value:
    of_features, position = layer.folded()
    return write.pool_neighbours(write.linear(features, of_features), position, level.used)


def _summary(write: Writer, layer: Any, features: Value, _: _Level) -> Value:
    join, width = layer.join.matrix(), layer.cloud.out_features
    clouds = write.linear(write.pool_clusters(features, mean=True), affine_map(layer.cloud), True)
    spread = write.unpool(write.linear(clouds, join[width:]))  # the cloud's part, with the bias
    return write.linear(features, nn.functional.pad(join[:width], (0, 0, 0, 1)), True, spread)


def _perceptron(write: Writer, layer: Any, features: Value) -> Value:
    hidden = write.linear(features, layer.hidden.matrix(), relu=True)
    return write.linear(hidden, affine_map(layer.output))


_STEPS: dict[type[nn.Module], Callable[..., Value]] = {
    nn.Linear: lambda write, layer, rows: write.linear(rows, affine_map(layer)),
    LinearNorm: lambda write, layer, rows, residual=None: write.linear(
        rows, layer.matrix(), layer.relu, residual
    ),
    nn.Dropout: lambda write, layer, rows: rows,
    CloudMeans: lambda write, layer, rows, offsets: write.pool_clusters(rows, mean=True),
    Interpolation: lambda write, layer, coarse, _, __, base: write.interpolate(coarse, base),
    ptv1.WithCoordinates: lambda write, layer, rows, level: write.with_coordinates(rows),
    ptv1_layers.VectorAttention: _vector_attention,
    ptv1_layers.TransitionDown: _transition_down,
    ptv1_layers.Summary: _summary,
    ptv2.Perceptron: _perceptron,
    ptv2.GroupedAttention: _grouped_attention,
    ptv2.Pooling: lambda write, layer, rows, level: write.pool_clusters(rows),
    ptv2.Unpooling: lambda write, layer, coarse, _, base: write.unpool(coarse, base),
}


def _writing(layer: Any, write: Writer) -> Any:
    """A copy that shares the weights, and whose basic layers write steps."""
    twin = copy.copy(layer)
    if type(layer) in _STEPS:
        twin.forward = partial(_STEPS[type(layer)], write, layer)
    else:
        twin._modules = {name: _writing(child, write) for name, child in layer.named_children()}
    return twin


class WholeNetwork(nn.Module):
    """A network for inference on the CPU. Once scripted, it still needs this object alive."""

    __jit_ignored_attributes__ = ("program",)

    def __init__(self, network: Any) -> None:
        super().__init__()
        plan, write = network.plan, Writer()
        if isinstance(network, ptv1.PointTransformer):
            width, classes = network.encoder.in_channels, network.head.output.out_features
            depth, rate = len(plan.neighbours), plan.rate
            levels = partial(sampled_levels, depth, rate, plan.pads_with_first)
        else:
            width, classes = network.stem.linear.in_features, network.head.output.out_features
            levels = partial(pooled_levels, plan.sizes)
        with torch.no_grad():
            symbols = write.features(width), [_Level(k, k) for k in plan.neighbours]
            self.program = write.finish(_writing(network, write).layers(*symbols), classes, levels)
        self.number = self.program.number

    def forward(
        self, points: Tensor, features: Tensor, offsets: Tensor, cells: Tensor | None = None
    ) -> Tensor:
        return run_program(points, features, offsets, self.number)


def has_program(network: nn.Module) -> bool:
    attentions = (layer for layer in network.modules() if isinstance(layer, ptv2.GroupedAttention))
    known = isinstance(network, ptv1.PointTransformer | ptv2.PointTransformerV2)
    return known and all(attention.folds() for attention in attentions)
