"""The shape of the surface around each point, from the points alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel
from .nearest import nearest_points
from .specs import PATCH_FEATURES


def patch_rows(points: NDArray[np.float32], size: int) -> NDArray[np.int64]:
    """The rows of each point's nearest points, itself among them."""
    return nearest_points(points, points, size)[0]


@kernel()
def patch_shapes(points: Any, rows: Any) -> Any:
    """Each patch's covariance, scaled to a trace of 3, less the identity: xx, yy, zz, xy, xz, yz.

    That tells a plane, a rod and a corner apart, and how they lie, with no normal to orient.
    """
    out = np.empty((len(points), PATCH_FEATURES), np.float32)
    for point in range(len(points)):
        cx = cy = cz = xx = yy = zz = xy = xz = yz = 0.0
        for row in rows[point]:
            cx, cy, cz = cx + points[row, 0], cy + points[row, 1], cz + points[row, 2]
        size = rows.shape[1]
        cx, cy, cz = cx / size, cy / size, cz / size
        for row in rows[point]:
            x, y, z = points[row, 0] - cx, points[row, 1] - cy, points[row, 2] - cz
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        scale = 3 / max(xx + yy + zz, 1e-30)
        for column, value in enumerate((xx, yy, zz, xy, xz, yz)):
            out[point, column] = value * scale - (column < 3)
    return out
