"""The layers of Point Transformer v3: plain, fused, and portable where ONNX needs another form."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import ops
from ...ops.patches import attend_in_patches
from ...ops.sparse import sparse_convolution_dense
from .clusters import cluster_maxima
from .layers import Affine, RowNorm, affine_map, fuse
from .serialization import Grid


def make_norm(width: int, per_row: bool) -> nn.Module:
    return nn.LayerNorm(width) if per_row else RowNorm(width, eps=1e-3)


class Dense(nn.Module):
    """A linear layer, perhaps between a layer norm and GELU, and perhaps added to a residual."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, norm: bool = False, gelu: bool = False
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(inputs) if norm else nn.Identity()
        self.linear = nn.Linear(inputs, outputs, bias=bias)
        self.gelu = gelu

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        features = self.linear(self.norm(features))
        if residual is not None:
            features = features + residual
        return functional.gelu(features) if self.gelu else features

    def fused(self) -> nn.Module:
        matrix = affine_map(self.linear)
        normalize = isinstance(self.norm, nn.LayerNorm)
        if isinstance(self.norm, nn.LayerNorm):
            matrix[-1] += self.norm.bias @ matrix[:-1]
            matrix[:-1] *= self.norm.weight[:, None]
        return Affine(matrix, gelu=self.gelu, normalize=normalize)


class Projection(nn.Module):
    """A linear layer, a norm and GELU."""

    def __init__(self, inputs: int, outputs: int, per_row: bool) -> None:
        super().__init__()
        self.dense = Dense(inputs, outputs)
        self.norm = make_norm(outputs, per_row)

    def forward(self, features: Tensor) -> Tensor:
        return functional.gelu(self.norm(self.dense(features)))

    def fused(self) -> nn.Module:
        if isinstance(self.norm, RowNorm):
            return Affine(affine_map(self.dense.linear, self.norm), gelu=True)
        return fuse(self)


class Convolution(nn.Module):
    """Sparse convolution with a (taps, inputs, outputs) weight."""

    def __init__(self, inputs: int, outputs: int, size: int, bias: bool) -> None:
        super().__init__()
        bound = (inputs * size**2) ** -0.5  # On a surface, about one plane of the cube is occupied.
        self.weight = nn.Parameter(torch.empty(size**3, inputs, outputs).uniform_(-bound, bound))
        zeros = torch.zeros(outputs)
        self.bias = nn.Parameter(zeros) if bias else nn.Buffer(zeros, persistent=False)

    def forward(self, features: Tensor, table: Tensor) -> Tensor:
        return ops.sparse_convolution_naive(features, table, self.weight, self.bias)


class FoldedConvolution(nn.Module):
    """A convolution for inference, with a following (inputs+1, outputs) map folded in."""

    def __init__(self, plain: Convolution, after: Tensor, activation: str, portable: bool) -> None:
        super().__init__()
        self.weight = nn.Buffer(plain.weight @ after[:-1])
        self.bias = nn.Buffer(plain.bias @ after[:-1] + after[-1])
        self.activation = activation
        self.standard_operators = portable

    def forward(self, features: Tensor, table: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if self.standard_operators:
            return sparse_convolution_dense(features, table, weight, bias, self.activation)
        return ops.sparse_convolution(
            features.to(weight.dtype), table, weight, bias, self.activation
        )


class ConvolutionStem(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convolution = Convolution(inputs, outputs, size=5, bias=False)
        self.norm = RowNorm(outputs, eps=1e-3)

    def forward(self, features: Tensor, table: Tensor) -> Tensor:
        return functional.gelu(self.norm(self.convolution(features, table)))

    def fused(self, portable: bool = False) -> nn.Module:
        scale, shift = self.norm.scale_and_shift()
        after = torch.cat([scale.diag(), shift[None]])
        return FoldedConvolution(self.convolution, after, "gelu", portable)

    def portable(self) -> nn.Module:
        return self.fused(portable=True)


class LinearStem(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.projection = Projection(inputs, outputs, per_row=True)

    def forward(self, features: Tensor, table: Tensor) -> Tensor:
        return self.projection(features)


class Position(nn.Module):
    """The position encoding: a convolution of `context`, added to the features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = Convolution(width, width, size=3, bias=True)
        self.linear = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor, context: Tensor, table: Tensor) -> Tensor:
        return features + self.norm(self.linear(self.convolution(context, table)))

    def fused(self) -> nn.Module:
        return FoldedPosition(self, portable=False)

    def portable(self) -> nn.Module:
        return FoldedPosition(self, portable=True)


class FoldedPosition(nn.Module):
    def __init__(self, plain: Position, portable: bool) -> None:
        super().__init__()
        after = affine_map(plain.linear)
        self.convolution = FoldedConvolution(plain.convolution, after, "none", portable)
        self.norm = nn.Buffer(torch.stack([plain.norm.weight, plain.norm.bias]))
        self.standard_operators = portable

    def forward(self, features: Tensor, context: Tensor, table: Tensor) -> Tensor:
        branch = self.convolution(context, table)
        if self.standard_operators:
            return ops.add_layer_norm_naive(features, branch, self.norm)
        return ops.add_layer_norm(features, branch, self.norm)


class PatchAttention(nn.Module):
    """Attention along one of the grid's orders, with or without a position table."""

    def __init__(
        self, order: int, size: int, heads: int, scale: float, table: nn.Parameter | None
    ) -> None:
        super().__init__()
        self.order, self.size, self.heads, self.scale = order, size, heads, scale
        self.table = table

    def forward(self, qkv: Tensor, grid: Grid) -> Tensor:
        order, size = grid.orders[:, self.order], self.size
        return ops.patch_attention_naive(
            qkv, order, grid.patches, size, self.heads, self.scale, self.table, grid.cells
        )

    def fused(self) -> nn.Module:
        return FusedPatchAttention(self.order, self.size, self.heads, self.scale, self.table)

    def portable(self) -> nn.Module:
        return OneCloudAttention(self.order, self.size, self.heads, self.scale, self.table)


class FusedPatchAttention(PatchAttention):
    def forward(self, qkv: Tensor, grid: Grid) -> Tensor:
        order, size = grid.orders[:, self.order], self.size
        return ops.patch_attention(
            qkv, order, grid.patches, size, self.heads, self.scale, self.table, grid.cells
        )


class OneCloudAttention(PatchAttention):
    """The patches of one cloud are equally long, and the number of its rows says how long."""

    def forward(self, qkv: Tensor, grid: Grid) -> Tensor:
        order = grid.orders[:, self.order]
        length: Any = torch.sym_min(qkv.shape[0], self.size)
        # ONNX Runtime writes out every score, and the levels with few heads have the most rows.
        head_by_head = self.heads <= 4 and self.table is None
        position = self.table, grid.cells, head_by_head
        return attend_in_patches(
            qkv, order, grid.patches, length, False, self.heads, self.scale, *position
        )


class Pooling(nn.Module):
    def __init__(self, inputs: int, outputs: int, per_row: bool) -> None:
        super().__init__()
        self.dense = Dense(inputs, outputs)
        self.norm = make_norm(outputs, per_row)

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        pooled = cluster_maxima(self.dense(features), grid.clusters, grid.cells.shape[0])
        return functional.gelu(self.norm(pooled))
