"""Offset attention among all of a shape's tokens, which PCT and TriTransNet share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import ops
from ...ops.dense import activate
from .layers import Affine, LinearNorm, affine_map


class Tokens(NamedTuple):
    """How packed rows form a rectangle. The tables are empty where all shapes are of one size."""

    offsets: Tensor  # (B+1,), on the tokens' device
    slots: Tensor  # (B, most) the row in each slot, or -1
    places: Tensor  # (N,) each row's slot, counted through the whole rectangle


def lay_out(offsets: Tensor, device: torch.device) -> Tokens:
    """`offsets` are on the host."""
    bounds: list[int] = offsets.tolist()
    sizes = [bounds[shape + 1] - bounds[shape] for shape in range(len(bounds) - 1)]
    slots = places = offsets[:0]
    if min(sizes) != max(sizes):
        columns = torch.arange(max(sizes))
        filled = columns < offsets.diff()[:, None]
        slots = torch.where(filled, offsets[:-1, None] + columns, -1)
        places = filled.flatten().nonzero()[:, 0]
    return Tokens(
        ops.upload(offsets, device), ops.upload(slots, device), ops.upload(places, device)
    )


class OffsetAttention(nn.Module):
    """Adds a function of the difference between each token and what it gathers from the others.

    Queries and keys are one projection. Rows of the attention are normalized, then its columns.
    """

    def __init__(self, width: int, value_bias: bool, gelu: bool) -> None:
        super().__init__()
        self.query = nn.Linear(width, width // 4, bias=False)
        self.value = nn.Linear(width, width, bias=value_bias)
        self.output = LinearNorm(width, width, relu=not gelu)
        self.gelu = gelu

    def forward(self, features: Tensor, tokens: Tokens) -> Tensor:
        gathered = _attend(self.query(features), self.value(features), tokens)
        change = self.output(features - gathered.to(features.dtype))
        return features + (nn.functional.gelu(change) if self.gelu else change)

    def fused(self) -> nn.Module:
        return FusedOffsetAttention(self)


class FusedOffsetAttention(nn.Module):
    """The output layer is linear, so it goes before the attention, in one product with the rest."""

    def __init__(self, plain: OffsetAttention) -> None:
        super().__init__()
        output = plain.output.matrix()
        values = affine_map(plain.value) @ -output[:-1]
        self.mix = Affine(torch.cat([affine_map(plain.query), values, output], dim=1))
        self.widths = [plain.query.out_features, output.shape[1], output.shape[1]]
        self.activation = "gelu" if plain.gelu else "relu"

    def forward(self, features: Tensor, tokens: Tokens) -> Tensor:
        mixed = self.mix(features)
        if features.device.type == "cpu":
            return ops.offset_attention(features, mixed, tokens.offsets, self.activation)
        return self.padded(features, mixed, tokens)

    def padded(self, features: Tensor, mixed: Tensor, tokens: Tokens) -> Tensor:
        """For a GPU, from which the op's twin would read the sizes back."""
        queries, values, own = mixed.split(self.widths, dim=1)
        change = activate(own + _attend(queries, values, tokens), self.activation)
        return features + change.to(features.dtype)


def _attend(queries: Tensor, values: Tensor, tokens: Tokens) -> Tensor:
    if tokens.slots.dim() == 1:
        shape = [tokens.offsets.shape[0] - 1, -1]
        weights = _energies(queries.unflatten(0, shape)).softmax(dim=2)
        return _gather(weights, values.unflatten(0, shape))
    spare = tokens.slots < 0
    energies = _energies(ops.group_naive(queries, tokens.slots))
    weights = energies.masked_fill(spare[:, None], -torch.inf).softmax(dim=2)
    weights = weights.masked_fill(spare[:, :, None], 0.0)
    return _gather(weights, ops.group_naive(values, tokens.slots)).index_select(0, tokens.places)


def _energies(queries: Tensor) -> Tensor:
    """In float32 under any precision: they are unscaled, and 1e-9 below must not round to 0."""
    queries = queries.float()
    return queries @ queries.transpose(1, 2)


def _gather(weights: Tensor, values: Tensor) -> Tensor:
    """Each column's weighted mean of the values, dividing the narrow result and not the weights."""
    totals = weights.sum(dim=1)[:, :, None] + 1e-9
    return (weights.transpose(1, 2) @ values.float() / totals).flatten(0, 1)
