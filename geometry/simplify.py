"""Welds a triangle mesh and reduces it to a number of faces, whatever state it is in."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel
from .arrays import kernel_input
from .collapse import collapse_edges
from .surface import total_area
from .voxels import number_keys

WELD = 2.0**-19  # The mesh spans -1 to 1, so its cells fit 21 bits an axis.
_SLACK = 1.1  # A mesh this close to the target is left alone.
# Edge collapses cost twenty times what clustering does, so a mesh over the first of these
# multiples of the target is clustered to about the second.
_CLUSTER_FROM, _CLUSTER_TO = 32, 12
_WIDEST_FIRST_CELL = 1 / 32
_FEW_BACKS = 0.01  # of the triangles


class Mesh(NamedTuple):
    vertices: NDArray[np.float32]  # (V, 3), from -1 to 1
    triangles: NDArray[np.int64]  # (T, 3)


@kernel()
def _cell_keys(vertices: Any, cell: float) -> Any:
    keys = np.zeros(len(vertices), np.int64)
    for row in range(len(vertices)):
        for axis in range(3):
            place = min(max(vertices[row, axis], -1.5), 1.5) + 1.5
            keys[row] = keys[row] << 21 | int(place / cell + 0.5)
    return keys


@kernel()
def _cluster_means(vertices: Any, clusters: Any, count: int) -> Any:
    sums, sizes = np.zeros((count, 3)), np.zeros((count, 1))
    for row in range(len(vertices)):
        sizes[clusters[row], 0] += 1
        for axis in range(3):
            sums[clusters[row], axis] += vertices[row, axis]
    return (sums / sizes).astype(np.float32)


@kernel()
def _proper_triangles(triangles: Any, clusters: Any, count: int, sided: bool) -> Any:
    """The rows whose corners lie in three clusters, and a key that is the same for repeats."""
    rows, keys = np.empty(len(triangles), np.int64), np.empty(len(triangles), np.int64)
    kept, base = 0, count | 1  # Past two million clusters keys wrap, and so serve as a hash.
    for row in range(len(triangles)):
        a, b, c = (
            clusters[triangles[row, 0]],
            clusters[triangles[row, 1]],
            clusters[triangles[row, 2]],
        )
        if a != b and b != c and c != a:
            low, high = min(a, b, c), max(a, b, c)
            key = (low * base + a + b + c - low - high) * base + high
            side = sided and (a < b) + (b < c) + (c < a) == 2
            rows[kept], keys[kept] = row, 2 * key + side
            kept += 1
    return rows[:kept], keys[:kept]


def _merge(mesh: Mesh, cell: float, sided: bool = False) -> tuple[Mesh, NDArray[np.int64]]:
    """Join the vertices of each cell. Also returns the rows of the triangles that remain.

    Of triangles with the same corners one remains or, if `sided`, one that faces each way.
    """
    vertices = kernel_input(mesh.vertices, np.float32)
    clusters, firsts = number_keys(_cell_keys(vertices, cell))
    rows, keys = _proper_triangles(
        kernel_input(mesh.triangles, np.int64), clusters, len(firsts), sided
    )
    rows = rows[number_keys(keys)[1]]
    return Mesh(
        _cluster_means(vertices, clusters, len(firsts)), clusters[mesh.triangles[rows]]
    ), rows


def _has_backs(mesh: Mesh, rows: NDArray[np.int64]) -> bool:
    """Whether more than a few of these triangles repeat another."""
    corners = mesh.vertices[mesh.triangles[rows].ravel()]
    distinct = _merge(Mesh(corners, np.arange(len(corners)).reshape(-1, 3)), WELD)[1]
    return len(distinct) < (1 - _FEW_BACKS) * len(rows)


def _cluster(mesh: Mesh, wanted: int, most: int, welded: bool = True) -> Mesh:
    """Merge in cells that should leave `wanted` triangles, and in wider ones until under `most`."""
    # A surface touches about 1.5 cells for each cell's worth of area, and has 2 faces a vertex.
    cell = float(np.sqrt(3 * total_area(*mesh) / wanted).clip(WELD, _WIDEST_FIRST_CELL))
    while len(mesh.triangles) > most:
        coarser, kept = _merge(mesh, cell, sided=True)  # A fold keeps both sides, and stays closed.
        # A two-sided face is no fold. Welding every mesh first would double the time.
        if not welded and _has_backs(mesh, kept):
            return _cluster(_merge(mesh, WELD)[0], wanted, most)
        if len(coarser.triangles) < wanted // 8:
            # Scraps smaller than a cell vanish together, so keep an even share of them instead.
            rows = np.linspace(0, len(mesh.triangles) - 1, most).astype(np.int64)
            return _merge(Mesh(mesh.vertices, mesh.triangles[rows]), WELD)[0]
        mesh, welded = coarser, True
        cell *= max(np.sqrt(len(mesh.triangles) / wanted), 1.2)
    return mesh


def reduce_mesh(mesh: Mesh, faces: int) -> tuple[Mesh, NDArray[np.int64] | None]:
    """A welded mesh of little more than `faces` triangles, none repeated, with no spare vertex.

    Also returns each triangle's row in the given mesh, or None if that had to be simplified.
    """
    most, rows = int(_SLACK * faces), None
    if len(mesh.triangles) > _CLUSTER_FROM * faces:
        mesh = _cluster(mesh, _CLUSTER_TO * faces, _CLUSTER_FROM * faces, welded=False)
    else:
        mesh, rows = _merge(mesh, WELD)
    if len(mesh.triangles) > most:
        collapsed, rows = _merge(Mesh(*collapse_edges(*mesh, faces)), WELD)[0], None
        if len(collapsed.triangles) >= faces // 4:  # A tangle can fold onto a few triangles.
            mesh = collapsed
    if len(mesh.triangles) > most:
        mesh = _merge(_cluster(mesh, faces, most), WELD)[0]
    corners, firsts = number_keys(mesh.triangles.ravel())
    return Mesh(mesh.vertices[mesh.triangles.ravel()[firsts]], corners.reshape(-1, 3)), rows
