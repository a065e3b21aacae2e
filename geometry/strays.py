"""Finds a scan's stray points, a single one of which would set an object's centre and size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ops.jit import kernel
from .arrays import kernel_input
from .frame import Frame
from .nearest import nearest_points
from .rows import probe_rows

_PROBES = 2048  # points that stand for the cloud
_TRIMMED = 0.02  # of them, at each end of each axis, to give the box of its bulk
_MARGIN = 0.1  # of the box's longest half side; points this near to it cannot distort much
_COMPANY = 4  # A point is stray if it has not this many probes within reach,
_REACH, _SPACINGS = 0.3, 4  # which is the larger of this many half sides and usual spacings.
_SPACING_PROBES = 32


@kernel()
def _outside(points: Any, low: Any, high: Any) -> Any:
    found = np.zeros(len(points), np.bool_)
    for row in range(len(points)):
        for axis in range(3):
            found[row] |= not low[axis] <= points[row, axis] <= high[axis]
    return found


def stray_rows(points: NDArray[np.float64]) -> NDArray[np.int64]:
    """The rows of finite points that lie both outside the cloud's bulk and far from all others."""
    if len(points) <= _SPACING_PROBES:
        return np.empty(0, np.int64)
    probes = points[probe_rows(len(points), _PROBES)]
    trimmed = int(_TRIMMED * len(probes))
    low, high = np.sort(probes.T, axis=1)[:, [trimmed, -1 - trimmed]].T
    size = float((high / 2 - low / 2).max())
    outside = _outside(
        kernel_input(points, np.float64), low - _MARGIN * size, high + _MARGIN * size
    )
    suspects = np.flatnonzero(outside)
    if not len(suspects) or not size:
        return suspects[:0]

    frame = Frame(tuple((low / 2 + high / 2).tolist()), size)
    usual = probes[:: len(probes) // _SPACING_PROBES]
    known, asked = (
        frame.normalize(array) for array in (probes, np.concatenate([usual, points[suspects]]))
    )
    distances = nearest_points(known, asked, _COMPANY)[1][:, -1]
    reach = max(_REACH, _SPACINGS * np.median(distances[: len(usual)]))
    return suspects[distances[len(usual) :] > reach]
