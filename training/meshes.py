"""Draws for models whose tokens are faces: changed copies of each mesh, in any rotation."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..geometry import Shape
from ..geometry.carry import nearest_rows, targets
from ..geometry.frame import Frame
from ..geometry.meshes import PreparedMesh, triangle_shape
from ..geometry.samples import Hints, On, Sample
from ..geometry.simplify import WELD
from ..geometry.specs import MeshPreparation
from .dataset import Dataset, Labelled
from .draws import Drawn
from .recipe import Recipe
from .remeshing import deform, join, random_rotation, refine
from .shelf import Shelf

_REACH = 0.06  # The widest gap that is joined, in roots of the surface's area.


class _Copy(NamedTuple):
    sample: Sample
    labels: NDArray[np.int64]
    vertices: NDArray[np.float32]


def _copy(seen: PreparedMesh, shape: Shape, on: On | None, labels: NDArray[np.int64]) -> _Copy:
    """Each triangle takes the label of its face or, failing that, of the nearest labelled row."""
    if on == "faces" and seen.faces is not None:
        labels = labels[seen.faces]
    elif on is not None:
        places, usable = targets(shape, on)
        nearest = nearest_rows(seen.frame.normalize(places[usable]), seen.sample.points, WELD)
        labels = labels[usable][nearest]
    return _Copy(seen.sample, labels, seen.mesh.vertices)


class MeshDraws:
    """One of each mesh's copies an epoch. Angles and signatures do not change as it turns."""

    def __init__(self, dataset: Dataset, recipe: Recipe, scratch: Path) -> None:
        assert isinstance(recipe.preprocessing, MeshPreparation)
        self._spec, self._changes = recipe.preprocessing, recipe.meshes
        self._copies = Shelf[_Copy](scratch)
        self._random = np.random.default_rng(recipe.seed)
        dataset.read_each(self._keep)

    def _keep(self, file: Labelled) -> None:
        seen = PreparedMesh(file.shape, self._spec, Hints())
        plain = _copy(seen, file.shape, file.on, file.labels)
        self._copies.append(plain)
        changes, random, on = self._changes, self._random, file.on and "faces"
        spec = replace(self._spec, faces=max(min(self._spec.faces, seen.slots), 16))
        for _ in range(changes.copies - 1):
            points = deform(seen.mesh, changes.stretch, changes.swell, random)
            triangles, labels = seen.mesh.triangles, plain.labels
            if random.random() < changes.joined_share:
                points = join(points, triangles, random.uniform(0, _REACH), random)
            if random.random() < changes.remeshed_share:
                points, triangles = refine(points, triangles)
                labels = labels.repeat(4) if on else labels
            shape = triangle_shape(points, triangles)
            self._copies.append(_copy(PreparedMesh(shape, spec, Hints()), shape, on, labels))

    def __len__(self) -> int:
        return len(self._copies) // self._changes.copies

    def draw(self, index: int, random: np.random.Generator) -> Drawn:
        count = self._changes.copies
        sample, labels, vertices = self._copies[index * count + int(random.integers(count))]
        turn = random_rotation(random)
        centroids = Frame.around_box(vertices @ turn).normalize(sample.points @ turn)
        return replace(sample, points=centroids), labels
