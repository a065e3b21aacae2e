"""The ways in which users' files differ from a data set's, applied to a labelled shape.

A change keeps the labels with their rows. Rows that it adds are not scored, unless they are parts
of a labelled face, so that a score stays comparable with the clean one.
"""

import io
from dataclasses import replace
from typing import Any

import laspy
import numpy as np
from laspy.vlrs.known import WktCoordinateSystemVlr
from numpy.random import Generator
from numpy.typing import NDArray

from pointserve.geometry import Shape, read
from pointserve.geometry.nearest import nearest_points
from pointserve.geometry.surface import face_centroids, sample_surface
from pointserve.geometry.triangles import triangulate
from pointserve.training.dataset import Labelled
from pointserve.training.remeshing import random_rotation, split_edges

Rows = NDArray[np.int64]

_NOISE = 0.003  # of the radius
_UNEVENNESS = 10  # One end of a dense cloud has this many times the density of the other.
_FOOT = 0.3048
_WKT_IN_FEET = (
    'PROJCS["feet",GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]],PROJECTION["Transverse_Mercator"],'
    f'UNIT["foot",{_FOOT}]]'
)


def _turned(file: Labelled, turn: NDArray[np.float64]) -> Labelled:
    shape = file.shape
    normals = None if shape.normals is None else shape.normals @ turn
    return file._replace(shape=replace(shape, points=shape.points @ turn, normals=normals, up=None))


def stand_up(file: Labelled, random: Generator, up: str, onto: str, spin: bool) -> Labelled:
    """Turn the up axis onto another, and perhaps spin the shape about it."""
    angle = random.uniform(0, 2 * np.pi) if spin else 0.0
    cos, sin = np.cos(angle), np.sin(angle)
    to_z, from_z = (np.roll(np.eye(3), 2 - "xyz".index(axis), axis=1) for axis in (up, onto))
    return _turned(file, to_z @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ from_z.T)


def rotate(file: Labelled, random: Generator) -> Labelled:
    return _turned(file, random_rotation(random))


def rescale(file: Labelled, random: Generator) -> Labelled:
    points = file.shape.points * random.choice([0.001, 0.0254, 39.37, 1000])
    origin = random.normal(0, 100, 3) * np.nanstd(points)
    return file._replace(shape=replace(file.shape, points=points + origin, units=None))


def _vertex_rows(file: Labelled, rows: Rows, **changes: Any) -> Labelled:
    """A shape of these rows of the file. The changes must see to its faces."""
    shape = file.shape
    columns = {name: getattr(shape, name) for name in ("points", "colors", "normals", "skipped")}
    columns = {name: values[rows] for name, values in columns.items() if values is not None}
    columns["fields"] = {name: values[rows] for name, values in shape.fields.items()}
    labels = file.labels[rows] if file.on == "points" else file.labels
    return file._replace(shape=replace(shape, **{**columns, **changes}), labels=labels)


def _remeshed(file: Labelled, rows: Rows, triangles: Rows, faces: Rows) -> Labelled:
    """Vertices copied from `rows`, and triangles over them that are parts of `faces`."""
    offsets = np.arange(0, triangles.size + 1, 3)
    file = _vertex_rows(file, rows, face_vertices=triangles.ravel(), face_offsets=offsets)
    return file._replace(labels=file.labels[faces]) if file.on == "faces" else file


def _with_new_points(file: Labelled, points: NDArray[np.float64]) -> Labelled:
    """Its last rows moved to these places, and no longer scored."""
    first = len(file.shape.points) - len(points)
    file.shape.points[first:] = points
    if file.on == "points":
        file.labels[first:] = -1
    return file


def _reordered(file: Labelled, order: Rows) -> Labelled:
    if not file.shape.face_count:
        return _vertex_rows(file, order)
    triangles, faces = triangulate(file.shape)
    triangles = np.argsort(order)[triangles]
    by_corner = np.argsort(triangles.min(axis=1), kind="stable")
    return _remeshed(file, order, triangles[by_corner], faces[by_corner])


