"""Sorts a scan's rows into square tiles, each with a margin of its neighbours' points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel
from .arrays import kernel_input
from .rows import probe_rows
from .voxels import number_keys

Rows = NDArray[np.int32]

_TRIMMED = 0.01
_FARTHEST = 2**30  # Tiles from the origin. Points beyond share the last one.
_AROUND = np.array([(x << 32) + y for x in (-1, 0, 1) for y in (-1, 0, 1)])


def bulk_start(values: NDArray[np.float64], reach: float) -> float:
    """The least value, other than a few that lie over `reach` below the rest."""
    probes = np.sort(values[probe_rows(len(values))])
    edge = probes[int(_TRIMMED * len(probes))]
    return float(values.min(where=values >= edge - reach, initial=edge))


@kernel()
def _keys(x: Any, y: Any) -> Any:
    keys = np.empty(len(x), np.int64)
    for row in range(len(x)):
        column = np.int64(np.floor(min(max(x[row], -_FARTHEST), _FARTHEST)))
        line = np.int64(np.floor(min(max(y[row], -_FARTHEST), _FARTHEST)))
        keys[row] = (column << 32) + line
    return keys


@kernel()
def _deal(x: Any, y: Any, tiles: Any, around: Any, margin: float, ends: Any, rows: Any) -> None:
    """Advance each list's end: 2t for tile t's own points, 2t+1 for its margin. Fill any `rows`."""
    for row in range(len(x)):
        u, v = x[row] - np.floor(x[row]), y[row] - np.floor(y[row])
        for i in range(0 if u < margin else 1, 3 if u >= 1 - margin else 2):
            for j in range(0 if v < margin else 1, 3 if v >= 1 - margin else 2):
                tile = around[tiles[row], 3 * i + j]
                if tile >= 0:
                    which = 2 * tile + (i != 1 or j != 1)
                    if len(rows):
                        rows[ends[which]] = row
                    ends[which] += 1


class Tiling:
    """The tiles that hold a point, by x and then y. Empty land between them costs nothing.

    Args:
        x, y: finite coordinates, in tiles from the lattice's origin.
        margin: in tiles, at most 1.

    Attributes:
        places: (T, 2) each tile's low corner, in tiles.
        sizes: (T, 2) how many points each tile has of its own, and in its margin.
    """

    def __init__(self, x: NDArray[np.float64], y: NDArray[np.float64], margin: float) -> None:
        x, y = kernel_input(x, np.float64), kernel_input(y, np.float64)
        keys = _keys(x, y)
        numbers, firsts = number_keys(keys)
        keys = keys[firsts]
        known = np.sort(keys)
        wanted = keys[:, None] + _AROUND
        around = np.searchsorted(known, wanted).clip(max=len(known) - 1)
        around[known[around] != wanted] = -1

        counts = np.zeros(2 * len(known), np.int64)
        _deal(x, y, numbers, around, float(margin), counts, np.empty(0, np.int32))
        self._starts = np.concatenate([[0], counts.cumsum()])
        self._rows = np.empty(self._starts[-1], np.int32)
        _deal(x, y, numbers, around, float(margin), self._starts[:-1].copy(), self._rows)
        columns = (known + 2**31) >> 32
        self.places = np.stack([columns, known - (columns << 32)], axis=1)
        self.sizes = counts.reshape(-1, 2)

    def __len__(self) -> int:
        return len(self.sizes)

    def rows(self, tile: int) -> tuple[Rows, Rows]:
        """A tile's own rows, and those of its margin."""
        start, middle, end = self._starts[2 * tile : 2 * tile + 3]
        return self._rows[start:middle], self._rows[middle:end]
