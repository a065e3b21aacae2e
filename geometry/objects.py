"""Preparation for object models: the whole shape in the unit ball, thinned to even points."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .carry import interpolate_labels, targets
from .errors import InputError
from .features import FileFeatures
from .frame import Frame
from .heading import upright_views
from .nearest import spread_rows
from .normals import estimate_normals, face_normals, stored_normals
from .patches import patch_rows, patch_shapes
from .rows import left_out, usable_rows
from .samples import Hints, Labels, On, Prepared, Sample
from .shape import Shape
from .specs import ObjectPreparation
from .strays import stray_rows
from .surface import face_means, sample_surface
from .voxels import Voxels

# A mesh is sampled this many times too densely, then thinned just as a dense cloud is.
OVERSAMPLING = 4


def _mostly_loose(shape: Shape) -> bool:
    """Whether it is a cloud with a few faces: their corners would not cover half its vertices."""
    return shape.face_vertices is not None and 2 * len(shape.face_vertices) < len(shape.points)


def visible_points(
    shape: Shape, surface_points: int
) -> tuple[NDArray[np.float64], NDArray[np.int64], bool]:
    """Finite points that stand for a shape, their rows, and whether those are rows of faces."""
    if shape.face_count and not _mostly_loose(shape):
        points, faces = sample_surface(shape, surface_points)
        if len(points):
            return points, faces, True
    usable = usable_rows(shape)
    return shape.points[usable], np.arange(len(shape.points))[usable], False


class PreparedObject(Prepared):
    """One choice of points, whose answers are interpolated to the file's rows.

    Attributes:
        frame: takes the file's coordinates into the unit ball.
        rows: for each point of the sample, its row in the file: a face's for a surface.
    """

    def __init__(self, shape: Shape, spec: ObjectPreparation, hints: Hints) -> None:
        self._shape = shape
        columns = FileFeatures(shape, spec)
        candidates, rows, self._on_surface = visible_points(shape, OVERSAMPLING * spec.points)
        self.notes = [*columns.notes]
        if shape.face_count and not self._on_surface:
            why = "Few vertices are in a face" if _mostly_loose(shape) else "The faces have no area"
            self.notes.append(f"{why}, so the vertices were taken as a point cloud.")
        if not self._on_surface:
            self.notes += left_out(shape, len(rows))
        if len(strays := stray_rows(candidates)):
            candidates, rows = np.delete(candidates, strays, axis=0), np.delete(rows, strays)
            what = "specks of surface" if self._on_surface else f"points ({len(strays)})"
            self.notes.append(f"The network was not shown stray {what} far from the rest.")

        if spec.centre == "mean" and hints.up is None:  # Our own training teaches both Y and Z.
            self.notes.append(f"{spec.up.upper()} was taken to be up; give `up` if it is not.")

        self.frame = Frame.around(candidates, hints.up or spec.up, spec.up)
        points = self.frame.normalize(candidates)
        picks = spread_rows(points, spec.points)
        self._check_count(len(picks), len(points), spec)
        if spec.centre == "mean":
            picks = picks if len(points) > spec.points else np.arange(len(points))
            self.frame = self.frame.about_mean(candidates[picks])
            points = self.frame.normalize(candidates[picks])
        else:
            points = points[picks]
        cells = None
        if spec.voxel_size:
            voxels = Voxels(points, spec.voxel_size)
            self._check_count(len(voxels), len(candidates), spec)
            points, picks, cells = points[voxels.firsts], picks[voxels.firsts], voxels.cells()

        self.rows = rows[picks]
        self.slots = len(points)
        normals = self._normals(points, hints) if "normal" in spec.features else None
        self._points, self._samples = points, []
        self.trusts_certainty = spec.upright
        patches = patch_rows(points, spec.patch_points) if spec.patch_points else None
        for view in upright_views(points, hints.up is None) if spec.upright else [points]:
            features = columns.assemble(view, normals, self._take, "xyz".index(spec.up))
            if patches is not None:
                features = np.hstack([features, patch_shapes(view, patches)])
            self._samples.append(Sample(view, features, cells, np.arange(self.slots)))

    @property
    def sample(self) -> Sample:
        return self._samples[0]

    @property
    def count(self) -> int:
        return len(self._samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples)

    def groups(self) -> Iterator[Sequence[Sample]]:
        yield self._samples

    def carry(self, probabilities: Tensor, on: On) -> Labels:
        places, usable = targets(self._shape, on)
        return interpolate_labels(self._points, probabilities, self.frame, places, usable)

    def _take(self, values: NDArray[np.generic]) -> NDArray[np.generic]:
        """Columns of the file's vertices, at the sample's points."""
        return (face_means(self._shape, values) if self._on_surface else values)[self.rows]

    def _normals(self, points: NDArray[np.float32], hints: Hints) -> NDArray[np.float32]:
        if self._on_surface:
            return face_normals(self._shape)[self.rows][:, self.frame.axes]
        if (stored := stored_normals(self._shape, self.rows)) is not None:
            return stored[:, self.frame.axes]
        if hints.viewpoint is None:
            self.notes.append("Normals were estimated, and turned away from the shape's centre.")
            return -estimate_normals(points, points.mean(axis=0))
        self.notes.append("Normals were estimated, and turned towards the viewpoint.")
        return estimate_normals(points, self.frame.normalize(np.array([hints.viewpoint]))[0])

    def _check_count(self, distinct: int, given: int, spec: ObjectPreparation) -> None:
        if distinct >= spec.min_points:
            return
        needs = f"the model needs at least {spec.min_points} distinct points"
        if distinct == given:
            raise InputError(
                "too_few_points",
                f"{needs}, but the file has {given}; send a denser cloud, or a mesh",
            )
        source = "its surface has" if self._on_surface else f"of the file's {given} there are"
        raise InputError(
            "too_few_points",
            f"{needs}, but {source} only {distinct} that can be told apart at the shape's size; "
            "look for repeated points, or for a piece far from the rest",
        )
