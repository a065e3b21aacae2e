"""The networks' peers: the same weights in plain PyTorch modules, on other libraries' ops."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, ClassVar
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from pointserve import ops
from pointserve.models.networks import Network

from . import peers

_exact_sample = ops.farthest_point_sample


def _clouds(offsets: Tensor) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(offsets.tolist())]


def _shifted(rows: Any, first: int) -> Tensor:
    rows = torch.from_numpy(rows.astype(np.int64, copy=False))
    return rows + first if first else rows


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


class Plain:
    """Runs an unfused network on packed clouds, with whichever peer op is fastest at each size."""

    _fastest: ClassVar[dict[tuple[int, ...], str]] = {}

    def __init__(self, network: Network) -> None:
        self._network = network.eval()

    def __call__(
        self,
        points: Tensor,
        features: Tensor,
        offsets: Tensor,
        cells: Tensor | None = None,
        *,
        exact_picks: bool = False,
    ) -> Tensor:
        with self.peer_ops(exact_picks), torch.inference_mode():
            return self._layers(features, self._network.plan(points, offsets, cells))

    def peer_ops(self, exact_picks: bool = False) -> AbstractContextManager[Any]:
        """While this is open, `ops` samples and searches with the peers.

        fpsample cannot start at the first point, so compare answers with `exact_picks`.
        """
        sample = self._sample_exactly if exact_picks else self._sample
        return patch.multiple(ops, farthest_point_sample=sample, knn=self._knn)

    def _layers(self, features: Tensor, plan: list[Any]) -> Tensor:
        return self._network.layers(features, plan)

    def _run_fastest(self, sizes: tuple[int, ...], ways: dict[str, Callable[[], Any]]) -> Any:
        def seconds(name: str) -> float:
            start = time.perf_counter()
            ways[name]()
            return time.perf_counter() - start

        if sizes not in self._fastest:
            self._fastest[sizes] = min(ways, key=lambda name: min(seconds(name), seconds(name)))
        return ways[self._fastest[sizes]]()

    def _sample(self, points: Tensor, offsets: Tensor, sample_offsets: Tensor) -> Tensor:
        picks = []
        for own, wanted in zip(_clouds(offsets), _clouds(sample_offsets), strict=True):
            cloud, count = points[own].numpy(), wanted.stop - wanted.start
            rows = self._run_fastest((len(cloud), count), peers.row_samplers(cloud, count))
            picks.append(_shifted(rows, own.start))
        return _joined(picks)

    def _sample_exactly(self, *arguments: Tensor) -> Tensor:
        self._sample(*arguments)  # So that no timed call has to find the fastest way.
        return _exact_sample(*arguments)

    def _knn(
        self, points: Tensor, offsets: Tensor, queries: Tensor, query_offsets: Tensor, k: int
    ) -> tuple[Tensor, Tensor]:
        pairs = zip(_clouds(offsets), _clouds(query_offsets), strict=True)
        found = [self._search(points[own], queries[asked], k, own.start) for own, asked in pairs]
        return _joined([rows for rows, _ in found]), _joined([lengths for _, lengths in found])

    def _search(self, points: Tensor, queries: Tensor, k: int, first: int) -> tuple[Tensor, Tensor]:
        found = min(k, len(points))
        ways = peers.searchers(points.numpy(), queries.numpy(), found)
        rows, distances = self._run_fastest((len(points), len(queries), k), ways)
        rows = _shifted(rows, first).view(-1, found)
        distances = torch.from_numpy(distances).float().view(-1, found)
        if found == k:
            return rows, distances
        pad = nn.functional.pad
        return pad(rows, (0, k - found), value=-1), pad(distances, (0, k - found), value=torch.inf)
