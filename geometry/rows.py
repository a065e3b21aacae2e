"""Which of a file's rows a model may see."""

import numpy as np
from numpy.typing import NDArray

from .shape import Shape

Rows = NDArray[np.int64] | slice

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, and follow no pattern in a file's rows.


def probe_rows(count: int, most: int = 4096) -> NDArray[np.int64]:
    """At most that many rows, which stand for all."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * _GOLDEN % 1 * count).astype(np.int64)


def finite_rows(points: NDArray[np.float64]) -> Rows:
    """An index to the rows without NaN or infinity; a slice, which copies nothing, for all."""
    finite = np.isfinite(points)
    return slice(None) if finite.all() else np.flatnonzero(finite.all(axis=1))


def usable_rows(shape: Shape) -> Rows:
    """The same for the vertices that are finite and that the file does not withhold."""
    if shape.skipped is None:
        return finite_rows(shape.points)
    return np.flatnonzero(np.isfinite(shape.points).all(axis=1) & ~shape.skipped)


def left_out(shape: Shape, usable: int) -> list[str]:
    """Notes on the other vertices."""
    skipped = 0 if shape.skipped is None else int(np.count_nonzero(shape.skipped))
    reasons = {
        "hold NaN or infinity": len(shape.points) - usable - skipped,
        "the file marks as withheld or noise": skipped,
    }
    return [f"Left out {count} rows that {why}." for why, count in reasons.items() if count]
