"""Random changes to a welded mesh: another build, another triangulation, limbs that touch."""

import numpy as np
from numpy.typing import NDArray

from ..geometry.simplify import Mesh
from ..geometry.surface import total_area

Points = NDArray[np.float64]
Triangles = NDArray[np.int64]

_WAVES = 4
_WAVE_NUMBER = 4.0  # Radians in the root of the surface's area.
_MOST_JOINS = 12


def random_rotation(random: np.random.Generator) -> NDArray[np.float64]:
    """Uniform over all rotations, and never a mirror image."""
    basis, upper = np.linalg.qr(random.normal(size=(3, 3)))
    basis *= np.sign(upper.diagonal())
    return basis * np.sign(np.linalg.det(basis))


def split_edges(triangles: Triangles, count: int) -> tuple[Triangles, Triangles]:
    """Four triangles for each, in its place, and the (E, 2) edges whose middles they use.

    The middle of edge e is vertex `count + e`.
    """
    ends = np.roll(triangles, -1, axis=1)
    keys = np.minimum(triangles, ends) * count + np.maximum(triangles, ends)
    keys, middles = np.unique(keys.ravel(), return_inverse=True)
    corners = np.hstack([triangles, count + middles.reshape(-1, 3)])
    quarters = corners[:, [0, 3, 5, 1, 4, 3, 2, 5, 4, 3, 4, 5]].reshape(-1, 3)
    return quarters, np.stack(np.divmod(keys, count), axis=1)


def _normals(points: Points, triangles: Triangles) -> Points:
    """Outward, where the mesh is closed and wound one way."""
    a, b, c = points[triangles.T]
    crossed = np.cross(b - a, c - a)
    crossed *= np.copysign(1, (crossed * a).sum())
    corners = triangles.ravel()
    sums = np.stack([np.bincount(corners, w.repeat(3), len(points)) for w in crossed.T], axis=1)
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30)


def _waves(points: Points, columns: int, random: np.random.Generator) -> Points:
    """Smooth random functions of position, each with a standard deviation of about 1."""
    phases = points @ random.normal(0, _WAVE_NUMBER, (3, _WAVES)) + random.uniform(0, 7, _WAVES)
    return np.sin(phases) @ random.normal(0, np.sqrt(2 / _WAVES), (_WAVES, columns))


def deform(mesh: Mesh, stretch: float, swell: float, random: np.random.Generator) -> Points:
    """The vertices, for a surface of area near 1: swollen, bent, and stretched along any axes."""
    points = mesh.vertices.astype(np.float64) / np.sqrt(total_area(*mesh))
    swelling = swell * (random.uniform(-0.5, 1) + _waves(points, 1, random) / 2).clip(-0.5, None)
    points += swelling * _normals(points, mesh.triangles)
    points += stretch / (3 * _WAVE_NUMBER) * _waves(points, 3, random)
    axes = random_rotation(random)
    return points @ axes * np.exp(random.uniform(-stretch, stretch, 3)) @ axes.T


def refine(points: Points, triangles: Triangles) -> tuple[Points, Triangles]:
    """Four triangles for each, on a curved surface, so that simplifying finds other edges."""
    quarters, edges = split_edges(triangles, len(points))
    ends, normals = points[edges.T], _normals(points, triangles)[edges.T]
    bulges = ((ends - ends[::-1]) * normals).sum(axis=2, keepdims=True) * normals
    return np.vstack([points, ends.mean(axis=0) + bulges.sum(axis=0) / 8]), quarters


def join(points: Points, triangles: Triangles, reach: float, random: np.random.Generator) -> Points:
    """Bring together some vertices that face each other, as a scanner fuses a hand to a hip."""
    normals, points = _normals(points, triangles), points.copy()
    free = np.ones(len(points), bool)
    for row in random.permutation(len(points))[: 16 * _MOST_JOINS]:
        ways = points - points[row]
        gaps = np.sqrt(np.einsum("va,va->v", ways, ways))
        facing = np.minimum(ways @ normals[row], -np.einsum("va,va->v", ways, normals))
        near = np.flatnonzero(free & (gaps < reach) & (facing > gaps / 2))
        if free[row] and len(near):
            pair = [row, near[gaps[near].argmin()]]
            points[pair], free[pair] = points[pair].mean(axis=0), False
            if np.count_nonzero(~free) == 2 * _MOST_JOINS:
                break
    return points
