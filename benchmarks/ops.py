"""Sampling a quarter of a cloud, and finding each point's 16 nearest neighbours."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pointserve import ops

from . import peers
from .inputs import KINDS, cloud, size_name
from .race import OURS, Race

SIZES = (1_000, 4_000, 40_000, 200_000)
NEIGHBOURS = 16


def _sample(points: peers.Points, count: int) -> Any:
    bounds = torch.tensor([0, len(points)]), torch.tensor([0, count])
    return ops.farthest_point_sample(torch.from_numpy(points), *bounds).numpy()


def _check_picks(points: peers.Points, answers: dict[str, Any]) -> None:
    ours = answers.pop(OURS)
    for name, answer in answers.items():
        if answer.ndim == 1:  # fpsample starts where it likes, so start there too.
            rolled = np.roll(points, -int(answer[0]), axis=0)
            theirs, expected = points[answer], rolled[_sample(rolled, len(answer))]
        else:
            theirs, expected = answer.astype(np.float32), points[ours]
        shared = {*map(bytes, theirs)} & {*map(bytes, expected)}
        # A near tie may round the other way, which changes a few picks around it.
        if len(shared) < 0.995 * len(ours):
            raise AssertionError(f"{name} shares only {len(shared)} of our {len(ours)} picks")


def _check_neighbours(answers: dict[str, Any]) -> None:
    rows, distances = map(np.asarray, answers.pop(OURS))
    for name, (their_rows, their_distances) in answers.items():
        np.testing.assert_allclose(their_distances, distances, rtol=1e-5, err_msg=name)
        if (their_rows == rows).mean() < 0.999:  # Near ties may swap.
            raise AssertionError(f"{name} finds other neighbours")


def races(sizes: Sequence[int]) -> Iterator[Race]:
    inputs = {f"{size_name(size)} {kind}": cloud(kind, size) for size in sizes for kind in KINDS}
    for name, points in inputs.items():
        count = len(points) // 4
        ways = peers.row_samplers(points, count) | peers.point_samplers(points, count)
        ours, check = partial(_sample, points, count), partial(_check_picks, points)
        yield Race("sampling", name, ours, ways, check, target=3 if len(points) >= 4000 else 1)
    for name, points in inputs.items():
        packed = torch.from_numpy(points), torch.tensor([0, len(points)])
        ours = partial(ops.knn, *packed, *packed, NEIGHBOURS)
        ways = peers.searchers(points, points, NEIGHBOURS)
        yield Race("kNN", name, ours, ways, _check_neighbours, target=2.5)
