"""Features from the points around each point: the surface that they form, and the land below.

They tell a small network what it would need many layers to work out, and need only coordinates.
Trained weights depend on every constant here. Lengths are in voxels throughout.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel
from .arrays import kernel_input
from .nearest import nearest_points
from .specs import FEATURE_WIDTHS

Floats = NDArray[np.float32]

_FEW, _MANY = 7, 20  # neighbours in the two fits, the point itself among them
_FIT_COLUMNS = 11
_SURFACE_COLUMNS, _RELIEF_COLUMNS = FEATURE_WIDTHS["surface"], FEATURE_WIDTHS["relief"]
_LEVELS, _FINEST = 6, 0.5  # The relief's cells double from this width.
_TOP_LEVELS = 4  # The finest levels also say how far the highest point is above.
# A point is stray if the neighbour of a rank is past that reach, and several times as far as usual.
_STRAY_REACHES, _STRAY_SPACINGS = {3: 2.5, _MANY - 1: 10.0}, 4.0
_FINE = 25.0  # Heights are told apart down to about the inverse of this.


@kernel(_nrt=False, fastmath=True, inline="always")
def _squash(value: float) -> float:
    """Linear near 0, then a fourth root, so that centimetres and tens of metres both count."""
    size = np.sqrt(np.sqrt(np.float32(1) + np.float32(min(abs(value), 2000.0)))) - np.float32(1)
    return size if value > 0 else -size


@kernel(_nrt=False, fastmath=True)
def _plane(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> Any:
    """A covariance's upward unit normal, and its three spreads from the least."""
    trace = xx + yy + zz
    minors = xx * yy - xy * xy + xx * zz - xz * xz + yy * zz - yz * yz
    volume = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    least = 0.0
    for _ in range(5):  # Newton's steps rise to the characteristic polynomial's first root.
        slope = (3 * least - 2 * trace) * least + minors
        least -= (((least - trace) * least + minors) * least - volume) / max(slope, 1e-30)
    least = min(max(least, 0.0), trace / 3)
    half = (trace - least) / 2
    gap = np.sqrt(max(half * half - minors + least * (trace - least), 0.0))
    a, b, c = xx - least, yy - least, zz - least
    # Every row of the adjugate lies along the normal; the one with the largest diagonal is exact.
    x, y, z = xy * yz - xz * b, xy * xz - a * yz, a * b - xy * xy
    across, along = b * c - yz * yz, a * c - xz * xz
    if across > max(along, z):
        x, y, z = across, xz * yz - xy * c, x
    elif along > z:
        x, y, z = xz * yz - xy * c, along, y
    scale = (1.0 if z >= 0 else -1.0) / np.sqrt(x * x + y * y + z * z + 1e-60)
    spreads = np.sqrt(least), np.sqrt(max(half - gap, 0.0)), np.sqrt(half + gap)
    return x * scale, y * scale, z * scale, spreads


