"""Preparation for models whose tokens are faces: a clean copy of the mesh at their resolution."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .carry import average_labels, copy_labels, nearest_rows, spread_labels, targets
from .errors import InputError
from .face_angles import face_angles
from .frame import Frame
from .rows import Rows, finite_rows
from .samples import Hints, Labels, On, Prepared, Sample
from .shape import Shape
from .signatures import heat_signatures
from .simplify import WELD, Mesh, reduce_mesh
from .specs import MeshPreparation
from .surface import sample_surface, total_area
from .triangles import triangulate

_ANCHORS_A_FACE = 4  # Points spread over the simplified surface, to find what lies near the file's.


def triangle_shape(vertices: NDArray[np.floating], triangles: NDArray[np.int64]) -> Shape:
    return Shape(
        vertices.astype(np.float64),
        face_vertices=triangles.ravel(),
        face_offsets=np.arange(0, triangles.size + 1, 3),
    )


class PreparedMesh(Prepared):
    """One sample, with a point for each triangle of the copy.

    Attributes:
        frame: takes the file's coordinates to the sample's.
        mesh: the copy.
        faces: the file's face of each triangle, or None if the copy is simplified.
    """

    def __init__(self, shape: Shape, spec: MeshPreparation, hints: Hints) -> None:
        self._shape = shape
        if not shape.face_count:
            raise InputError("needs_mesh", "the model reads faces, but the file has only points")
        triangles, faces = triangulate(shape)
        if not isinstance(finite_rows(shape.points), slice):
            finite = np.isfinite(shape.points.sum(axis=1))[triangles].all(axis=1)
            triangles, faces = triangles[finite], faces[finite]
        used = np.zeros(len(shape.points), bool)
        used[triangles] = True
        # A vertex in no triangle may be anywhere, or nowhere.
        points, corners = shape.points, triangles
        if not used.all():
            points, corners = points[used], (used.cumsum() - 1)[triangles]
        self.frame = Frame.around_box(points, hints.up or "z")
        self.mesh, rows = reduce_mesh(Mesh(self.frame.normalize(points), corners), spec.faces)
        self._area = total_area(*self.mesh)
        if not self._area:
            raise InputError("needs_mesh", "the model reads faces, but the file's have no area")

        self.slots = len(self.mesh.triangles)
        self.faces = None if rows is None else faces[rows]
        self.notes = []
        if rows is None:
            self.notes.append(f"The model saw a copy simplified to {self.slots} triangles.")
        elif 2 * self.slots < spec.faces:
            self.notes.append(
                f"The mesh has {self.slots} triangles, but the model learnt from {spec.faces}."
            )
        features, neighbours = face_angles(self.mesh)
        if spec.signatures:
            features = np.hstack([features, heat_signatures(self.mesh, spec.signatures)])
        a, b, c = self.mesh.vertices.astype(np.float64)[self.mesh.triangles.T]
        centroids = ((a + b + c) / 3).astype(np.float32)
        self.sample = Sample(centroids, features, neighbours, np.arange(self.slots))

    def __iter__(self) -> Iterator[Sample]:
        yield self.sample

    def carry(self, probabilities: Tensor, on: On) -> Labels:
        places, usable = targets(self._shape, on)
        if self.faces is None:
            return copy_labels(probabilities, self._nearest_triangles(places, usable))
        if on == "points":
            return self._carry_to_vertices(probabilities, usable)
        # A face takes the mean of its own triangles. One with none, being a repeat of another or
        # having no area, takes the nearest.
        sizes = np.bincount(self.faces, minlength=len(places))
        labels, confidence = average_labels(
            probabilities, self.sample.slots, np.append(0, sizes.cumsum())
        )
        rest = np.arange(len(places))[usable][sizes[usable] == 0]
        if len(rest):
            nearest = self._nearest_triangles(places, rest)[rest]
            labels[rest], confidence[rest] = copy_labels(probabilities, nearest)
        return labels, confidence

    def _carry_to_vertices(self, probabilities: Tensor, usable: Rows) -> Labels:
        """Each takes the mean of the triangles around the nearest vertex of the copy."""
        vertices, triangles = self.mesh
        around = np.argsort(triangles.ravel(), kind="stable") // 3
        offsets = np.append(0, np.bincount(triangles.ravel()).cumsum())
        queries = self.frame.normalize(self._shape.points[usable])
        nearest = np.full(len(self._shape.points), -1)
        nearest[usable] = nearest_rows(vertices, queries, WELD)
        return spread_labels(average_labels(probabilities, around, offsets), nearest)

    def _nearest_triangles(self, places: NDArray[np.float64], usable: Rows) -> NDArray[np.int64]:
        """The copy's triangle nearest to each place, or -1 for a place that is not usable."""
        spread, under = sample_surface(triangle_shape(*self.mesh), _ANCHORS_A_FACE * self.slots)
        anchors = np.concatenate([self.sample.points, spread], dtype=np.float32)
        spacing = (self._area / len(anchors)) ** 0.5
        nearest = nearest_rows(anchors, self.frame.normalize(places[usable]), spacing / 2)
        slots = np.full(len(places), -1)
        slots[usable] = np.concatenate([self.sample.slots, under])[nearest]
        return slots
