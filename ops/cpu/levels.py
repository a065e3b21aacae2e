"""A batch's levels, each put in curve order so that neighbours lie close in memory too."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from ..jit import kernel
from .index import build_index
from .neighbours import run_searches
from .ordering import curve_order
from .program import Floats, Rows, address

_LINKS = ("places", "parents", "members", "starts")
_NO_CLUSTERS = np.empty(0, np.int64)


class Table(NamedTuple):
    """Names an array that a program reads. A row's place is its number in curve order.

    By `kind`, it holds for the places of `level`:
        points: x, y, z and a zero.
        order: their rows; and `places` the reverse. Both are for level 0.
        rows, distances: their k nearest places in the level `other`. Distances follow their rows.
        parents: the places in the next level that they are pooled into.
        members, starts: themselves sorted by parent, and where each parent's begin.
    """

    kind: str
    level: int
    other: int = 0
    k: int = 0


@kernel(_nrt=False)
def _arrange(
    points: Any, offsets: Any, clouds: int, order: Any, clusters: Any, links: Any, arranged: Any
) -> None:
    """Fill `links`. A level's `starts` lie where the next level does, plus one a level."""
    levels = (len(offsets) - 1) // clouds
    for level in range(levels - 1, -1, -1):
        first, end = offsets[level * clouds], offsets[(level + 1) * clouds]
        for at in range(first, end):
            links[0, order[at]] = at - first
            for axis in range(3):
                arranged[at, axis] = points[order[at], axis]
            arranged[at, 3] = 0
        last = level == levels - 1
        if not (last or len(clusters)):
            continue
        parents, starts = clouds if last else offsets[(level + 2) * clouds] - end, end + level
        for parent in range(parents + 1):
            links[3, starts + parent] = 0
        cloud = 0
        for at in range(first, end):
            cloud += at == offsets[level * clouds + cloud + 1]
            links[1, at] = cloud if last else links[0, end + clusters[order[at]]]
            links[3, starts + links[1, at]] += 1
        for parent in range(parents):
            links[3, starts + parent + 1] += links[3, starts + parent]
        for at in range(end - 1, first - 1, -1):  # Each parent's end counts down to its start.
            links[3, starts + links[1, at]] -= 1
            links[2, first + links[3, starts + links[1, at]]] = at - first


class Levels:
    """After the last level comes one more, with a row for each cloud.

    Args:
        points: every level's points, the finest first.
        sizes: for each level, the points of each cloud.
        clusters: where levels are pooled, each row's row within the next level.
        pads_with_first: whether a spare slot with no distance takes its cloud's first point.
    """

    def __init__(
        self,
        points: Floats,
        sizes: Sequence[Sequence[int]],
        clusters: Rows = _NO_CLUSTERS,
        pads_with_first: bool = False,
    ) -> None:
        if min(sizes[-1]) < 1:
            raise ValueError("a cloud has too few points to fill the network's levels")
        clouds, bounds = len(sizes[0]), [0, *accumulate(chain(*sizes))]
        self.counts = [*map(sum, sizes), clouds]
        self._points, self._pads_with_first = points, pads_with_first
        self._firsts, self._offsets = bounds[::clouds], np.array(bounds)
        self._order = curve_order(points, self._offsets)
        self._links = np.empty((len(_LINKS), len(points) + clouds + len(sizes)), np.int64)
        self._arranged = np.empty((len(points), 4), np.float32)
        _arrange(points, self._offsets, clouds, self._order, clusters, self._links, self._arranged)

    def find(self, tables: Sequence[Table]) -> list[int]:
        """The tables' addresses, which hold until the next call or this object's end."""
        counts, firsts, clouds = self.counts, self._firsts, self.counts[-1]
        self._nearest = np.empty(sum([counts[level] * k for _, level, _, k in tables]), np.int64)
        free, links, points = address(self._nearest), address(self._links), address(self._arranged)
        found, searches, queries = [], [], 0
        for kind, level, other, k in tables:
            if kind == "points":
                found.append(points + 16 * firsts[level])
            elif kind == "order":
                found.append(address(self._order))
            elif kind in _LINKS:
                first = firsts[level + 1] + level if kind == "starts" else firsts[level]
                found.append(links + 8 * (_LINKS.index(kind) * self._links.shape[1] + first))
            else:
                if kind == "rows":
                    where = other * clouds, level * clouds, clouds, k
                    searches.append((*where, free, 0, self._pads_with_first))
                    queries += counts[level]
                else:
                    searches[-1] = (*searches[-1][:-2], free, False)
                found.append(free)
                free += 8 * counts[level] * k
        cloud = self._points, self._offsets, self._order
        if searches:
            index = build_index(*cloud)
            run_searches(searches, queries, index, self._offsets, *cloud, self._links[0])
        return found