@kernel(fastmath=True)
def _surface(points: Any, near: Any, distances: Any) -> Any:
    out = np.empty((len(points), _SURFACE_COLUMNS), np.float32)
    planes = np.empty((len(points), 5), np.float32)  # normal, height along it, thickness
    for row in range(len(points)):
        sx = sy = sz = xx = xy = xz = yy = yz = zz = low = high = 0.0
        for fit in range(2):
            count = _MANY if fit else _FEW
            for rank in range(_FEW * fit, count):
                other = near[row, rank]
                x = np.float64(points[other, 0] - points[row, 0])
                y = np.float64(points[other, 1] - points[row, 1])
                z = np.float64(points[other, 2] - points[row, 2])
                sx, sy, sz, low, high = sx + x, sy + y, sz + z, min(low, z), max(high, z)
                xx, xy, xz = xx + x * x, xy + x * y, xz + x * z
                yy, yz, zz = yy + y * y, yz + y * z, zz + z * z
            x, y, z = sx / count, sy / count, sz / count
            nx, ny, nz, (thin, middle, wide) = _plane(
                xx / count - x * x + 1e-8,
                xy / count - x * y,
                xz / count - x * z,
                yy / count - y * y + 1e-8,
                yz / count - y * z,
                zz / count - z * z + 1e-8,
            )
            above, reach = -(x * nx + y * ny + z * nz), distances[row, count - 1] + 1e-3
            at = fit * _FIT_COLUMNS
            out[row, at] = 2 * nx * nz
            out[row, at + 1] = 2 * ny * nz
            out[row, at + 2] = 2 * np.sqrt(max(1 - nz, 0.0)) - 1
            out[row, at + 3] = 1.5 * _squash(8 * _FINE * thin) - 1
            out[row, at + 4] = 3 * np.sqrt(thin / (middle + 1e-4)) - 1.5
            out[row, at + 5] = 3 * middle / (wide + 1e-4) - 2
            out[row, at + 6] = _squash(8 * _FINE * above)
            out[row, at + 7] = 3 * z / reach
            out[row, at + 8] = _squash(-2 * _FINE * low) - 1
            out[row, at + 9] = _squash(2 * _FINE * high) - 1
            out[row, at + 10] = _squash(2 * _FINE * reach) - 1.5
            if fit == 0:
                planes[row, 0], planes[row, 1], planes[row, 2] = nx, ny, nz
                planes[row, 3], planes[row, 4] = above, thin

    # A point at a roof's edge has a poor fit of its own, but lies in a neighbour's good one.
    for row in range(len(points)):
        best, steepness, misfit, agreement = 1e9, 0.0, 0.0, 0.0
        for rank in range(_MANY):
            other = near[row, rank]
            off, cosine = planes[other, 3], np.float32(0)
            for axis in range(3):
                off += planes[other, axis] * (points[row, axis] - points[other, axis])
                cosine += planes[other, axis] * planes[row, axis]
            score = abs(off) + 2 * planes[other, 4]
            misfit, agreement = misfit + score, agreement + abs(cosine)
            if score < best:
                best, steepness = score, 1 - planes[other, 2]
        at = 2 * _FIT_COLUMNS
        out[row, at] = 1.5 * _squash(8 * _FINE * best) - 1
        out[row, at + 1] = 2 * np.sqrt(max(steepness, 0.0)) - 1
        out[row, at + 2] = _squash(4 * _FINE * misfit / _MANY) - 1
        out[row, at + 3] = 3 * np.sqrt(max(1 - agreement / _MANY, 0.0)) - 1
    return out


@kernel(_nrt=False, fastmath=True)
def _settle(plane: Any, lows: Any, column: int, line: int, width: float, slack: float) -> None:
    """Move a cell's plane towards the lowest points of the 3 by 3 cells, less those far above it.

    A plane is its height at the cell's centre and two slopes. With no point in reach, as under a
    roof, it stays where it was.
    """
    w, wx, wy, wxx, wxy, wyy = 0.02, 0.0, 0.0, 0.1, 0.0, 0.1
    r = rx = ry = 0.0
    for i in range(column - 1, column + 2):
        for j in range(line - 1, line + 2):
            if lows[i, j, 2] > 1e29:
                continue
            x, y = lows[i, j, 0] / width - column + 0.5, lows[i, j, 1] / width - line + 0.5
            rise = lows[i, j, 2] - plane[0] - (plane[1] * x + plane[2] * y) * width
            weight = max(1 - (max(rise, 0.0) / slack) ** 2, 0.0) ** 2 / (1 + x * x + y * y)
            w, wx, wy = w + weight, wx + weight * x, wy + weight * y
            wxx, wxy, wyy = wxx + weight * x * x, wxy + weight * x * y, wyy + weight * y * y
            r, rx, ry = r + weight * rise, rx + weight * rise * x, ry + weight * rise * y
    wxx, wxy, wyy = wxx - wx * wx / w, wxy - wx * wy / w, wyy - wy * wy / w
    rx, ry, volume = rx - r * wx / w, ry - r * wy / w, wxx * wyy - wxy * wxy
    along_x, along_y = (rx * wyy - ry * wxy) / volume, (ry * wxx - rx * wxy) / volume
    plane[0] += (r - along_x * wx - along_y * wy) / w
    plane[1] += along_x / width
    plane[2] += along_y / width


