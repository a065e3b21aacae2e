"""Points on a mesh: its faces' centroids, and samples spread over its surface."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel
from .arrays import kernel_input
from .errors import InputError
from .shape import Shape
from .triangles import triangulate

# Multiples of these two fill the unit square evenly however many are taken (Roberts' R2 sequence).
_PLASTIC = 1.324717957244746
_STRIDES = np.array([1 / _PLASTIC, 1 / _PLASTIC**2])
# Irrational, so that no sample falls just where two triangles of a regular mesh meet.
_PHASE = 2**0.5 - 1


def polygons(shape: Shape) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The packed corners of a mesh's faces, ready for a kernel. Raises `needs_mesh` for a cloud."""
    if shape.face_vertices is None or shape.face_offsets is None or not shape.face_count:
        raise InputError("needs_mesh", "labels on faces need a mesh, but this file has only points")
    return kernel_input(shape.face_vertices, np.int64), kernel_input(shape.face_offsets, np.int64)


@kernel()
def _means(values: Any, vertices: Any, offsets: Any) -> Any:
    out = np.empty((len(offsets) - 1, values.shape[1]))
    for face in range(len(out)):
        for column in range(values.shape[1]):
            total = 0.0
            for corner in range(offsets[face], offsets[face + 1]):
                total += values[vertices[corner], column]
            out[face, column] = total / (offsets[face + 1] - offsets[face])
    return out


def face_means(shape: Shape, values: NDArray[Any]) -> NDArray[np.float64]:
    """The mean of (N, C) vertex values over each face's corners; NaN for a face with none."""
    return _means(kernel_input(values, np.float64), *polygons(shape))


def face_centroids(shape: Shape) -> NDArray[np.float64]:
    return face_means(shape, shape.points)


@kernel()
def _running_area(points: Any, triangles: Any) -> Any:
    out = np.empty(len(triangles))
    total = 0.0
    for at in range(len(triangles)):
        a, b, c = triangles[at, 0], triangles[at, 1], triangles[at, 2]
        x, y, z = points[a, 0], points[a, 1], points[a, 2]
        ux, uy, uz = points[b, 0] - x, points[b, 1] - y, points[b, 2] - z
        vx, vy, vz = points[c, 0] - x, points[c, 1] - y, points[c, 2] - z
        squared = (uy * vz - uz * vy) ** 2 + (uz * vx - ux * vz) ** 2 + (ux * vy - uy * vx) ** 2
        if np.isfinite(squared):
            total += np.sqrt(squared) / 2
        out[at] = total
    return out


def total_area(points: NDArray[np.floating], triangles: NDArray[np.int64]) -> float:
    area = _running_area(kernel_input(points, np.float64), kernel_input(triangles, np.int64))
    return float(area[-1]) if len(area) else 0.0


@kernel()
def _spread(points: Any, triangles: Any, area: Any, count: int) -> Any:
    """Points at even steps of the running area, and the triangle of each."""
    out, chosen = np.empty((count, 3)), np.empty(count, np.int64)
    at = 0
    for row in range(count):
        step = row + _PHASE
        while at < len(area) - 1 and area[at] < step * (area[-1] / count):
            at += 1
        u, v = step * _STRIDES[0], step * _STRIDES[1]
        u, v = u - np.floor(u), v - np.floor(v)
        if u + v > 1:
            u, v = 1 - u, 1 - v
        for axis in range(3):
            a = points[triangles[at, 0], axis]
            b, c = points[triangles[at, 1], axis], points[triangles[at, 2], axis]
            out[row, axis] = a + u * (b - a) + v * (c - a)
        chosen[row] = at
    return out, chosen


def sample_surface(shape: Shape, count: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Spread points over a mesh in proportion to area, the same way every time.

    Returns (count, 3) points and the face under each; none where the mesh has no area.
    Triangles with a NaN or infinite corner count as having none.
    """
    triangles, face_of_triangle = triangulate(shape)
    mesh = kernel_input(shape.points, np.float64), kernel_input(triangles, np.int64)
    area = _running_area(*mesh)
    if not len(area) or not area[-1]:
        return np.empty((0, 3)), np.empty(0, np.int64)
    points, chosen = _spread(*mesh, area, int(count))
    return points, face_of_triangle[chosen]
