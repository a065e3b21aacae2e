"""Refuses a scan whose scale or place would get confident, wrong labels from a scene model."""

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .nearest import nearest_points
from .rows import probe_rows
from .specs import ScenePreparation

_PROBES = 1024
# In voxels. A room of a thousand points has a spacing near 8; one in centimetres, of 25 and up.
_WIDEST_SPACING = 16
_WIDEST_TILE_SPACING = 4  # A tiled model's voxels are larger, each holding several points.
_FREE_TILES, _POINTS_A_TILE = 1024, 64
_SMALLEST_SPAN = 8
_FARTHEST = 2**22  # Beyond this many voxels from the origin, float32 cannot tell them apart.
_FEWEST_POINTS = 64  # Fewer say nothing about scale.
_SENSOR_RANGE = 150.0  # Metres, within which a driving lidar has far more than half its returns.

_ADVICE = "give the file's units, as in units=mm, or units=m if metres are right"


def check_extent(values: NDArray[np.float64], spec: ScenePreparation) -> None:
    """One axis of a scan in the model's frame, before it is rounded to float32."""
    reach = float(np.abs(values).max())
    if not reach < _FARTHEST * spec.voxel_size:
        origin = "the sensor" if spec.frame == "sensor" else "the scan's centre"
        raise InputError(
            "wrong_scale",
            f"a point lies {reach / spec.scale:.3g} m from {origin}, too far for voxels of "
            f"{spec.voxel_size / spec.scale:g} m; look for a stray point, wrong units"
            + (", or map coordinates" if spec.frame == "sensor" else ""),
        )


def check_count(count: int, what: str, spec: ScenePreparation) -> None:
    if count < spec.min_points:
        raise InputError(
            "too_few_points",
            f"the model needs at least {spec.min_points} {what}, but the file has {count}",
        )


def usual_reach(points: NDArray[np.float32], count: int, probes: int = _PROBES) -> float:
    """The median radius that holds `count` points around one, itself included; or infinity."""
    centres = points[probe_rows(len(points), probes)]
    reaches = nearest_points(points, centres, count)[1][:, -1]
    return float(np.quantile(reaches, 0.5, method="lower"))


def _check_scale(span: float, spacing: float, widest: float, spec: ScenePreparation) -> None:
    voxel = f"the model's voxels are {spec.voxel_size / spec.scale:g} m"
    if span < _SMALLEST_SPAN * spec.voxel_size:
        raise InputError(
            "wrong_scale",
            f"the whole scan spans under {_SMALLEST_SPAN} voxels, where {voxel}; {_ADVICE}",
        )
    if spacing > widest * spec.voxel_size:
        apart = f"about {spacing / spec.scale:.3g} m" if spacing < np.inf else "tiles"
        raise InputError("wrong_scale", f"the points are {apart} apart, but {voxel}; {_ADVICE}")


def check_spacing(points: NDArray[np.float32], file_points: int, spec: ScenePreparation) -> None:
    """`points` has one point of each voxel."""
    if file_points >= _FEWEST_POINTS and len(points):
        span = float(np.ptp(points, axis=0).max())
        _check_scale(span, usual_reach(points, 2), _WIDEST_SPACING, spec)


def check_tile_spacing(
    tile: NDArray[np.float32], probes: NDArray[np.float64], spec: ScenePreparation
) -> None:
    """`tile` has one point of each voxel of a usual tile; `probes` are from all over the scan."""
    if len(probes) >= _FEWEST_POINTS:
        span = float(np.ptp(probes, axis=0).max())
        _check_scale(span, usual_reach(tile, 2), _WIDEST_TILE_SPACING, spec)


def check_scatter(points: int, tiles: int, spec: ScenePreparation) -> None:
    """Each tile has a fixed cost, so a small file could otherwise take hours."""
    if tiles > _FREE_TILES + points // _POINTS_A_TILE:
        raise InputError(
            "wrong_scale",
            f"the {points:,} points are scattered over {tiles:,} of the model's tiles of "
            f"{(spec.tile_size or 0) / spec.scale:g} m, too thinly to label; "
            "check the units, or remove stray points",
        )


def check_range(points: NDArray[np.float32], spec: ScenePreparation) -> None:
    probes = points[probe_rows(len(points), _PROBES)]
    distance = float(np.median(np.linalg.norm(probes, axis=1))) / spec.scale
    if distance > _SENSOR_RANGE:
        raise InputError(
            "wrong_scale",
            f"half the points are over {distance:.0f} m from the origin, but this model needs "
            "coordinates measured from the sensor; send the scan before it is moved onto a map",
        )
