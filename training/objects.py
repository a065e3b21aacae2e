"""Draws for object models: shapes changed at random, then prepared as an upload is."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.frame import Frame
from ..geometry.objects import OVERSAMPLING, PreparedObject, visible_points
from ..geometry.prepare import prepare
from ..geometry.samples import Hints
from ..geometry.specs import ObjectPreparation
from ..models.validation import Record
from ..ops import knn
from .dataset import Dataset, Labelled
from .draws import Drawn
from .shelf import Shelf

if TYPE_CHECKING:
    from .recipe import Recipe


class ObjectRecipe(Record):
    """A recipe's `[objects]` table.

    Attributes:
        stretch: each axis grows or shrinks by up to this, on a log scale.
        sparse_share: the shapes that are thinned below the usual count, as small uploads are.
    """

    stretch: float = 0.2
    sparse_share: float = 0.25


@dataclass(frozen=True, eq=False)
class Cloud:
    """A training shape, normalized with Z up. `labels` has one entry, or one for each point."""

    points: NDArray[np.float32]
    labels: NDArray[np.int64]


class ObjectDraws:
    """Each shape once an epoch."""

    def __init__(self, dataset: Dataset, recipe: "Recipe", scratch: Path) -> None:
        assert isinstance(recipe.preprocessing, ObjectPreparation)
        self._spec, self._recipe = recipe.preprocessing, recipe
        self._clouds = Shelf[Cloud](scratch)
        dataset.read_each(self._keep)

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
        cloud, spec, changes = self._clouds[index], self._spec, self._recipe.objects
        count = OVERSAMPLING * spec.points
        if random.random() < changes.sparse_share:
            count = int(random.integers(spec.min_points, spec.points + 1))
        kept = random.permutation(len(cloud.points))[:count]
        pose = _random_pose(changes.stretch, random)
        try:
            seen = PreparedObject(Shape(cloud.points[kept] @ pose), spec, Hints())
        except InputError:  # Thinning and rounding left too few distinct points.
            kept = np.arange(len(cloud.points))
            seen = PreparedObject(Shape(cloud.points.astype(np.float64)), spec, Hints())
        whole = len(cloud.labels) == 1
        return seen.sample, cloud.labels if whole else cloud.labels[kept[seen.rows]]


def _nearest_vertices(shape: Shape, points: NDArray[np.float64]) -> NDArray[np.int64]:
    frame = Frame.around(points)
    vertices, rows, _ = visible_points(Shape(shape.points), 0)
    sources, queries = (torch.from_numpy(frame.normalize(array)) for array in (vertices, points))
    bounds = torch.tensor([0, len(sources)]), torch.tensor([0, len(queries)])
    return rows[knn(sources, bounds[0], queries, bounds[1], 1)[0][:, 0].numpy()]


def _random_pose(stretch: float, random: np.random.Generator) -> NDArray[np.float64]:
    """Stretch, spin about the vertical and, half the time, lay Z-up over to Y-up. No mirror."""
    angle = random.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle), np.sin(angle)
    pose = np.diag(np.exp(random.uniform(-stretch, stretch, 3)))
    pose = pose @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return pose[:, [1, 2, 0]] if random.random() < 0.5 else pose
