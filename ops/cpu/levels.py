"""A batch's levels, each put in curve order so that neighbours lie close in memory too."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .index import build_index
from .neighbours import Search, run_searches
from .ordering import curve_order
from .program import Floats, Rows, address


class Table(NamedTuple):
    """Names an array that a program reads. A row's place is its number in curve order.

    | kind | holds, for each place of `level` |
    | points | x, y, z and a zero |
    | order | its row; and `places` the reverse |
    | rows, distances | its k nearest places of the level `other` |
    | parents | the place in the next level that it is pooled into |
    | members, starts | the places sorted by parent, and where each parent's begin |
    | ones | 1.0 |
    """

    kind: str
    level: int
    other: int = 0
    k: int = 0


@kernel(_nrt=False)
def _arrange(points: Any, order: Any, starts: Any, places: Any, arranged: Any) -> None:
    for level in range(len(starts) - 1):
        for at in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
            row = np.uint64(order[at])
            places[row] = np.int64(at) - starts[level]
            for axis in range(3):
                arranged[at, axis] = points[row, axis]
            arranged[at, 3] = 0


class Levels:
    """After the last level comes one more, with a row for each cloud.

    Args:
        points: every level's points, the finest first.
        sizes: (levels, B), the points of each cloud.
        clusters: for levels that are pooled, each row's row in the next level.
        pads_with_first: whether a spare slot with no distance takes its cloud's first point.
    """

    def __init__(
        self,
        points: Floats,
        sizes: Rows,
        clusters: Sequence[Rows] = (),
        pads_with_first: bool = False,
    ) -> None:
        if sizes.min() < 1:
            raise ValueError("a cloud has too few points to fill the network's levels")
        self._points, self._sizes, self._clusters = points, sizes, clusters
        self._pads_with_first = pads_with_first
        self._offsets = np.zeros(sizes.size + 1, np.int64)
        sizes.cumsum(out=self._offsets[1:])
        starts = self._offsets[:: sizes.shape[1]].copy()
        self._spans = [slice(*bounds) for bounds in pairwise(starts.tolist())]
        self.counts = [span.stop - span.start for span in self._spans] + [sizes.shape[1]]
        self._order = curve_order(points, self._offsets)
        self._places = np.empty_like(self._order)
        self._arranged = np.empty((len(points), 4), np.float32)
        _arrange(points, self._order, starts, self._places, self._arranged)

    def _parents(self, level: int) -> Rows:
        if level + 1 == len(self._spans):
            return np.arange(self.counts[-1]).repeat(self._sizes[-1])
        rows = self._order[self._spans[level]] - self._spans[level].start
        return self._places[self._spans[level + 1]][self._clusters[level][rows]]

    def tables(self, wanted: Iterable[Table]) -> dict[Table, NDArray[Any]]:
        """These tables, and perhaps others."""
        found: dict[Table, NDArray[Any]] = {}
        nearest = []
        for table in wanted:
            kind, level, _, k = table
            if kind == "points":
                found[table] = self._arranged[self._spans[level]]
            elif kind == "rows":
                found[table] = np.empty((self.counts[level], k), np.int64)
                nearest.append(table)
            elif kind == "distances":
                found[table] = np.empty((self.counts[level], k), np.float32)
            elif kind in ("order", "places"):  # of the first level
                found[table] = self._order if kind == "order" else self._places
            elif kind == "ones":
                found[table] = np.ones(self.counts[level], np.float32)
            elif table not in found:
                found[Table("parents", level)] = parents = self._parents(level)
                found[Table("members", level)] = members = parents.argsort(kind="stable")
                following = np.arange(self.counts[level + 1] + 1)
                found[Table("starts", level)] = parents.searchsorted(following, sorter=members)

        searches, clouds = [], self.counts[-1]
        for table in nearest:
            _, level, other, k = table
            distances = found.get(Table("distances", level, other, k))
            results = address(found[table]), 0 if distances is None else address(distances)
            pads = self._pads_with_first and distances is None
            searches.append(Search(other * clouds, level * clouds, clouds, k, *results, pads))
        points = self._points, self._offsets, self._order
        count = sum(self.counts[table.level] for table in nearest)
        run_searches(searches, count, build_index(*points), self._offsets, *points, self._places)
        return found
