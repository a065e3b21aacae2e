"""Which way up a shape is shown, and from which side. Neither has any bearing on its labels."""

import math

import numpy as np
from numpy.typing import NDArray

from ..frame import Axis

Points = NDArray[np.float32]
Vector = NDArray[np.float64]

_CELLS = 11  # across the shape, to compare it with its mirror image


def is_flat(extent: Vector, up: Axis) -> bool:
    """Whether a box with these sides lies as terrain does."""
    top = "xyz".index(up)
    return bool(extent[top] < 0.25 * np.delete(extent, top).min())


def guess_up(probes: Points, extent: Vector, lowest: Vector, format: str | None) -> Axis:
    """Y or Z, whichever the shape more plausibly stands on.

    Args:
        probes: points spread over the shape, which is centred and has the radius 1.
        extent: the half sides of its box.
        lowest: the box's lowest corner, measured from the file's origin.
    """
    if len(probes) < 4 or not extent.any():
        return "z"
    if is_flat(extent, "z") or is_flat(extent, "y"):
        return "z" if extent[2] <= extent[1] else "y"
    y, z = (_uprightness(probes, extent, lowest, axis) for axis in (1, 2))
    # Most programs that write OBJ have Y up.
    return "y" if y - z + (0.1 if format == "obj" else -0.02) > 0 else "z"


def _uprightness(probes: Points, extent: Vector, lowest: Vector, axis: int) -> float:
    """Made things stand on a base under their middle, and differ top from bottom, not sideways."""
    sideways = [other for other in range(3) if other != axis]
    base = probes[probes[:, axis] <= probes[:, axis].min() + 0.04][:, sideways]
    offsets = base - probes[:, sideways].mean(axis=0)
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    # How far the centre of mass could move, in the worst direction, before the shape tips over.
    margin = float((offsets @ [np.cos(angles), np.sin(angles)]).max(axis=0).min())
    mirrored = probes.copy()
    mirrored[:, axis] *= -1
    lopsided, on_the_floor = 1 - _overlap(probes, mirrored), abs(lowest[axis]) < 0.002
    # Weighted to suit the training splits of ModelNet40 and COSEG.
    fitted = min(max(margin, -0.1), 0.2) + 1.3 * min(lopsided, 0.3)
    return fitted + 0.25 * on_the_floor + 0.08 * extent[axis]  # A chair would also lie on its back.


def _overlap(first: Points, second: Points) -> float:
    """The share of two clouds of one size that falls in the same cells, from 0 to 1."""
    places = _CELLS ** np.arange(3)
    cells = (
        ((cloud + 1) * _CELLS / 2).astype(int).clip(0, _CELLS - 1) for cloud in (first, second)
    )
    counts = (np.bincount(cell @ places, minlength=_CELLS**3) for cell in cells)
    return float(np.minimum(*counts).sum() / len(first))


def eye_direction(probes: Points, extent: Vector, up: Axis, is_scene: bool) -> Vector:
    """A unit vector towards the eye: above and a little to one side of the shape's front."""
    top = "xyz".index(up)
    first, second = (top + 1) % 3, (top + 2) % 3
    eye = np.zeros(3)
    if is_scene:
        # From the south, as a map is read.
        elevation, eye[first], eye[second] = 36, -0.45, -0.89
    else:
        # A chair's back belongs behind it. Where nothing leans, the wider side is the front.
        high = probes[probes[:, top] > 0.5 * extent[top]]
        lean = high.mean(axis=0) if len(high) else np.zeros(3)
        leans = np.abs(lean[[first, second]]).max() > 0.1
        depth, side = sorted((first, second), key=lambda a: -abs(lean[a]) if leans else extent[a])
        towards = -np.sign(lean[depth]) if leans else (-1 if (up, depth) == ("z", 1) else 1)
        elevation, eye[depth], eye[side] = 20, 0.85 * towards, 0.53
    eye *= math.cos(math.radians(elevation)) / np.linalg.norm(eye)
    eye[top] = math.sin(math.radians(elevation))
    return eye
