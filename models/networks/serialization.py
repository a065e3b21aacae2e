"""The plan of a Point Transformer v3: every index table, worked out from the cells alone."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import ops
from .clusters import cloud_of_rows, group_equal
from .curves import Curves, Order


class Grid(NamedTuple):
    """One resolution of a batch, sorted by cloud, x, y and z. A table no layer reads is empty."""

    cells: Tensor  # (n, 3)
    offsets: Tensor  # (B+1,), on the cells' device
    clusters: Tensor  # the row here of each row of the level before, or of the input
    input_rows: Tensor  # (n,), at the first level: the first input row in each cell
    stem_table: Tensor  # (n, 125), at the first level
    table: Tensor  # (n, 27) rows of the cube around each cell
    orders: Tensor  # (n, orders) rows, sorted along each curve
    patches: Tensor  # (T, 3), on the host


class Serialization(nn.Module):
    """Pools the cells into levels and orders each. No cloud's tables depend on its batch mates.

    Args:
        margin: is added to a cloud's largest cell before its bits are counted, to give its depth.
        afresh: each level counts its own depth; otherwise pooling takes bits off the first level's.
    """

    def __init__(
        self,
        orders: tuple[Order, ...],
        strides: list[int],
        patch_sizes: list[int],
        margin: int,
        afresh: bool,
        convolves_input: bool,
    ) -> None:
        super().__init__()
        self.curves = Curves(orders)
        self.strides = [1, *strides]
        self.stride_bits = [stride.bit_length() - 1 for stride in self.strides]
        self.patch_sizes = patch_sizes
        self.margin = margin
        self.afresh = afresh
        self.convolves_input = convolves_input

    def _depths(self, cells: Tensor, clouds: Tensor, count: int) -> Tensor:
        largest = cells.new_zeros(count).scatter_reduce_(0, clouds, cells.amax(dim=1), "amax")
        powers = torch.ones_like(largest[:1]) << torch.arange(16, device=cells.device)
        return (largest[:, None] + self.margin >= powers).sum(dim=1)

    def forward(self, points: Tensor, offsets: Tensor, cells: Tensor | None = None) -> list[Grid]:
        if cells is None:
            raise ValueError("Point Transformer v3 needs the points' cells")
        count = len(offsets) - 1
        clouds = cloud_of_rows(offsets, cells.device)
        depths = self._depths(cells, clouds, count)
        grids: list[Grid] = []
        for level, stride in enumerate(self.strides):
            if self.afresh or level == 0:
                cells = cells // stride
            else:
                # A cloud with fewer bits left than the stride takes is not pooled at all.
                shifts = (depths >= self.stride_bits[level]) * self.stride_bits[level]
                cells, depths = cells >> shifts[clouds, None], depths - shifts
            keys = ops.cell_keys(cells, clouds)
            clusters, order, starts = group_equal(keys)
            firsts = order.index_select(0, starts)
            keys = keys.index_select(0, firsts)
            cells, clouds = cells.index_select(0, firsts), clouds.index_select(0, firsts)
            if self.afresh and level > 0:
                depths = self._depths(cells, clouds, count)
            bounds = torch.searchsorted(clouds, torch.arange(count + 1, device=cells.device))
            patches = ops.cut_patches(bounds.cpu(), self.patch_sizes[level])
            orders = self.curves(cells, clouds, depths.index_select(0, clouds))
            table = ops.adjacent_cells(keys, 3)
            stem_table = table.new_empty(0, 125)
            if level == 0 and self.convolves_input:
                stem_table = ops.adjacent_cells(keys, 5)
            rows = firsts if level == 0 else firsts.new_empty(0)
            grids.append(Grid(cells, bounds, clusters, rows, stem_table, table, orders, patches))
        return grids
