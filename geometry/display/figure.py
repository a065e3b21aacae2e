"""What is drawn of a shape: few enough points, in a frame where float32 is precise."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..frame import Axis
from ..samples import On
from ..shape import Shape
from ..surface import face_centroids, face_means
from ..triangles import triangulate
from .pose import eye_direction, guess_up, is_flat

MAX_POINTS = 2_000_000
_TRIANGLES_A_POINT = 2  # as in a closed mesh
_PROBES = 4096  # points that stand for the shape
_TRIMMED = 0.01  # of them, at each end of each axis, to give the box of its bulk
_REACH = 2  # A point further from that box than this many of its longest side is a stray.
_FARTHEST = 1e6  # Radii. Keeps a stray finite in float32.
_METRES_A_DEGREE = 111_320


@dataclass(frozen=True, eq=False)
class Figure:
    """A mesh or a cloud to draw. `origin + points * scale` are the file's coordinates.

    Attributes:
        points: (N, 3), finite, and in the unit ball but for strays.
        colors: (N, 3), the file's own, or None.
        triangles: (T, 3) rows of `points`; None for a cloud, or a mesh that is too large.
        on: whether `rows` belongs to the `points` or, for "faces", to the `triangles`.
        rows: the file's row, a vertex or a face, whose label each of those takes.
        thinned: whether points or triangles were left out to keep within the limit.
        extent: the half sides of the box, around 0, that holds all but the strays.
        is_scene: whether it is a place, which is seen from above, and not an object.
        eye: the direction from which it is first seen.
    """

    points: NDArray[np.float32]
    colors: NDArray[np.uint8] | None
    triangles: NDArray[np.int32] | None
    on: On
    rows: NDArray[np.int64]
    thinned: bool
    origin: NDArray[np.float64]
    scale: NDArray[np.float64]
    extent: NDArray[np.float64]
    up: Axis
    is_scene: bool
    eye: NDArray[np.float64]


def figure_of(
    shape: Shape,
    on: On = "points",
    up: Axis | None = None,
    *,
    is_scene: bool = False,
    as_cloud: bool = False,
    limit: int = MAX_POINTS,
) -> Figure:
    """`on` is what the labels belong to. Without `up`, that of an object is guessed."""
    is_mesh, points, colors = shape.face_count > 0, shape.points, shape.colors
    too_large = len(points) > limit or _triangle_count(shape) > _TRIANGLES_A_POINT * limit
    triangles = faces = None
    if is_mesh and not (too_large or as_cloud):
        corners, faces = triangulate(shape)
        triangles = corners.astype(np.int32)
    if on == "faces" and triangles is None:
        points = face_centroids(shape)
        colors = None if colors is None else face_means(shape, colors)

    finite = np.all(np.isfinite(points), axis=1)
    rows = np.flatnonzero(finite)
    if not len(rows):
        raise InputError("no_points", "there is nothing to draw: every row holds NaN or infinity")
    thinned = len(rows) > limit or (is_mesh and too_large)
    rows = rows[_spread(len(rows), limit)]
    if triangles is not None and faces is not None:
        whole = finite[triangles].all(axis=1)
        triangles, faces = (np.cumsum(finite, dtype=np.int32) - 1)[triangles[whole]], faces[whole]
        if not len(triangles):
            return figure_of(shape, on, up, is_scene=is_scene, as_cloud=True, limit=limit)

    points = points[rows]
    low, high = _box(points)
    origin = low / 2 + high / 2
    lengths = _unit_lengths(shape, origin[1])
    half_sides = (high / 2 - low / 2) * lengths
    radius = max(math.hypot(*half_sides), 1e-300) if half_sides.any() else 1.0
    scale = radius / lengths
    with np.errstate(over="ignore"):
        points = ((points - origin) / scale).clip(-_FARTHEST, _FARTHEST).astype(np.float32)
    extent = half_sides / radius

    probes = _probes(points, triangles)
    up = (
        up or shape.up or ("z" if is_scene else guess_up(probes, extent, low / scale, shape.format))
    )
    is_scene = is_scene or is_flat(extent, up)
    by_face = on == "faces" and triangles is not None and faces is not None
    return Figure(
        points,
        None if colors is None else _bytes(colors[rows]),
        triangles,
        "faces" if by_face else "points",
        faces if by_face and faces is not None else rows,
        thinned,
        origin,
        scale,
        extent,
        up,
        is_scene,
        eye_direction(probes, extent, up, is_scene),
    )


def _triangle_count(shape: Shape) -> int:
    return 0 if shape.face_vertices is None else len(shape.face_vertices) - 2 * shape.face_count


def _spread(count: int, most: int) -> NDArray[np.int64] | slice:
    """One row from each of `most` equal runs. A fixed stride would beat against scan lines."""
    if count <= most:
        return slice(None)
    ends = np.arange(most + 1) * count // most
    return ends[:-1] + (np.random.default_rng(0).random(most) * np.diff(ends)).astype(np.int64)


def _box(points: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Leaves out strays: one row of zeros in a survey would make a dot of the rest."""
    probes = np.sort(points[_spread(len(points), _PROBES)].T, axis=1)
    trimmed = int(_TRIMMED * probes.shape[1])
    low, high = probes[:, trimmed], probes[:, -1 - trimmed]
    with np.errstate(over="ignore"):
        reach = _REACH * (high - low).max() or np.inf
        near = ((points >= low - reach) & (points <= high + reach)).all(axis=1)
    axes = [axis[near] for axis in points.T]
    return np.array([axis.min() for axis in axes]), np.array([axis.max() for axis in axes])


def _unit_lengths(shape: Shape, latitude: float) -> NDArray[np.float64]:
    """How long one unit of each axis is, beside the others."""
    across, upward = shape.units or (1.0, 1.0)
    if shape.in_degrees:
        east = max(math.cos(math.radians(latitude)), 1e-3)
        return np.array([_METRES_A_DEGREE * east, _METRES_A_DEGREE, upward])
    return np.array([across, across, upward])


def _probes(
    points: NDArray[np.float32], triangles: NDArray[np.int32] | None
) -> NDArray[np.float32]:
    """Points spread over the figure, less its strays. A mesh's vertices say little of its area."""
    probes = points[_spread(len(points), _PROBES)]
    if triangles is not None:
        corners = points[triangles[_spread(len(triangles), 16 * _PROBES)]]
        corners = corners[(np.abs(corners) <= 1).all(axis=(1, 2))]
        sides = corners[:, 1:] - corners[:, :1]
        areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1).astype(np.float64)
        if areas.sum() > 0:
            random = np.random.default_rng(0)
            chosen = corners[random.choice(len(areas), _PROBES, p=areas / areas.sum())]
            weights = random.dirichlet(np.ones(3), _PROBES).astype(np.float32)
            probes = np.einsum("pc,pca->pa", weights, chosen)
    return probes[(np.abs(probes) <= 1.001).all(axis=1)]


def _bytes(colors: NDArray[np.floating]) -> NDArray[np.uint8]:
    return np.rint(np.nan_to_num(colors).clip(0, 1) * 255).astype(np.uint8)
