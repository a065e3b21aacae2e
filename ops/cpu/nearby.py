"""What the steps that gather a point's neighbours share. Points have four columns."""

from typing import Any

import numpy as np

from ..jit import kernel
from .quads import four_quads, quad
from .raw import prefetch
from .wide import NARROW, fill, multiply_add, store

_CACHED = 400_000  # bytes
_AHEAD = 8  # centres
_CLOSE = 64  # rows


@kernel(_nrt=False, forceinline=True)
def locate(
    centre: int,
    centres: Any,
    points: Any,
    count: int,
    rows: Any,
    k: int,
    slots: int,
    near: Any,
    offsets: Any,
) -> None:
    """List a centre's k neighbours in `near`, and the ways to them, a quad each, in `offsets`.

    Both get `slots` entries. One past k, or outside the `count` points, is -1 with no offset.
    """
    for slot in range(slots):
        row = rows[slot] if slot < k else -1
        near[slot] = row if 0 <= row < count else -1
    here = quad(centres, 4 * centre)
    for slot in range(0, slots, 4):
        a, b, c, d = near[slot], near[slot + 1], near[slot + 2], near[slot + 3]
        if a | b | c | d >= 0:
            store(offsets, 4 * slot, four_quads(points, 4 * a, 4 * b, 4 * c, 4 * d) - here)
            continue
        for lane in range(4 * slot, 4 * slot + NARROW):
            row, axis = near[lane >> 2], lane & 3
            offsets[lane] = points[4 * row + axis] - centres[4 * centre + axis] if row >= 0 else 0


@kernel(_nrt=False, forceinline=True)
def project(offsets: Any, at: int, x: Any, y: Any, z: Any, base: Any) -> Any:
    """`base`, plus three vectors of weights times the coordinates at `at`."""
    value = multiply_add(fill(x, offsets[at]), x, base)
    value = multiply_add(fill(x, offsets[at + 1]), y, value)
    return multiply_add(fill(x, offsets[at + 2]), z, value)


@kernel(_nrt=False, forceinline=True)
def fetch_ahead(
    point: int, count: int, rows: Any, k: int, features: int, pitch: int, skip: int, far: Any
) -> None:
    """Have the cache ready for a later point of a level whose neighbours are its own points.

    In curve order most neighbours are close rows, which are fetched in turn. The others are
    fetched one by one, less their first `skip` bytes. `far` is room for k of them.
    """
    if count * pitch < _CACHED or point + _AHEAD >= count:
        return
    for line in range(0, pitch, 64):
        prefetch(features + (point + _CLOSE) * pitch + line)
    found = 0
    for slot in range((point + _AHEAD) * k, (point + _AHEAD + 1) * k):
        far[found] = rows[slot]
        found += np.uint64(rows[slot] - point + 2 * _CLOSE) > 3 * _CLOSE
    for slot in range(found):
        for line in range(skip, min(pitch, skip + 1024), 64):
            prefetch(features + far[slot] * pitch + line)
