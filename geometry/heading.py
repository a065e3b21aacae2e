"""Finds which way an upright object faces, so that a model need not learn every heading."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel

_ANGLES = 45  # tried in a quarter turn
_BINS = 24  # a radius
_LENGTH_WEIGHT = 0.1  # of being long against being lopsided, in choosing among the four sides


@kernel()
def _squarest_angle(xs: Any, ys: Any) -> float:
    """The angle at which the points crowd most closely into planes across the two turned axes."""
    best, sharpest = 0.0, -1.0
    places = np.empty((2, len(xs)))
    # For each bin, its points and the part of them that belongs to the next.
    counts = np.empty((2, 2 * _BINS + 4, 2))
    for turn in range(_ANGLES):
        angle = turn * np.pi / 2 / _ANGLES
        cos, sin = np.cos(angle), np.sin(angle)
        for row in range(len(xs)):
            for axis, value in enumerate(
                (cos * xs[row] + sin * ys[row], cos * ys[row] - sin * xs[row])
            ):
                places[axis, row] = (min(max(value, -1.0), 1.0) + 1) * _BINS + 1
        counts[:] = 0
        for row in range(len(xs)):
            for axis in range(2):
                low = np.int64(places[axis, row])
                counts[axis, np.uint64(low), 0] += 1
                counts[axis, np.uint64(low), 1] += places[axis, row] - low
        sharpness = 0.0
        for axis in range(2):
            for at in range(1, counts.shape[1]):
                share = counts[axis, at, 0] - counts[axis, at, 1] + counts[axis, at - 1, 1]
                sharpness += share * share
        if sharpness > sharpest:
            best, sharpest = angle, sharpness
    return best


@kernel()
def _face_forward(xs: Any, ys: Any, zs: Any) -> Any:
    """Turn Z-up points, centred in the unit ball, about Z to a heading that their shape decides.

    Walls and long parts come to lie along X and Y. Of the four turns that do so, the one is taken
    in which the shape leans towards +Y, as a chair's back does, or else is longest along X.
    """
    angle = _squarest_angle(xs, ys)
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    out = np.empty((len(xs), 3), np.float32)
    lean_x = lean_y = length = 0.0
    for row in range(len(out)):
        x, y = cos * xs[row] + sin * ys[row], cos * ys[row] - sin * xs[row]
        out[row, 0], out[row, 1], out[row, 2] = x, y, zs[row]
        weight = zs[row] + x * x + y * y
        lean_x, lean_y = lean_x + weight * x, lean_y + weight * y
        length += _LENGTH_WEIGHT * (x * x - y * y)
    merits = np.array([lean_y + length, -lean_x - length, -lean_y + length, lean_x - length])
    for _ in range(merits.argmax()):
        for row in range(len(out)):
            out[row, 0], out[row, 1] = out[row, 1], -out[row, 0]
    return out


def upright_views(points: NDArray[np.float32], may_be_y_up: bool) -> list[NDArray[np.float32]]:
    """The points facing forward with Z up and, if asked, with Y up, about their own mean."""
    columns = np.array(points.T, order="C")
    columns -= columns.mean(
        axis=1, keepdims=True
    )  # Unlike a box's centre, it turns with the shape.
    columns /= np.sqrt(np.square(columns).sum(axis=0).max()) or 1
    x, y, z = columns
    return [_face_forward(x, y, z), *([_face_forward(z, x, y)] if may_be_y_up else [])]
