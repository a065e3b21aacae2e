"""Attention within patches: runs of points that follow one another in some order."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .checks import check_features, check_tensor
from .cpu import patches as kernels
from .cuda.products import DEEPEST_HEAD, LARGEST_PATCH
from .everywhere import define


def cut_patches(offsets: Tensor, size: int) -> Tensor:
    """Cut each cloud into patches, as (T, 3) positions: first key, first query, and their end.

    A cloud's last few points attend to its last `size` points, so that only a cloud smaller than
    `size` has a short patch.
    """
    counts = (offsets.diff() + size - 1) // size
    clouds = torch.repeat_interleave(counts)
    numbers = torch.arange(len(clouds), device=offsets.device) - (counts.cumsum(0) - counts)[clouds]
    queries = offsets[clouds] + numbers * size
    ends = torch.minimum(queries + size, offsets[clouds + 1])
    return torch.stack([torch.maximum(ends - size, offsets[clouds]), queries, ends], dim=1)


@torch.jit.unused
def _check(
    qkv: Tensor,
    order: Tensor,
    patches: Tensor,
    size: int,
    heads: int,
    table: Tensor | None,
    cells: Tensor | None,
) -> None:
    if min(heads, size) < 1:
        raise ValueError(f"heads and size must be at least 1, not {heads} and {size}")
    check_features("qkv", qkv, multiple_of=3 * heads)
    count = len(qkv)
    check_tensor("order", order, (count,), torch.int64, qkv.device)
    if not torch.equal(order.sort().values, torch.arange(count, device=qkv.device)):
        raise ValueError("order must list every row once")
    check_tensor("patches", patches, (None, 3), torch.int64)
    keys, queries, ends = patches.cpu().unbind(dim=1)
    fit = (keys >= 0) & (keys <= queries) & (queries < ends) & (ends - keys <= size)
    if not fit.all() or [*queries.tolist(), count] != [0, *ends.tolist()]:
        raise ValueError(f"patches must cover {count} rows, as `cut_patches` cuts them")
    if table is not None:
        check_tensor("table", table, (None, heads), device=qkv.device)
        if len(table) % 6 != 3 or cells is None:
            raise ValueError("a table has 3 (2B + 1) rows, and needs cells")
        check_tensor("cells", cells, (count, 3), torch.int64, qkv.device)


def patch_attention(
    qkv: Tensor,
    order: Tensor,
    patches: Tensor,
    size: int,
    heads: int,
    scale: float,
    table: Tensor | None = None,
    cells: Tensor | None = None,
) -> Tensor:
    """`softmax(q @ k.T * scale + position) @ v` in each patch and head, as (N, C) in row order.

    Args:
        qkv: (N, 3C) float32: queries, keys and values side by side, each split into heads.
        order: (N,) int64, the row at each position.
        patches: `cut_patches(offsets, size)`, best left on the host.
        table: (3 (2B + 1), heads) float32. For each axis in turn, the position term of a query
            that is -B to B cells past its key; a longer way counts as B.
        cells: (N, 3) int64, read only with a table.
    """
    if not torch.jit.is_scripting():
        _check(qkv, order, patches, size, heads, table, cells)
    return torch.ops.pointserve.patch_attention(
        qkv, order, patches, size, heads, scale, table, cells
    )


def _position_terms(table: Tensor, cells: Tensor) -> Tensor:
    """(T, heads, P, P), for the (T, P, 3) cells of patches."""
    bound = table.shape[0] // 6
    terms = table.new_zeros(())
    for axis, entries in enumerate(table.chunk(3)):
        steps = cells[:, :, None, axis] - cells[:, None, :, axis]
        terms = terms + functional.embedding(steps.clamp(-bound, bound) + bound, entries)
    return terms.permute(0, 3, 1, 2)


def attend_in_patches(
    qkv: Tensor,
    order: Tensor,
    patches: Tensor,
    length: int,
    masked: bool,
    heads: int,
    scale: float,
    table: Tensor | None,
    cells: Tensor | None,
    head_by_head: bool = False,
) -> Tensor:
    """Standard operators on patches padded to `length`; `masked` says that any is shorter.

    `head_by_head` saves memory where the scores are written out, and takes no table or mask.
    """
    count, width = qkv.shape[0], qkv.shape[1] // 3
    positions = patches[:, :1] + torch.arange(length, device=qkv.device)  # (T, P)
    real = positions < patches[:, 2:]
    rows = order[torch.minimum(positions, patches[:, 2:] - 1)]
    split = functional.embedding(rows, qkv).unflatten(2, (3, heads, width // heads))
    query, key, value = split.permute(2, 0, 3, 1, 4).unbind()  # each (T, heads, P, C / heads)
    terms: Tensor | None = None
    if table is not None and cells is not None:
        terms = _position_terms(table, cells[rows])
    if masked:
        mask = qkv.new_zeros(real.shape).masked_fill(~real, -torch.inf)[:, None, None]
        terms = mask if terms is None else terms + mask
    if head_by_head:
        parts = zip(query.unbind(1), key.unbind(1), value.unbind(1))  # noqa: B905 - TorchScript
        attended = torch.cat(
            [((q * scale) @ k.transpose(1, 2)).softmax(dim=2) @ v for q, k, v in parts], dim=2
        )
    else:
        attended = functional.scaled_dot_product_attention(query, key, value, terms, scale=scale)
        attended = attended.transpose(1, 2)
    # Slots that are not kept all point at one spare row.
    targets = rows.masked_fill(~real | (positions < patches[:, 1:2]), -1).flatten() + 1
    slots = torch.arange(targets.shape[0], device=qkv.device)
    slot_of_row = targets.new_zeros(count + 1).scatter(0, targets, slots)[1:]
    return attended.reshape(-1, width).index_select(0, slot_of_row)


def patch_attention_naive(
    qkv: Tensor,
    order: Tensor,
    patches: Tensor,
    size: int,
    heads: int,
    scale: float,
    table: Tensor | None = None,
    cells: Tensor | None = None,
) -> Tensor:
    """The differentiable twin of `patch_attention`, on PyTorch's own fused attention."""
    lengths: list[int] = (patches[:, 2] - patches[:, 0]).tolist()
    if len(lengths) == 0:
        return qkv[:, : qkv.shape[1] // 3].clone()
    patches = patches.to(qkv.device, non_blocking=True)
    masked = min(lengths) < max(lengths)
    return attend_in_patches(qkv, order, patches, max(lengths), masked, heads, scale, table, cells)


def _suits_gpu(qkv: Tensor, *rest: Any) -> bool:
    _, _, size, heads, _, table, _ = rest
    return table is None and size <= LARGEST_PATCH and qkv.shape[1] <= 3 * heads * DEEPEST_HEAD


define(
    "patch_attention(Tensor qkv, Tensor order, Tensor patches, int size, int heads, float scale,"
    " Tensor? table, Tensor? cells) -> Tensor",
    kernels.patch_attention,
    patch_attention_naive,
    _suits_gpu,
)
