"""The plan of a Point Transformer v1: every index table, worked out from coordinates alone."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import ops

RATE = 4  # Each level keeps one point in this many.


class Level(NamedTuple):
    """One resolution of a batch. A table that no layer reads is empty."""

    points: Tensor  # (n, 3)
    offsets: Tensor  # (B+1,), on the points' device
    neighbours: Tensor  # (n, k) rows of this level
    finer_rows: Tensor  # (n, k) rows of the level before
    coarser_rows: Tensor  # (n, 3) rows of the level after
    coarser_distances: Tensor  # (n, 3)


class Pyramid(nn.Module):
    """Samples the levels and finds their neighbours, each once for all layers."""

    def __init__(
        self, neighbours: list[int], attends: list[bool], decodes: bool, pads_with_first: bool
    ) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.attends = attends
        self.decodes = decodes
        self.pads_with_first = pads_with_first
        self.rate = RATE

    def _nearest(
        self, points: Tensor, offsets: Tensor, queries: Tensor, query_offsets: Tensor, k: int
    ) -> Tensor:
        rows = ops.knn(points, offsets, queries, query_offsets, k)[0]
        if self.pads_with_first and bool((offsets.diff() < k).any()):
            firsts = offsets[:-1].repeat_interleave(query_offsets.diff())
            rows = torch.where(rows < 0, ops.upload(firsts, rows.device)[:, None], rows)
        return rows

    def forward(self, points: Tensor, offsets: Tensor, cells: Tensor | None = None) -> list[Level]:
        """`offsets` stay on the host, so that no size is ever read back from a GPU."""
        clouds, bounds = [points], [offsets]
        for stage in range(1, len(self.neighbours)):
            sizes = bounds[-1].diff() // self.rate
            kept = torch.cat([offsets[:1], sizes.cumsum(0)])
            if stage == 1:
                rows = ops.farthest_point_sample(points, offsets, kept)
            else:
                # Sampling points that are already in pick order gives the first of them.
                shifts = (bounds[-1] - kept)[:-1].repeat_interleave(sizes)
                rows = ops.upload(torch.arange(len(shifts)) + shifts, points.device)
            clouds.append(clouds[-1].index_select(0, rows))
            bounds.append(kept)

        levels: list[Level] = []
        for stage, k in enumerate(self.neighbours):
            here, own = clouds[stage], bounds[stage]
            neighbours = here.new_empty(0, dtype=torch.int64)
            finer_rows, coarser = neighbours, (neighbours, here.new_empty(0))
            if self.attends[stage]:
                neighbours = self._nearest(here, own, here, own, k)
            if stage > 0:
                finer_rows = self._nearest(clouds[stage - 1], bounds[stage - 1], here, own, k)
            if self.decodes and stage + 1 < len(clouds):
                coarser = ops.knn(clouds[stage + 1], bounds[stage + 1], here, own, 3)
            on_device = ops.upload(own, points.device)
            levels.append(Level(here, on_device, neighbours, finer_rows, coarser[0], coarser[1]))
        return levels
