"""Kernels for the rows that most text files consist of: bare numbers, evenly parted.

They find a row's separators first, all at once, so that no number waits for the one before it.
A format's own parser takes over at any other row, and must read these rows as they do. Each
returns the byte and the row that it reached, and the row at which it is worth trying again.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .numbers import QUICK_BYTES, ZERO, digits_before, quick_number, short_number
from .scan import CR, LF, SPACE, Bytes, ends_line, inlined, outlined
from .words import WIDE, bits_where, first_bit, u64

_PATIENCE = 64  # rows to leave to the other parser, after a try that got nowhere


@inlined
def store(
    value: float, row: int, slot: int, points: NDArray[np.float64], values: NDArray[np.float64]
) -> None:
    """`slot` is an axis, or 3 plus a row of `values`."""
    if slot < 3:
        points[u64(row), u64(slot)] = value
    else:
        values[u64(slot - 3), u64(row)] = value


@inlined
def _past_spaces(text: Bytes, at: int, limit: int) -> int:
    while text[u64(at)] == SPACE and at < limit:
        at += 1
    return at


@inlined
def _past_line_ends(text: Bytes, at: int, limit: int) -> int:
    while at < limit and ends_line(text[u64(at)]):
        at += 1
    return at


@inlined
def _word_ends(text: Bytes, at: int, separator: int) -> Any:
    """A bit for each of the next bytes that ends a word; none near either end of the text."""
    if not 8 <= at <= len(text) - WIDE - QUICK_BYTES:
        return u64(0)
    return bits_where(text, at, separator, separator) | bits_where(text, at, LF, CR)


@inlined
def _number_row(
    text: Bytes,
    at: int,
    row: int,
    marks: tuple[int, int],
    slots: NDArray[np.int64],
    points: NDArray[np.float64],
    values: NDArray[np.float64],
) -> int:
    """Where the row ends, or -1."""
    separator, point = marks
    limit, base, end, ends = len(text) - QUICK_BYTES, at, at, u64(0)
    for column in range(len(slots)):
        if column and text[u64(end)] != separator:
            return -1
        if not ends:
            base, ends = at, _word_ends(text, at, separator)
            if not ends:
                return -1
        end, ends = base + first_bit(ends), ends & (ends - u64(1))
        value, fits = short_number(text, at, end, point)
        if not fits:
            value, stop = quick_number(text, _past_spaces(text, at, limit), point)
            if stop < 0:
                return -1
            if stop != end:
                end, ends = stop, u64(0)
        store(value, row, slots[u64(column)], points, values)
        at = end + 1
    end = _past_spaces(text, end, limit)
    return end if ends_line(text[u64(end)]) else -1


@outlined
def number_rows(
    text: Bytes,
    at: int,
    first: int,
    stop: int,
    keyword: int,
    marks: tuple[int, int],
    slots: NDArray[np.int64],
    points: NDArray[np.float64],
    values: NDArray[np.float64],
) -> tuple[int, int, int]:
    """Rows of a number for each slot, after a one-letter `keyword` unless that is 0.

    `marks` are the separator and the decimal mark.
    """
    row, limit = first, len(text) - QUICK_BYTES
    while row < stop:
        start = _past_line_ends(text, at, limit)
        if start >= limit:
            break
        if keyword:
            if text[u64(start)] != keyword or text[u64(start + 1)] != SPACE:
                break
            start += 2
        end = _number_row(text, start, row, marks, slots, points, values)
        if end < 0:
            break
        at, row = end, row + 1
    return at, row, row + (1 if row > first else _PATIENCE)


@inlined
def _face_row(text: Bytes, at: int, corners: NDArray[np.int64], filled: int) -> tuple[int, Any]:
    """Where the row ends, or -1, and the corners filled by then."""
    count, ends = np.int64(text[u64(at)]) - ZERO, _word_ends(text, at, SPACE)
    if not (0 < count <= 9 and ends & u64(2) and filled + count <= len(corners)):
        return -1, 0
    end = at + 1
    for corner in range(filled, filled + count):
        ends &= ends - u64(1)
        start, end = end, at + first_bit(ends)
        if text[u64(start)] != SPACE or not ends or not 0 < end - start - 1 <= 8:
            return -1, 0
        corners[u64(corner)], fits = digits_before(text, end, end - start - 1)
        if not fits:
            return -1, 0
    end += text[u64(end)] == SPACE
    return end if ends_line(text[u64(end)]) else -1, filled + count


@outlined
def face_rows(
    text: Bytes,
    at: int,
    first: int,
    stop: int,
    corners: NDArray[np.int64],
    offsets: NDArray[np.int64],
    filled: int,
) -> tuple[int, int, int, int]:
    """Rows of a count and that many corners. Last comes how far `corners` is filled."""
    row = first
    while row < stop:
        start = _past_line_ends(text, at, len(text))
        if start == len(text):
            break
        end, more = _face_row(text, start, corners, filled)
        if end < 0:
            break
        at, row, filled = end, row + 1, more
        offsets[u64(row)] = filled
    return at, row, row + (1 if row > first else _PATIENCE), filled