@kernel(fastmath=True)
def _relief(points: Any, is_stray: Any, columns: int, lines: int) -> Any:
    """Ground planes from coarse cells to fine ones, each starting from its parent's."""
    out = np.empty((len(points), _RELIEF_COLUMNS), np.float32)
    parents = np.empty((0, 0, 5), np.float32)
    for level in range(_LEVELS - 1, -1, -1):
        width = _FINEST * (1 << level)
        shape = (columns >> level) + 3, (lines >> level) + 3  # with a border of empty cells
        lows = np.full((shape[0], shape[1], 4), 1e30, np.float32)  # a point, and minus the top
        for row in range(len(points)):
            i, j = int(points[row, 0] / width) + 1, int(points[row, 1] / width) + 1
            if not is_stray[row]:
                lows[i, j, 3] = min(lows[i, j, 3], -points[row, 2])
                if points[row, 2] < lows[i, j, 2]:
                    for axis in range(3):
                        lows[i, j, axis] = points[row, axis]
        cells = np.full((shape[0], shape[1], 5), 1e30, np.float32)  # a plane, bottom, minus top
        for row in range(len(points)):
            i, j = int(points[row, 0] / width) + 1, int(points[row, 1] / width) + 1
            z = points[row, 2]
            if cells[i, j, 0] > 1e29:
                cell = cells[i, j]
                for a in range(i - 1, i + 2):
                    for b in range(j - 1, j + 2):
                        cell[3], cell[4] = min(cell[3], lows[a, b, 2]), min(cell[4], lows[a, b, 3])
                if cell[3] > 1e29:
                    cell[3], cell[4] = z, -z
                if level == _LEVELS - 1:
                    cell[0], cell[1], cell[2] = cell[3], 0, 0
                    _settle(cell, lows, i, j, width, 4 * width)
                else:
                    a, b = (i + 1) // 2, (j + 1) // 2
                    cell[1], cell[2] = parents[a, b, 1], parents[a, b, 2]
                    step = cell[1] * (0.5 - i % 2) + cell[2] * (0.5 - j % 2)
                    cell[0] = parents[a, b, 0] + step * width
                _settle(cell, lows, i, j, width, 0.3 * width + 0.4)
                _settle(cell, lows, i, j, width, 0.15 * width + 0.15)
            x, y = points[row, 0] - (i - 0.5) * width, points[row, 1] - (j - 0.5) * width
            ground = cells[i, j, 0] + cells[i, j, 1] * x + cells[i, j, 2] * y
            out[row, level] = _squash(2 * _FINE * (z - ground)) - 1
            out[row, _LEVELS + level] = _squash(_FINE * (z - cells[i, j, 3])) - 1
            if level < _TOP_LEVELS:
                out[row, 2 * _LEVELS + level] = _squash(-_FINE * (z + cells[i, j, 4])) - 1
            if level == 2:
                slope = np.sqrt(cells[i, j, 1] ** 2 + cells[i, j, 2] ** 2)
                out[row, 2 * _LEVELS + _TOP_LEVELS] = _squash(20 * slope)
        parents = cells
    return out


def surroundings(points: Floats) -> dict[str, Floats]:
    """The `surface` and `relief` columns of a tile's points, given in voxels, x and y from 0."""
    near, distances = nearest_points(points, points, _MANY)
    if len(points) < _MANY:  # The farthest neighbour fills the spare slots.
        for found in (near, distances):
            found[:, len(points) :] = found[:, len(points) - 1, None]
    # One echo from under the ground would otherwise be the ground for all around it.
    is_stray = np.zeros(len(points), bool)
    for rank, reach in _STRAY_REACHES.items():
        gaps = distances[:, rank]
        is_stray |= gaps > max(reach, _STRAY_SPACINGS * float(np.median(gaps)))
    given = kernel_input(points, np.float32)
    columns, lines = (int(points[:, axis].max() / _FINEST) for axis in range(2))
    return {
        "surface": _surface(given, near, distances),
        "relief": _relief(given, is_stray, columns, lines),
    }
