"""Draws for scene models: squares of land changed at random, then prepared as a tile is."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.features import FileFeatures
from ..geometry.samples import Hints, Sample
from ..geometry.scenes import PreparedScene
from ..geometry.specs import ScenePreparation
from ..geometry.tiles import tile_sample
from .dataset import Dataset, Labelled
from .draws import Drawn
from .recipe import Recipe
from .scans import Columns, Scan, rows_of, shelve_scan
from .shelf import Shelf

_FEWEST_DRAWS = 64
_LATTICE_SHIFT = 16  # Voxels: the coarsest cell that a feature or a network is likely to have.
_STRAY_SHARE, _STRAY_VOXELS = 0.2, (2, 300)


class SceneDraws:
    """An epoch has as many draws as would cover the scans once.

    Small scans and rare classes are drawn more than their share: in proportion to its root.
    """

    def __init__(self, dataset: Dataset, recipe: Recipe, scratch: Path) -> None:
        assert isinstance(recipe.preprocessing, ScenePreparation)
        self._spec, self._changes = recipe.preprocessing, recipe.scenes
        self._window = self._spec.window / self._spec.scale or math.inf
        # Denser tiles are dealt into thinner samples, so the network never meets more than this.
        self._densest = self._spec.tile_points / self._window**2 or math.inf
        self._scans: list[Scan] = []
        shelf = Shelf[Columns](scratch)

        def keep(file: Labelled) -> None:
            FileFeatures(file.shape, self._spec)  # Refuses now what would stop training later.
            scan = shelve_scan(file, self._spec, recipe.up, shelf)
            if len(scan.anchors):
                self._scans.append(scan)

        dataset.read_each(keep)
        if not self._scans:
            raise InputError("no_points", "no point of the training files has a label")
        covers = np.array([self._draws_to_cover(scan) for scan in self._scans])
        self._count = max(round(covers.sum()), _FEWEST_DRAWS)
        self._scan_odds = np.sqrt(covers) / np.sqrt(covers).sum()
        self._anchor_odds = [_anchor_odds(scan) for scan in self._scans]

    def _side(self, density: float) -> float:
        return min(self._window, math.sqrt(self._changes.points / density))

    def _draws_to_cover(self, scan: Scan) -> float:
        return scan.points / scan.density / self._side(min(scan.density, self._densest)) ** 2

    def __len__(self) -> int:
        return self._count

    def draw(self, index: int, random: np.random.Generator) -> Drawn:
        columns, side = self._crop(random)
        points = columns["points"]
        if self._changes.slope and random.random() < 0.5:
            points[:, 2] += _hills(points, self._changes.slope, self._window, random)
        if self._changes.noise and random.random() < 1 / 3:
            points += random.normal(0, random.uniform(0, self._changes.noise), points.shape)
        if "color" in columns:
            columns["color"] = (columns["color"] * random.uniform(0.85, 1.15)).clip(0, 1)
        shape = Shape(points, columns.get("color"), columns.get("normal"), columns)
        spec, labels = self._spec, columns["labels"].astype(np.int64)
        if spec.tile_size is None:
            seen = PreparedScene(shape, replace(spec, min_points=1), Hints(units=1.0), (1.0, 1.0))
            sample = next(iter(seen))
            rows = np.resize(
                np.arange(len(sample.points)), max(len(sample.points), spec.min_points)
            )
            assert sample.cells is not None
            sample = Sample(
                sample.points[rows], sample.features[rows], sample.cells[rows], sample.slots[rows]
            )
            labels = labels[seen.first_rows[sample.slots]]
        else:
            room = min(spec.window - side * spec.scale, _LATTICE_SHIFT * spec.voxel_size)
            places = points * spec.scale
            places[:, :2] += side * spec.scale / 2 + random.uniform(0, max(room, 0), 2)
            if random.random() < _STRAY_SHARE:
                _add_strays(places, labels, spec.voxel_size, random)
            rows = np.resize(np.arange(len(places)), max(len(places), spec.min_points))
            sample = tile_sample(places[rows], rows, len(places), spec, FileFeatures(shape, spec))
            labels = labels[rows]
        labels[random.permutation(len(labels))[self._changes.labelled :]] = -1
        return sample, labels

    def _crop(self, random: np.random.Generator) -> tuple[Columns, float]:
        """A turned, scaled and thinned square, and its side. A sensor stays at the origin."""
        changes = self._changes
        number = random.choice(len(self._scans), p=self._scan_odds)
        scan = self._scans[number]
        anchor = scan.anchors[random.choice(len(scan.anchors), p=self._anchor_odds[number])]
        wide, tall = np.exp(random.uniform(-changes.stretch, changes.stretch, 2))
        if random.random() < changes.shrink_share:
            factor = changes.smallest ** random.random()
            wide, tall = wide * factor, tall * factor ** random.uniform(0, 1.3)

        full = density = scan.density / wide**2
        if density > self._densest:
            density = self._densest * random.uniform(0.5, 1)
        if random.random() < changes.thin_share:
            density *= min((changes.sparsest or density / 4) / density, 1) ** random.random()
        side = self._side(density)
        shift = random.uniform(-side / 4, side / 4, 2)
        reach = (side / math.sqrt(2) + math.hypot(*shift)) / wide
        columns = scan.around(anchor, reach, density / full, random)

        angle = random.uniform(0, 2 * np.pi)
        cos, sin = np.cos(angle), np.sin(angle)
        hand = -1 if changes.mirror and random.random() < 0.5 else 1
        turn = np.array([[cos * hand, sin, 0], [-sin * hand, cos, 0], [0, 0, 1]])
        pose, centre = turn * (wide, wide, tall), np.array([*anchor, 0])
        points = (columns["points"] - centre) @ pose - (*shift, 0)
        spans = np.maximum(np.abs(points[:, 0]), np.abs(points[:, 1]))
        # Where a scan is far denser than is usual for it, the square gives way.
        most = min(2 * changes.points, len(spans)) - 1
        limit = max(min(side / 2, np.partition(spans, most)[most]), spans.min())
        inside = np.flatnonzero(spans <= limit)[: most + 1]
        if self._spec.frame == "sensor":
            points += centre @ pose + (*shift, 0)
        columns = rows_of(columns | {"points": points}, inside)
        if "normal" in columns:
            columns["normal"] = columns["normal"] @ (turn / (wide, wide, tall))
        return columns, side


def _anchor_odds(scan: Scan) -> NDArray[np.float64]:
    totals = np.bincount(scan.anchor_labels, scan.anchor_counts)
    odds = scan.anchor_counts / np.sqrt(totals[scan.anchor_labels])
    return odds / odds.sum()


def _hills(
    points: NDArray[np.float64], slope: float, window: float, random: np.random.Generator
) -> NDArray[np.float64]:
    """The height of a tilted plane with one long wave on it, at each point."""
    steepness = slope * random.exponential()
    tilt, across = random.normal(0, 0.7, (2, 2))
    length = min(window, 1e3) * random.uniform(0.1, 0.4)  # of a radian
    wave = np.sin(points[:, :2] @ across / length + random.uniform(0, 2 * np.pi))
    return steepness * (points[:, :2] @ tilt + 0.7 * length * wave)


def _add_strays(
    places: NDArray[np.float64],
    labels: NDArray[np.int64],
    voxel: float,
    random: np.random.Generator,
) -> None:
    rows = random.integers(len(places), size=random.integers(1, 5))
    nearest, farthest = np.log(_STRAY_VOXELS)
    distances = voxel * np.exp(random.uniform(nearest, farthest, len(rows)))
    places[rows, 2] += distances * random.choice([-1, 1], len(rows))
    labels[rows] = -1
