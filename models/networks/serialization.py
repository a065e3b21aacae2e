"""The plan of a Point Transformer v3: every index table, worked out from the cells alone."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import ops
from ...ops.sparse import MAX_CELL, MAX_CLOUDS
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
        self.cpu_levels = 1  # that are pooled at once
        self.most_clouds, self.widest_stride = MAX_CLOUDS, MAX_CELL + 1  # for TorchScript

    def _depths(self, largest: Tensor) -> Tensor:
        return (largest[:, None] + self.margin >= 2 ** torch.arange(16, device="cpu")).sum(dim=1)

    def _scales(self, largest: Tensor) -> tuple[Tensor, Tensor]:
        """From each cloud's largest cell, its stride and depth at each level: (levels, B)."""
        strides, depths = [torch.ones_like(largest)], [self._depths(largest)]
        for stride, bits in zip(self.strides[1:], self.stride_bits[1:]):  # noqa: B905 - TorchScript
            if self.afresh:
                largest = largest // stride
                strides.append(strides[0] * stride)
                depths.append(self._depths(largest))
            else:
                # A cloud with fewer bits left than the stride takes is not pooled at all.
                shifts = (depths[-1] >= bits) * bits
                strides.append(strides[0] << shifts)
                depths.append(depths[-1] - shifts)
        return torch.stack(strides), torch.stack(depths)

    def _pool(
        self, cells: Tensor, clouds: Tensor, strides: Tensor, depths: Tensor, level: int
    ) -> tuple[list[Grid], Tensor]:
        """A grid for each row of `strides` from `level` on, and the clouds of the last one's rows.

        The levels are sorted as one batch, in which each has its own copy of every cloud.
        """
        device, given = cells.device, len(cells)
        levels, count = strides.shape
        divisors = strides.double().cumprod(0).clamp(max=self.widest_stride).long()
        divisors, depths = ops.upload(torch.stack([divisors, depths]).flatten(1), device).unbind()
        numbers = torch.arange(levels * count + 1, device=device)
        clouds = (numbers[:-1:count, None] + clouds).flatten()
        cells = (cells // divisors.index_select(0, clouds).view(levels, given, 1)).flatten(0, 1)
        keys = ops.cell_keys(cells, clouds)
        clusters, order, starts = group_equal(keys)
        firsts = order.index_select(0, starts)
        keys = keys.index_select(0, firsts)
        cells, clouds = cells.index_select(0, firsts), clouds.index_select(0, firsts)
        bounds = torch.searchsorted(clouds, numbers).cpu()
        orders = self.curves(cells, clouds, depths.index_select(0, clouds))
        tables = ops.adjacent_cells(keys, 3)

        grids: list[Grid] = []
        edges: list[int] = bounds[::count].tolist()
        for step in range(levels):
            start, stop = edges[step], edges[step + 1]
            offsets = bounds[step * count : (step + 1) * count + 1] - start
            parents, table, order = clusters[:given], tables[start:stop], orders[start:stop]
            if step > 0:
                finer = firsts[edges[step - 1] : start]
                parents = clusters[given:].index_select(0, finer) - start
                table, order = (table - start).clamp_(min=-1), order - start
            rows, stem_table = firsts[:0], table.new_empty(0, 125)
            if level + step == 0:
                rows = firsts[:stop]
                if self.convolves_input:
                    stem_table = ops.adjacent_cells(keys[:stop], 5)
            patches = ops.cut_patches(offsets, self.patch_sizes[level + step])
            there = ops.upload(offsets, device)
            grids.append(
                Grid(cells[start:stop], there, parents, rows, stem_table, table, order, patches)
            )
        return grids, clouds[edges[-2] :] - (levels - 1) * count

    def forward(self, points: Tensor, offsets: Tensor, cells: Tensor | None = None) -> list[Grid]:
        if cells is None:
            raise ValueError("Point Transformer v3 needs the points' cells")
        count = len(offsets) - 1
        clouds = cloud_of_rows(offsets, cells.device)
        largest = cells.new_zeros(count).scatter_reduce_(0, clouds, cells.amax(dim=1), "amax")
        strides, depths = self._scales(largest.cpu())
        # A GPU's time goes into calls, and a CPU's into rows, which each level has fewer of.
        together = self.cpu_levels if cells.is_cpu else max(self.most_clouds // count, 1)
        grids: list[Grid] = []
        for level in range(0, len(strides), together):
            scales = strides[level : level + together], depths[level : level + together]
            more, clouds = self._pool(cells, clouds, scales[0], scales[1], level)
            grids += more
            cells = more[-1].cells
        return grids
