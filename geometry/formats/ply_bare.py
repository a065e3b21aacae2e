"""Reads a binary PLY file of nothing but float coordinates, without ever holding its bytes.

Such a file needs only widening, so a copy of it would be most of the cost. Nothing is lost: the
writer narrows the points again.
"""

import os
import re
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..shape import Shape
from .limits import Limits
from .scan import lean_kernel
from .threads import in_ranges

ROW_BYTES = 12
_HEAD_BYTES = 1024
_BLOCK_VALUES = 1 << 15  # stays in the processor's cache between reading and widening
_HEADER = re.compile(
    rb"ply\nformat binary_little_endian 1\.0\n(?:(?:comment|obj_info) [^\r\n]*\n)*"
    rb"element vertex ([1-9][0-9]{0,17})\n"
    rb"property float(?:32)? x\nproperty float(?:32)? y\nproperty float(?:32)? z\n"
    rb"(?:element face 0\nproperty list uchar int vertex_indices\n)?end_header\n"
)
_pread: Any = types.ExternalFunction(
    "pread", types.intp(types.intc, types.voidptr, types.intp, types.int64)
)


class BareCloud(NamedTuple):
    """A Shape's source: the file's header, and its rows as they were widened."""

    head: bytes
    points: NDArray[np.float64]


def read_bare_cloud(descriptor: int, size: int, limits: Limits) -> Shape | None:
    """None if the open file of `size` bytes is of another kind, or not whole."""
    found = size and hasattr(os, "pread") and _HEADER.match(os.pread(descriptor, _HEAD_BYTES, 0))
    if not found or found.end() + ROW_BYTES * (count := int(found[1])) != size:
        return None
    limits.check(points=count)
    points, start = np.empty((count, 3)), found.end()

    def widen(first: int, stop: int) -> bool:
        block = np.empty(_BLOCK_VALUES, np.float32)
        return _widen(descriptor, start + ROW_BYTES * first, block, points[first:stop].ravel())

    if not all(in_ranges(widen, count, ROW_BYTES)):
        return None
    return Shape(points, format="ply", source=BareCloud(found[0], points))


def warm_up_bare() -> None:
    if hasattr(os, "pread"):
        _widen(-1, 0, np.empty(1, np.float32), np.empty(0))


@lean_kernel
def _widen(descriptor: int, at: int, block: NDArray[np.float32], out: NDArray[np.float64]) -> bool:
    """Whether the file had enough floats from byte `at` to fill `out`."""
    for first in range(0, len(out), len(block)):
        values = out[first : first + len(block)]
        if _pread(descriptor, block.ctypes, 4 * len(values), at + 4 * first) != 4 * len(values):
            return False
        for place in range(len(values)):
            values[place] = block[place]
    return True
