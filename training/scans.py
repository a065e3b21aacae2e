"""Labelled scans kept on disk in blocks, from which the land around any point can be fetched."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.features import find_intensity
from ..geometry.frame import Axis
from ..geometry.prepare import settle_hints
from ..geometry.rows import probe_rows, usable_rows
from ..geometry.samples import Hints
from ..geometry.scale import usual_reach
from ..geometry.scenes import scene_axes
from ..geometry.specs import ScenePreparation
from ..geometry.tiling import Tiling
from .dataset import Labelled
from .shelf import Shelf

# `points` in metres with Z up, `labels`, and those of `color`, `intensity` and `normal` in use.
Columns = dict[str, NDArray[Any]]

_BLOCK_POINTS = 2**14
_DENSITY_NEIGHBOURS = 32
_ANCHORS = 16  # for each class in each block


def scan_points(shape: Shape, up: Axis) -> NDArray[np.float64]:
    """The usable points in metres with Z up. `up` counts where the file does not say."""
    hints, units = settle_hints(shape, Hints(up=shape.up or up))
    axes, factors = scene_axes(hints, units or (1.0, 1.0))
    points = shape.points[usable_rows(shape)][:, axes] * factors
    if not len(points):
        raise InputError("no_points", "it has no usable point")
    return points


def density_of(points: NDArray[np.float64]) -> float:
    """Points a square metre, seen from above, around a usual point."""
    flat = np.zeros((len(points), 3), np.float32)
    probes = probe_rows(len(points))
    for axis in range(2):
        values = points[:, axis] - np.median(points[probes, axis])
        flat[:, axis] = values.clip(-1e9, 1e9)
    count = min(_DENSITY_NEIGHBOURS, len(points))
    reach = usual_reach(flat, count, len(probes))
    if not reach:
        raise InputError("too_few_points", "most of its points are in the same places")
    return count / (math.pi * reach**2)


@dataclass(frozen=True, eq=False)
class Scan:
    """A file's blocks, each a square of shuffled points.

    Attributes:
        corners, first_block: each block's low corner, and the first one's place on the shelf.
        anchors: some labelled points of each class in each block, as x and y.
        anchor_labels, anchor_counts: their classes, and how many points each stands for.
    """

    shelf: Shelf[Columns]
    points: int
    density: float
    side: float
    corners: NDArray[np.float64]
    first_block: int
    anchors: NDArray[np.float64]
    anchor_labels: NDArray[np.int64]
    anchor_counts: NDArray[np.float64]

    def around(
        self, centre: NDArray[np.float64], reach: float, share: float, random: np.random.Generator
    ) -> Columns:
        """A random share of the points within `reach` of a place, and some others."""
        gaps = np.abs(self.corners + self.side / 2 - centre) - self.side / 2
        parts = []
        for block in np.flatnonzero(np.hypot(*gaps.clip(min=0).T) <= reach).tolist():
            columns = self.shelf[self.first_block + block]
            count = len(columns["labels"])
            rows = (np.arange(math.ceil(share * count)) + random.integers(count)) % count
            parts.append(rows_of(columns, rows))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rows_of(columns: Columns, rows: NDArray[np.integer]) -> Columns:
    return {name: values.take(rows, axis=0) for name, values in columns.items()}


def _columns(file: Labelled, spec: ScenePreparation, up: Axis) -> Columns:
    shape, labels, usable = file.shape, file.labels, usable_rows(file.shape)
    if file.on is None:
        raise InputError("wrong_task", "a scene model learns from a label on each point")
    if file.on == "faces":  # A vertex takes the label of one of its faces.
        assert shape.face_offsets is not None
        labels = np.full(len(shape.points), -1)
        labels[shape.face_vertices] = file.labels.repeat(np.diff(shape.face_offsets))
    given = {"color": shape.colors, "intensity": find_intensity(shape), "normal": shape.normals}
    columns = {
        name: values[usable]
        for name, values in given.items()
        if name in spec.features and values is not None
    }
    if "normal" in columns:
        axes, signs = scene_axes(Hints(up=shape.up or up), (1.0, 1.0))
        columns["normal"] = columns["normal"][:, axes] * signs
    return {**columns, "points": scan_points(shape, up), "labels": labels[usable].astype(np.int32)}


def shelve_scan(file: Labelled, spec: ScenePreparation, up: Axis, shelf: Shelf[Columns]) -> Scan:
    columns = _columns(file, spec, up)
    points, first_block = columns["points"], len(shelf)
    density = density_of(points)
    side = math.sqrt(_BLOCK_POINTS / density)
    blocks = Tiling(points[:, 0] / side, points[:, 1] / side, margin=0)
    random = np.random.default_rng(0)
    anchors = [np.empty((0, 4))]
    for number in range(len(blocks)):
        block = rows_of(columns, random.permutation(blocks.rows(number)[0]))
        shelf.append(block)
        for label in np.unique(block["labels"][block["labels"] >= 0]):
            rows = np.flatnonzero(block["labels"] == label)
            places = block["points"][rows[:_ANCHORS], :2]
            facts = np.tile([label, len(rows) / len(places)], (len(places), 1))
            anchors.append(np.hstack([places, facts]))
    table = np.concatenate(anchors)
    return Scan(
        *(shelf, len(points), density, side, np.multiply(blocks.places, side), first_block),
        *(table[:, :2], table[:, 2].astype(np.int64), table[:, 3]),
    )
