"""Draws for object models: shapes changed at random, then prepared as an upload is."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.frame import Frame
from ..geometry.nearest import nearest_points
from ..geometry.objects import OVERSAMPLING, PreparedObject, visible_points
from ..geometry.prepare import prepare
from ..geometry.samples import Hints
from ..geometry.specs import ObjectPreparation
from .dataset import Dataset, Labelled
from .draws import NO_CLASS, Drawn
from .recipe import ObjectRecipe, Recipe
from .shelf import Shelf

_NOISY_SHARE, _MOST_NOISE = 0.25, 0.01  # of the draws; in radii
_SIDEWAYS_SHARE = 0.16


@dataclass(frozen=True, eq=False)
class Cloud:
    """A training shape, normalized with Z up. `labels` has one entry, or one for each point."""

    points: NDArray[np.float32]
    labels: NDArray[np.int64]


class ObjectDraws:
    """As many draws an epoch as there are shapes."""

    def __init__(self, dataset: Dataset, recipe: Recipe, scratch: Path) -> None:
        assert isinstance(recipe.preprocessing, ObjectPreparation)
        self._spec, self._recipe = recipe.preprocessing, recipe
        self._clouds = Shelf[Cloud](scratch)
        dataset.read_each(self._keep)
        sizes = Counter(example.class_ids for example in dataset.examples)
        weights = [sizes[each.class_ids] ** -recipe.objects.balance for each in dataset.examples]
        self._running_weight = np.cumsum(weights)

    def _keep(self, file: Labelled) -> None:
        """Keep a bounded number of a file's points."""
        most, shape, labels = 2 * OVERSAMPLING * self._spec.points, file.shape, file.labels
        prepare(shape, self._spec)  # Refuses now what would stop training later.
        points, rows, on_surface = visible_points(shape, most)
        kept = np.random.default_rng(self._recipe.seed).permutation(len(points))[:most]
        points, rows = points[kept], rows[kept]
        if file.on is not None:
            if file.on == "faces" and not on_surface:
                raise InputError("needs_mesh", "its labels are on faces that have no area")
            if file.on == "points" and on_surface:
                rows = _nearest_vertices(shape, points)
            labels = labels[rows]
        self._clouds.append(Cloud(Frame.around(points, self._recipe.up).normalize(points), labels))

    def __len__(self) -> int:
        return len(self._clouds)

    def draw(self, index: int, random: np.random.Generator) -> Drawn:
        spec, changes = self._spec, self._recipe.objects
        place = (index + random.random()) / len(self) * self._running_weight[-1]
        cloud = self._clouds[int(np.searchsorted(self._running_weight, place))]
        count = OVERSAMPLING * spec.points
        if random.random() < changes.sparse_share:
            count = int(random.integers(spec.min_points, spec.points + 1))
        kept = random.permutation(len(cloud.points))[:count]
        points = _warp(cloud.points[kept], changes.warp, random) @ _random_pose(changes, random)
        if random.random() < _NOISY_SHARE:
            points += random.normal(0, random.uniform(0, _MOST_NOISE), points.shape)
        # An upright model learns to tell a shape on its side, and any other to label it.
        on_its_side = random.random() < (_SIDEWAYS_SHARE if spec.upright else 0.5)
        if on_its_side:
            points = points[:, [2, 0, 1] if spec.upright and random.random() < 0.5 else [1, 2, 0]]
        try:
            seen = PreparedObject(Shape(points), spec, Hints(up="z"))
        except InputError:  # Thinning and rounding left too few distinct points.
            kept, on_its_side = np.arange(len(cloud.points)), False
            seen = PreparedObject(Shape(cloud.points.astype(np.float64)), spec, Hints(up="z"))
        labels = cloud.labels if len(cloud.labels) == 1 else cloud.labels[kept[seen.rows]]
        if on_its_side and spec.upright:
            labels = np.full_like(labels, NO_CLASS)
        return seen.sample, labels


def _nearest_vertices(shape: Shape, points: NDArray[np.float64]) -> NDArray[np.int64]:
    frame = Frame.around(points)
    vertices, rows, _ = visible_points(Shape(shape.points), 0)
    sources, queries = frame.normalize(vertices), frame.normalize(points)
    return rows[nearest_points(sources, queries, 1)[0][:, 0]]


def _warp(
    points: NDArray[np.float32], amount: float, random: np.random.Generator
) -> NDArray[np.float32]:
    """Swell and narrow a shape along its height, and lengthen some stretches of it."""
    if not amount:
        return points
    rates, phases = random.uniform(2, 6, 2), random.uniform(0, 2 * np.pi, 2)
    waves = random.uniform(0, amount, 2) * np.sin(points[:, 2:] * rates + phases)
    widths, heights = np.exp(waves[:, :1]), 2 * waves[:, 1:] / rates[1]
    return np.hstack([points[:, :2] * widths, points[:, 2:] + heights], dtype=np.float32)


def _random_pose(changes: ObjectRecipe, random: np.random.Generator) -> NDArray[np.float64]:
    """Stretch, then spin about the vertical."""
    scales = np.exp(random.uniform(-changes.stretch, changes.stretch, 3))
    if changes.mirror:
        scales[0] *= random.choice([-1, 1])
    angle = random.uniform(0, 2 * np.pi)
    if random.random() < 0.5:  # Most files are square to their axes, also when on their side.
        angle -= angle % (np.pi / 2)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.diag(scales) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
