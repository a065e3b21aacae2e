"""Finds which way an upright object faces, so that a model need not learn every heading."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel

_ANGLES = 45  # tried in a quarter turn
_BINS = 24  # a radius
_LENGTH_WEIGHT = 0.1  # of being long against being lopsided, in choosing among the four sides


@kernel()
def _sharpness(points: Any) -> Any:
    """For each angle, how closely the points crowd into planes across the two turned axes."""
    out = np.empty(_ANGLES)
    counts = np.empty((2, 2 * _BINS + 4))
    for turn in range(_ANGLES):
        cos, sin = np.cos(turn * np.pi / 2 / _ANGLES), np.sin(turn * np.pi / 2 / _ANGLES)
        counts[:] = 0
        for row in range(len(points)):
            x, y = points[row, 0], points[row, 1]
            for axis, value in enumerate((cos * x + sin * y, cos * y - sin * x)):
                place = (min(max(value, -1.0), 1.0) + 1) * _BINS + 1
                low = np.uint64(place)
                counts[axis, low] += 1 - (place - low)
                counts[axis, low + np.uint64(1)] += place - low
        out[turn] = np.square(counts).sum()
    return out


def _spin(angle: float) -> NDArray[np.float32]:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], np.float32)


def _face_forward(points: NDArray[np.float32]) -> NDArray[np.float32]:
    """Turn Z-up points, centred in the unit ball, about Z to a heading that their shape decides.

    Walls and long parts come to lie along X and Y. Of the four turns that do so, the one is taken
    in which the shape leans towards +Y, as a chair's back does, or else is longest along X.
    """
    square = points @ _spin(int(_sharpness(points).argmax()) * np.pi / 2 / _ANGLES)
    flat, height = square[:, :2], square[:, 2]
    lean = (height + np.square(flat).sum(axis=1)) @ flat
    length = _LENGTH_WEIGHT * (np.square(flat).sum(axis=0) @ (1, -1))
    merits = lean[1] + length, -lean[0] - length, -lean[1] + length, lean[0] - length
    quarters = _spin(int(np.argmax(merits)) * np.pi / 2).round()
    return np.matmul(square, quarters, dtype=np.float32)


def upright_views(points: NDArray[np.float32], may_be_y_up: bool) -> list[NDArray[np.float32]]:
    """The points facing forward with Z up and, if asked, with Y up, about their own mean."""
    points = points - points.mean(axis=0)  # Unlike a box's centre, it turns with the shape.
    points /= np.linalg.norm(points, axis=1).max() or 1
    poses = [points, points[:, [2, 0, 1]].copy()] if may_be_y_up else [points]
    return [_face_forward(pose) for pose in poses]