def sort_rows(file: Labelled, random: Generator) -> Labelled:
    return _reordered(file, np.argsort(file.shape.points[:, random.integers(3)]))


def scan_rows(file: Labelled, random: Generator) -> Labelled:
    """Ring by ring, and round each ring."""
    x, y, z = (file.shape.points - np.nanmean(file.shape.points, axis=0)).T
    rings = np.floor(np.arctan2(z, np.hypot(x, y)) * 32 / np.pi)
    return _reordered(file, np.lexsort((np.arctan2(y, x), rings)))


def subdivide(file: Labelled, random: Generator) -> Labelled:
    for _ in range(2):
        points, (triangles, faces) = file.shape.points, triangulate(file.shape)
        quarters, edges = split_edges(triangles, len(points))
        file = _remeshed(file, np.r_[: len(points), edges[:, 0]], quarters, faces.repeat(4))
        file = _with_new_points(file, points[edges].mean(axis=1))
    return file


def unweld(file: Labelled, random: Generator) -> Labelled:
    triangles, faces = triangulate(file.shape)
    return _remeshed(file, triangles.ravel(), np.arange(triangles.size).reshape(-1, 3), faces)


def _between_neighbours(
    points: NDArray[np.float64], rows: Rows, random: Generator
) -> NDArray[np.float64]:
    """A place in a triangle of each row and two of its six nearest points."""
    cloud = (points - points.mean(axis=0)).astype(np.float32)
    near = nearest_points(cloud, cloud, 7)[0]
    others = near[rows[:, None], random.integers(1, 7, (len(rows), 2))]
    shares = random.dirichlet([1, 1, 1], len(rows))
    return np.einsum("nc,nca->na", shares, points[np.column_stack([rows, others])])


def densify(file: Labelled, random: Generator, count: int) -> Labelled:
    """A noisy cloud of uneven density on the surface, with the rows that are scored among it."""
    shape = file.shape
    source = sample_surface(shape, 4 * count)[0] if shape.face_count else shape.points
    along = source @ random.normal(size=3)
    odds = _UNEVENNESS ** ((along - along.min()) / np.ptp(along))
    rows = random.choice(len(source), count, p=odds / odds.sum())
    if shape.face_count:
        scored = face_centroids(shape) if file.on == "faces" else shape.points
        file = file._replace(shape=Shape(scored, up=shape.up), on=file.on and "points")
        added, rows = source[rows], np.zeros_like(rows)
    else:
        added = _between_neighbours(source, rows, random)
    file = _with_new_points(_vertex_rows(file, np.r_[: len(file.shape.points), rows]), added)
    points = file.shape.points
    points += random.normal(0, _NOISE * np.linalg.norm(np.ptp(points, axis=0)) / 2, points.shape)
    return _vertex_rows(file, random.permutation(len(points)))


def las_in_feet(file: Labelled, random: Generator) -> Labelled:
    """Written as a LAS file whose coordinate system is in feet, and read again."""
    shape = file.shape
    horizontal, vertical = shape.units or (1.0, 1.0)
    points = shape.points * (horizontal, horizontal, vertical) / _FOOT
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 0.01), points.min(axis=0).round()
    header.global_encoding.wkt = True
    header.vlrs.append(WktCoordinateSystemVlr(_WKT_IN_FEET))
    las, stream = laspy.LasData(header), io.BytesIO()
    las.xyz = points
    las.write(stream)
    stated = read(stream.getvalue())
    return file._replace(shape=replace(shape, points=stated.points, units=stated.units))


def only_coordinates(file: Labelled, random: Generator) -> Labelled:
    return file._replace(shape=replace(file.shape, fields={}))


def add_strays(file: Labelled, random: Generator) -> Labelled:
    """Twenty points from 50 to 1,000 m above or below the scan."""
    points = file.shape.points
    rows = random.integers(len(points), size=20)
    metres = random.uniform(50, 1000, len(rows)) * random.choice([-1, 1], len(rows))
    strays = points[rows] + np.outer(metres / (file.shape.units or (1, 1))[1], [0, 0, 1])
    return _with_new_points(_vertex_rows(file, np.r_[: len(points), rows]), strays)
