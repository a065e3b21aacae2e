"""Submanifold sparse convolution: outputs exist at the occupied cells only."""

import torch
from torch import Tensor

from .checks import MAX_ROWS, check_features, check_tensor
from .cpu import cells as cell_kernels
from .cpu import products
from .dense import activate, check_activation, check_weight, from_panels
from .everywhere import define
from .tables import upload

# A key has 16 bits an axis. The two highest values stay free, so that a step of two cells past
# either end of an axis never lands on a real cell.
MAX_CELL = 2**16 - 3
MAX_CLOUDS = 2**15 - 1


def cell_keys(cells: Tensor, clouds: Tensor) -> Tensor:
    """One int64 for each (N, 3) cell of the (N,) clouds, which sorts by cloud, x, y and z."""
    return ((clouds * 65536 + cells[:, 0]) * 65536 + cells[:, 1]) * 65536 + cells[:, 2]


def _column_steps(size: int, device: torch.device) -> Tensor:
    """From a cell's key to that of the lowest cell of each column of the cube around it."""
    steps = torch.arange(size, device="cpu") - size // 2
    return upload((steps[:, None] * 65536 + steps).flatten() * 65536 - size // 2, device)


@torch.jit.unused
def _check_keys(keys: Tensor, size: int) -> None:
    check_tensor("keys", keys, (None,), torch.int64)
    if size not in (1, 3, 5):
        raise ValueError(f"size must be 1, 3 or 5, not {size}")
    if len(keys) > MAX_ROWS or not bool((keys.diff() > 0).all()):
        raise ValueError(f"keys must rise strictly, and be at most {MAX_ROWS}")


def adjacent_cells(keys: Tensor, size: int) -> Tensor:
    """The (N, size**3) int32 rows of the cube around each cell, by x, then y, then z; -1 if empty.

    Args:
        keys: (N,) int64 as `cell_keys` gives them, sorted and distinct.
        size: 1, 3 or 5.
    """
    if not torch.jit.is_scripting():
        _check_keys(keys, size)
    return torch.ops.pointserve.adjacent_cells(keys, _column_steps(size, keys.device), size)


def _search_columns(keys: Tensor, columns: Tensor, size: int) -> Tensor:
    steps = (columns[:, None] + torch.arange(size, device=keys.device)).view(size, -1)
    slabs = []
    for slab in steps:
        wanted = keys[:, None] + slab
        rows = torch.searchsorted(keys, wanted, out_int32=True).clamp_(max=len(keys) - 1)
        slabs.append(rows.masked_fill_(keys[rows] != wanted, -1))
    return torch.cat(slabs, dim=1)


def adjacent_cells_naive(keys: Tensor, size: int) -> Tensor:
    """The twin of `adjacent_cells`: a binary search for every entry."""
    return _search_columns(keys, _column_steps(size, keys.device), size)


@torch.jit.unused
def _check(features: Tensor, table: Tensor, weight: Tensor, bias: Tensor, activation: str) -> None:
    check_features("features", features)
    device = features.device
    check_tensor("table", table, (len(features), None), torch.int32, device)
    check_weight(weight, bias, (table.shape[1], features.shape[1]), device)
    check_activation(activation)
    if table.numel() and not -1 <= int(table.min()) <= int(table.max()) < len(features):
        raise ValueError(f"table must hold rows from -1 to {len(features) - 1}")


def sparse_convolution(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor, activation: str = "none"
) -> Tensor:
    """`activation(bias + sum over t of features[table[:, t]] @ weight[t])`, skipping each -1.

    Args:
        features: (N, C) float32.
        table: (N, T) int32, as from `adjacent_cells`.
        weight, bias: (T, C, D) and (D,) float32. See also `to_panels`.
    """
    if not torch.jit.is_scripting():
        _check(features, table, weight, bias, activation)
    return torch.ops.pointserve.sparse_convolution(features, table, weight, bias, activation)


def sparse_convolution_naive(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor, activation: str = "none"
) -> Tensor:
    """The differentiable twin of `sparse_convolution`: one product over each tap's pairs."""
    occupied, weight = table.T >= 0, from_panels(weight, 3, bias.shape[0])
    taps, targets = occupied.nonzero().unbind(dim=1)
    counts: list[int] = occupied.sum(dim=1).tolist()
    gathered = features.index_select(0, table[targets, taps].long()).split(counts)
    out = bias.repeat(len(features), 1)
    for rows, inputs, matrix in zip(targets.split(counts), gathered, weight.unbind()):  # noqa: B905
        out.index_add_(0, rows, inputs @ matrix)
    return activate(out, activation)


def sparse_convolution_dense(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor, activation: str = "none"
) -> Tensor:
    """`sparse_convolution` with zeros in the empty cells: more arithmetic, but no size is read.

    That suits ONNX and old GPUs. Three products in place of one keep the gathered rows smaller.
    """
    zeros_first = torch.nn.functional.pad(features, (0, 0, 1, 0))
    out, weight = bias, from_panels(weight, 3, bias.shape[0])
    for rows, matrices in zip((table + 1).chunk(3, dim=1), weight.chunk(3), strict=True):
        gathered = torch.nn.functional.embedding(rows, zeros_first).flatten(1)
        out = torch.addmm(out, gathered, matrices.flatten(0, 1))
    return activate(out, activation)


define(
    "adjacent_cells(Tensor keys, Tensor columns, int size) -> Tensor",
    cell_kernels.adjacent_cells,
    _search_columns,
)
define(
    "sparse_convolution(Tensor features, Tensor table, Tensor weight, Tensor bias, str activation)"
    " -> Tensor",
    products.sparse_convolution,
    sparse_convolution_dense,
    suits_gpu=lambda features, table, weight, *_: weight.dim() == 3,
)
