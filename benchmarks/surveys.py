"""A seeded airborne survey of any size, as LAZ, at 20 points a square metre."""

import math
from pathlib import Path

import laspy
import numpy as np

from .inputs import cloud

_PLOT_POINTS, _PLOT_METRES = 200_000, 100
_ORIGIN = np.array([650_000.0, 6_860_000.0, 40.0])


def write_survey(path: Path, count: int, seed: int = 0) -> None:
    """The ground grows with `count`. It is written a plot at a time, in little memory."""
    header = laspy.LasHeader(point_format=8, version="1.4")
    header.scales, header.offsets = np.full(3, 0.01), _ORIGIN
    plots = math.ceil(count / _PLOT_POINTS)
    random = np.random.default_rng(seed)
    with laspy.open(path, "w", header=header) as writer:
        for plot in range(plots):
            points = cloud("aerial", _PLOT_POINTS, seed + plot).astype(np.float64)
            # In scan lines, so that a last plot that is cut short keeps its density.
            points = points[np.lexsort((points[:, 0], points[:, 1].round(1)))]
            points = points[: count - plot * _PLOT_POINTS]
            for axis, place in enumerate(divmod(plot, math.isqrt(plots - 1) + 1)):
                if place % 2:  # Mirrored, so that the ground has no steps.
                    points[:, axis] = _PLOT_METRES - points[:, axis]
                points[:, axis] += place * _PLOT_METRES
            rows = laspy.ScaleAwarePointRecord.zeros(len(points), header=header)
            rows.x, rows.y, rows.z = (points + _ORIGIN).T
            rows.gps_time = 1e-5 * (plot * _PLOT_POINTS + np.arange(len(points)))
            returns = random.choice([1, 2, 3], len(points), p=[0.7, 0.2, 0.1])
            rows.number_of_returns, rows.return_number = returns, random.integers(1, returns + 1)
            for name in ("intensity", "red", "green", "blue", "nir"):
                rows[name] = 256 * random.integers(20, 200, len(points))
            writer.write_points(rows)
