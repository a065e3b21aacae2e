"""Projects a figure and lights it."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from ..display import Figure
from .raster import draw_balls, draw_triangles

Floats = NDArray[np.float32]
Owners = NDArray[np.int32]

_OVERSAMPLING = 2
_MARGIN = 0.06  # of the picture, on each side
_DISTANCE = 6  # of the eye, in radii
_LIGHT = np.array([-0.38, -0.56, 0.735], np.float32)  # from above the left shoulder
_MAX_OVERDRAW = 400  # steps a pixel
_GAP = (92, 96, 104)
_EMPTY = np.float32(-1e9)


class TooMuchOverdraw(Exception):
    """The faces cover each other so often that drawing them would take minutes."""


def render(
    figure: Figure, colors: NDArray[np.uint8], shown: NDArray[np.bool_], size: tuple[int, int]
) -> Image.Image:
    """The figure on white. `colors` and `shown` have a row for each of `figure.rows`."""
    width, height = (side * _OVERSAMPLING for side in size)
    inside = np.all(np.abs(figure.points) <= figure.extent + 1e-3, axis=1)
    on_floor = figure.points.copy()
    up = "xyz".index(figure.up)
    on_floor[:, up] = -figure.extent[up]
    points, shadow = (_project(each, figure) for each in (figure.points, on_floor))
    _fit([points, shadow], inside, width, height)

    if figure.triangles is None:
        kept = np.flatnonzero(shown & inside)
        radius = _ball_radius(points[kept], width, height)
        nearness, owners = _balls(points[kept], radius, width, height)
        covered = owners >= 0
        rows = kept[owners[covered]]
        light = _light_on_balls(points[rows], covered, radius)
        floor = _balls(shadow[kept] / 8, max(radius / 5, 1), width // 8, height // 8)[1]
        depth_cue = 1.0 if radius < 5 else 0.55
    else:
        by_face = figure.on == "faces"
        kept = np.flatnonzero(shown if by_face else shown[figure.triangles].all(axis=1))
        triangles = figure.triangles[kept]
        nearness, owners = _triangles(points, triangles, width, height)
        covered = owners >= 0
        faces = owners[covered] // 3
        rows = kept[faces] if by_face else triangles.ravel()[owners[covered]]
        light = _light_on_triangles(points, triangles)[faces]
        floor = _triangles(shadow / 8, triangles, width // 8, height // 8)[1]
        depth_cue = 0.35

    light *= np.exp(-depth_cue * _occlusion(nearness, covered))
    pixels = np.repeat(_shadow(floor >= 0, width, height)[..., None], 3, axis=2)
    if figure.is_scene and figure.triangles is None:
        pixels[_gaps(covered)] = _GAP
    pixels[covered] = (colors[rows] * light[:, None]).clip(0, 255)
    return Image.fromarray(pixels).reduce(_OVERSAMPLING)


def _project(points: Floats, figure: Figure) -> NDArray[np.float64]:
    """Rightwards, downwards and towards the eye, in perspective."""
    right = np.cross(np.eye(3)["xyz".index(figure.up)], figure.eye)
    right /= np.linalg.norm(right)
    seen = points @ np.stack([right, np.cross(right, figure.eye), figure.eye], axis=1)
    seen[:, 2] = seen[:, 2].clip(None, _DISTANCE / 2)  # A stray may be behind the eye.
    seen *= (_DISTANCE / (_DISTANCE - seen[:, 2]))[:, None]
    return seen


def _fit(
    clouds: list[NDArray[np.float64]], inside: NDArray[np.bool_], width: int, height: int
) -> None:
    """Move and scale them all alike, so that the first fills the picture."""
    axes = [axis[inside] for axis in clouds[0].T]
    low, high = np.array([a.min() for a in axes]), np.array([a.max() for a in axes])
    zoom = (1 - 2 * _MARGIN) / max(*((high - low)[:2] / (width, height)), 1e-3 / width)
    for cloud in clouds:
        cloud -= (low + high) / 2
        cloud *= zoom
        cloud += (width / 2, height / 2, 0)


def _blank(width: int, height: int) -> tuple[Floats, Owners]:
    return np.full((height, width), _EMPTY), np.full((height, width), -1, np.int32)


def _balls(
    points: NDArray[np.float64], radius: float, width: int, height: int
) -> tuple[Floats, Owners]:
    images = _blank(width, height)
    draw_balls(points, float(radius), *images)
    return images


def _triangles(
    points: NDArray[np.float64], triangles: NDArray[np.int32], width: int, height: int
) -> tuple[Floats, Owners]:
    images = _blank(width, height)
    budget = _MAX_OVERDRAW * width * height + 16 * len(triangles)
    if not draw_triangles(points, triangles, budget, *images):
        raise TooMuchOverdraw
    return images


def _ball_radius(points: NDArray[np.float64], width: int, height: int) -> float:
    """Large enough that the balls about cover the part of the picture that they lie in."""
    cell = max(4 * math.sqrt(width * height / max(len(points), 1)), 16)
    cells = (points[:, :2] // cell).astype(np.int64).clip(0)
    area = np.count_nonzero(np.bincount(cells[:, 1] * width + cells[:, 0])) * cell**2
    spacing = math.sqrt(area / max(len(points), 1))
    return min(max(spacing * (1.05 if len(points) > 20_000 else 0.55), 1.3), height / 110)


def _light_on_balls(
    centres: NDArray[np.float64], covered: NDArray[np.bool_], radius: float
) -> Floats:
    if radius < 5:  # Too small to look round; shading them would only add noise.
        return np.full(len(centres), 1.08, np.float32)
    across = ((np.argwhere(covered)[:, ::-1] - centres[:, :2]) / radius).astype(np.float32)
    towards = np.sqrt((1 - (across**2).sum(axis=1)).clip(0))
    return 0.62 + 0.5 * (across @ _LIGHT[:2] + towards * _LIGHT[2]).clip(0)


def _light_on_triangles(points: NDArray[np.float64], triangles: NDArray[np.int32]) -> Floats:
    first = points[triangles[:, 0]]
    normals = np.cross(points[triangles[:, 1]] - first, points[triangles[:, 2]] - first)
    # Files do not wind their faces alike, so each is lit on the side that is seen.
    normals /= np.copysign(np.linalg.norm(normals, axis=1) + 1e-30, normals[:, 2])[:, None]
    return (0.5 + 0.48 * (normals @ _LIGHT).clip(0) + 0.12 * normals[:, 2]).astype(np.float32)


def _occlusion(nearness: Floats, covered: NDArray[np.bool_]) -> Floats:
    """For each covered pixel, how far its surroundings stand in front of it, from 0 to 1."""
    height, width = nearness.shape
    reaches = (2, 5, 12, 28)
    padded = np.pad(nearness, reaches[-1], constant_values=_EMPTY)

    def moved(down: int, right: int) -> Floats:
        top, left = reaches[-1] + down, reaches[-1] + right
        return padded[top : top + height, left : left + width][covered]

    own = nearness[covered]
    total = np.zeros_like(own)
    for number, reach in enumerate(reaches):
        for step in range(3):
            angle = math.pi * (step + number / len(reaches)) / 3
            down, right = round(reach * math.sin(angle)), round(reach * math.cos(angle))
            # Opposite sides cancel on a slope, so only hollows and the far side of edges darken.
            one, other = (((moved(s * down, s * right) - own) / reach).clip(-2, 8) for s in (1, -1))
            total += ((one + other) / 4).clip(0, 1)
    total /= 3 * len(reaches)
    return total


def _gaps(covered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Narrow holes, as under eaves that a scanner could not see past. White would glare there."""
    coarse = Image.fromarray(covered.astype(np.uint8) * 255).reduce(8).point([0] * 64 + [255] * 192)
    closed = coarse.filter(ImageFilter.MaxFilter(7)).filter(ImageFilter.MinFilter(9))
    return np.asarray(closed.resize(covered.shape[::-1], Image.Resampling.BILINEAR)) > 127


def _shadow(under: NDArray[np.bool_], width: int, height: int) -> NDArray[np.uint8]:
    """A soft shadow on white, which fades out before the picture's edges."""
    soft = Image.fromarray(under.astype(np.uint8) * 255).filter(ImageFilter.GaussianBlur(4))
    large = np.asarray(soft.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    down, across = (
        (np.minimum(np.arange(side), np.arange(side)[::-1]) / (_MARGIN * side)).clip(0, 1)
        for side in (height, width)
    )
    return np.rint(255 - 0.11 * large * down[:, None] * across).astype(np.uint8)
