"""Writes a network on neighbours as one CPU program, which takes the place of a hundred op calls.

A `Writer`'s methods stand for the ops of their names. Weights are packed once.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from .attention import AttentionWeights
from .checks import MAX_ROWS, check_offsets, check_tensor
from .cpu import attention, grids, grouped, grouping, panels, sampling
from .cpu.blocks import whole
from .cpu.levels import Levels, Table
from .cpu.program import Draft, Program, address
from .cpu.program import Value as Value
from .grouped import GroupedWeights

FindLevels = Callable[[Tensor, Tensor], Levels]  # given points and offsets

_numbers = itertools.count()
_living: "weakref.WeakValueDictionary[int, NetworkProgram]" = weakref.WeakValueDictionary()


def _array(tensor: Tensor) -> NDArray[Any]:
    return np.ascontiguousarray(tensor.numpy(force=True))


def sampled_levels(
    depth: int, rate: int, pads_with_first: bool, points: Tensor, offsets: Tensor
) -> Levels:
    """Levels that each keep one point in `rate`. All are starts of the first one's picks."""
    cloud, bounds = _array(points), _array(offsets)
    spans = list(itertools.pairwise(bounds.tolist()))
    sizes = [[(stop - start) // rate**level for start, stop in spans] for level in range(depth)]
    kept = [0, *itertools.accumulate(sizes[1])]
    picked = cloud.take(sampling.farthest_point_sample(cloud, bounds, np.array(kept)), axis=0)
    later = [
        picked[start : start + size]
        for level in sizes[1:]
        for start, size in zip(kept, level, strict=False)
    ]
    return Levels(np.concatenate([cloud, *later]), sizes, pads_with_first=pads_with_first)


def pooled_levels(sides: Sequence[float], points: Tensor, offsets: Tensor) -> Levels:
    """Levels of the mean points of the occupied cells of grids with these sides."""
    return Levels(*grids.pool(_array(points), _array(offsets), sides))


class NetworkProgram:
    """What `run_program` runs by its `number`, for as long as this object lives."""

    def __init__(self, draft: Draft, width: int, classes: int, find_levels: FindLevels) -> None:
        self._program, self._find_levels = Program(draft), find_levels
        self._tables = [
            name for name in draft.names if isinstance(name, Table)
        ]  # all but the first
        self._width, self._classes = width, classes
        self.number = next(_numbers)
        _living[self.number] = self

    def __deepcopy__(self, _: Any) -> "NetworkProgram":
        return self  # It never changes, and a copy would have the original's addresses.

    def __reduce__(self) -> Any:
        raise TypeError("a model cannot be pickled; load it in each process")

    def __call__(self, points: Tensor, features: Tensor, offsets: Tensor) -> Tensor:
        # Checked even under TorchScript, since the kernels go by raw addresses.
        check_tensor("points", points, (None, 3))
        count = points.shape[0]
        check_tensor("features", features, (count, self._width))
        if not check_offsets("offsets", offsets, None, count) or count > MAX_ROWS // 8:
            raise ValueError(f"a batch must hold a cloud, and at most {MAX_ROWS // 8} points")
        levels = self._find_levels(points, offsets)
        columns = _array(features)
        logits = self._program(levels.counts, [address(columns), *levels.find(self._tables)])
        return torch.from_numpy(np.ascontiguousarray(logits[:, : self._classes]))


def run_program(points: Tensor, features: Tensor, offsets: Tensor, number: int) -> Tensor:
    """A whole network's logits for a packed batch on the CPU. Its twin is the network itself."""
    return torch.ops.pointserve.run_program(points, features, offsets, number)


_library = torch.library.Library("pointserve", "FRAGMENT")
_library.define("run_program(Tensor points, Tensor features, Tensor offsets, int number) -> Tensor")
_library.impl("run_program", lambda *inputs: _living[inputs[3]](*inputs[:3]), "CPU")


class Writer:
    """A map is a matrix whose last row is the bias. Level 0 is the finest."""

    def __init__(self) -> None:
        self._draft = Draft()
        self._width = 0

    def _table(self, kind: str, level: int, other: int = 0, k: int = 0) -> Value:
        return self._draft.given(Table(kind, level, other, k), level, 4 * (kind == "points"))

    def features(self, width: int) -> Value:
        """The network's input."""
        self._width = width
        inputs = self._draft.given("features", 0), self._table("order", 0)
        return self._draft.add(grouping.take_step(width, width), 0, *inputs, gathers=1)

    def with_coordinates(self, features: Value) -> Value:
        """The points' coordinates, and then the input."""
        moves = torch.eye(3 + features.width)
        of_points, of_features = (pad(part, (0, 0, 0, 1)) for part in (moves[:3], moves[3:]))
        placed = self.linear(self._table("points", 0), of_points)
        return self.linear(features, of_features, residual=placed)

    def linear(
        self, features: Value, matrix: Tensor, relu: bool = False, residual: Value | None = None
    ) -> Value:
        columns = whole(matrix.shape[1])
        if len(matrix) - 1 > features.width or (residual and residual.width != columns):
            raise ValueError(f"a map of shape {tuple(matrix.shape)} does not fit its inputs")
        step = panels.linear_step(_array(matrix), features.width, relu, residual is not None)
        return self._draft.add(step, features.level, features, residual or features)

    def vector_attention(
        self, features: Value, to_qkv: Tensor, k: int, weights: AttentionWeights
    ) -> Value:
        level = features.level
        qkv = self.linear(features, torch.from_numpy(attention.spaced(_array(to_qkv))))
        tables = self._table("points", level), self._table("rows", level, level, k)
        step = attention.attention_step(k, *map(_array, weights))
        return self._draft.add(step, level, qkv, *tables, gathers=2)

    def grouped_attention(
        self,
        values: Value,
        keys: Value,
        queries: Value,
        k: int,
        found: int,
        weights: GroupedWeights,
    ) -> Value:
        """Attends to the first k of the `found` neighbours that the level is searched for."""
        level = values.level
        step = grouped.grouped_step(k, (values.width, keys.width, found), *map(_array, weights))
        points, rows = self._table("points", level), self._table("rows", level, level, found)
        return self._draft.add(step, level, values, keys, points, queries, rows, gathers=3)

    def pool_neighbours(self, features: Value, position: Tensor, k: int) -> Value:
        finer, level = features.level, features.level + 1
        points = self._table("points", finer), self._table("points", level)
        step, rows = grouping.pool_step(_array(position), k), self._table("rows", level, finer, k)
        return self._draft.add(step, level, features, *points, rows, gathers=2)

    def pool_clusters(self, features: Value, mean: bool = False) -> Value:
        """The maximum or mean of each cluster. Those of the last level are the clouds."""
        tables = (self._table(kind, features.level) for kind in ("members", "starts"))
        step = grouping.reduce_step(features.width, mean)
        return self._draft.add(step, features.level + 1, features, *tables, gathers=1)

    def interpolate(self, coarse: Value, base: Value) -> Value:
        """`base`, plus what the three nearest rows of the next level give."""
        level, step = base.level, grouping.interpolate_step(base.width, 3, adds=True)
        tables = (self._table(kind, level, coarse.level, 3) for kind in ("rows", "distances"))
        return self._draft.add(step, level, coarse, *tables, base, gathers=1)

    def unpool(self, coarse: Value, base: Value | None = None) -> Value:
        """Each row gets its cluster's, plus `base`."""
        level = coarse.level - 1
        step = grouping.interpolate_step(coarse.width, 1, adds=base is not None, weighs=False)
        parents = self._table("parents", level)
        return self._draft.add(step, level, coarse, parents, parents, base or coarse, gathers=1)

    def finish(self, logits: Value, classes: int, find_levels: FindLevels) -> NetworkProgram:
        """Call this on the last value written."""
        if logits.level == 0:  # back into the caller's order
            step = grouping.take_step(logits.width, classes)
            self._draft.add(step, 0, logits, self._table("places", 0), gathers=1)
        return NetworkProgram(self._draft, self._width, classes, find_levels)
