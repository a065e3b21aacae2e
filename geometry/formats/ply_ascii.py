"""The rows of an ASCII PLY file: one line each."""

import re
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ReadError
from .columns import XYZ, find_names
from .limits import Limits
from .lines import close_gaps, counted_parts
from .numbers import POINT, parse_digits, parse_float
from .plain_rows import face_rows, number_rows, store
from .ply_header import Element, Property, Table
from .scan import (
    SPACE,
    Bytes,
    as_array,
    byte_at,
    ends_row,
    ends_word,
    inlined,
    lean_kernel,
    line_end,
    next_row,
    outlined,
    skip_blanks,
)
from .text import line_error, row_error
from .threads import in_threads, part_count
from .words import u64

_CORNERS, _OTHER_LIST = -1, -2  # the kind of a scalar is its slot
_DONE, _NO_ROW, _BAD_ROW, _FULL = range(4)
# What may follow the last row: padding, an end-of-file mark and comments.
_MORE = re.compile(rb"(?s)(?:[\s\x00\x1a]++|(?:#|comment)[^\r\n]*+)*+(.)")


def read_rows(
    text: memoryview,
    start: int,
    element: Element,
    corners: Property | None,
    limits: Limits,
    spare: int = 0,
) -> Table:
    """Every scalar property of `element`, and the list `corners` if there is one.

    A row may end in up to `spare` more numbers, which are not kept.
    """
    scalars = element.scalars
    xyz = find_names(scalars, XYZ)  # these keep every written digit, whatever their declared type
    others = [name for name in scalars if name not in xyz]
    slots = {name: slot for slot, name in [*enumerate(xyz), *enumerate(others, 3)]}
    names = iter(scalars)
    kinds = [
        slots[next(names)]
        if p.length_dtype is None
        else (_CORNERS if p == corners else _OTHER_LIST)
        for p in element.properties
    ]
    # A value takes two bytes or more, so the text runs out before these arrays do.
    most_values = (len(text) - start + 1) // 2
    rows = min(element.count, most_values // len(kinds) + 1)
    points, values = np.empty((rows if xyz else 0, 3)), np.empty((len(others), rows))
    offsets = np.empty(rows + 1 if corners else 1, np.int64)
    offsets[0] = 0
    array, arguments = as_array(text), (np.array(kinds, np.int64), spare, points, values, offsets)
    most_items = min(most_values, limits.max_corners) if corners else 0
    outcome, row = _DONE, rows
    if parsed := _parse_in_parts(array, start, rows, most_items, arguments):
        at, items = parsed
    else:  # on one thread, or to find the first bad row
        items = np.empty(min(4 * rows, most_items), np.int64)
        outcome, row, at, _ = _parse(array, start, 0, rows, items, *arguments, 0)
        if outcome == _FULL:
            items = np.empty(most_items, np.int64)
            outcome, row, at, _ = _parse(array, start, 0, rows, items, *arguments, 0)
    if outcome == _FULL:
        limits.check(corners=len(items) + 1)
    if outcome in (_BAD_ROW, _FULL):
        raise row_error(text, at, f"{_describe(element)} for {element.name} {row + 1:,}")
    _require(element, row)
    found = dict(zip(xyz, points.T, strict=False))
    found |= {n: _as_declared(c, scalars[n].dtype) for n, c in zip(others, values, strict=True)}
    table = Table(at, {name: found[name] for name in scalars}, points=points if xyz else None)
    if corners is None:
        return table
    items.resize(offsets[-1], refcheck=False)
    return table._replace(corners=items, offsets=offsets)


def _parse_in_parts(
    text: Bytes, start: int, rows: int, most_items: int, arguments: tuple[Any, ...]
) -> tuple[int, NDArray[np.int64]] | None:
    """Where the rows end, and their corners. None if the text is small, or something is wrong."""
    kinds, offsets = arguments[0], arguments[-1]
    if (wanted := part_count(len(text) - start)) == 1:
        return None
    parts = [part for part in counted_parts(text, start, wanted) if part.first_row < rows]
    # Each property takes a word that is no corner. Only the last part may have others' rows.
    own = [min(part.rows, rows - part.first_row) for part in parts]
    spare_words = (max(p.words - n * len(kinds), 0) for p, n in zip(parts, own, strict=True))
    starts = [0, *accumulate(words if most_items else 0 for words in spare_words)]
    if sum(own) < rows or starts[-1] > most_items:
        return None
    items = np.empty(starts[-1], np.int64)

    def parse(i: int) -> tuple[int, int, int, int]:
        part, room = parts[i], items[: starts[i + 1]]
        return _parse(
            text[: part.end], part.start, part.first_row, own[i], room, *arguments, starts[i]
        )

    outcomes, _, ends, filled = zip(*in_threads(parse, range(len(parts))), strict=True)
    if any(outcome != _DONE for outcome in outcomes):
        return None
    places = close_gaps(items, starts, [end - at for at, end in zip(starts, filled, strict=False)])
    for part, was, now in zip(parts, starts, places, strict=False):
        if was != now:
            offsets[1:][part.span] -= was - now
    return ends[-1], items


def skip_rows(text: memoryview, start: int, element: Element) -> int:
    """The byte after the last row of `element`."""
    rows, end = _skip(as_array(text), start, min(element.count, len(text)))
    _require(element, rows)
    return end


def check_end(text: memoryview, end: int) -> None:
    """Refuse rows past the last one that was declared, which would be dropped."""
    if rest := _MORE.match(text, end):
        problem = "the file has more rows than its header declares"
        raise line_error("bad_row", text, rest.start(1), problem)


def _require(element: Element, whole_rows: int) -> None:
    if whole_rows < element.count:
        raise ReadError(
            "truncated",
            f"the file ends after {whole_rows:,} {element.name} rows; "
            f"the header promises {element.count:,}",
        )


def _describe(element: Element) -> str:
    names = [
        p.name if p.length_dtype is None else f"a count and that many {p.name}"
        for p in element.properties
    ]
    numbers = "" if element.lists else f"{len(names)} numbers "
    return f"{numbers}({', '.join(names)[:200]})"


def _as_declared(column: NDArray[np.float64], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`column` in its declared type, unless that is an integer type that cannot hold it."""
    declared = column.astype(dtype, copy=False)
    return declared if dtype.kind == "f" or (declared == column).all() else column


@lean_kernel
def _skip(text: Bytes, at: int, count: int) -> tuple[int, int]:
    for row in range(count):
        at = next_row(text, at)
        if at == len(text):
            return row, at
        at = line_end(text, at)
    return count, at


@inlined
def _parse_whole(text: Bytes, at: int, must: bool) -> tuple[int, int]:
    """A word that is a number, and a whole one if it `must` be."""
    value, end = parse_digits(text, at)
    return (value, end) if end >= 0 and ends_word(byte_at(text, end)) else _as_whole(text, at, must)


@outlined
def _as_whole(text: Bytes, at: int, must: bool) -> tuple[int, int]:
    value, end = parse_float(text, at)  # NumPy writes indices as 1.0e+00
    whole = abs(value) < 2.0**53 and value == int(value)
    return int(value) if whole else 0, end if whole or not must else -1


@lean_kernel
def _parse(
    text: Bytes,
    at: int,
    first: int,
    rows: int,
    corners: NDArray[np.int64],
    kinds: NDArray[np.int64],
    spare: int,
    points: NDArray[np.float64],
    values: NDArray[np.float64],
    offsets: NDArray[np.int64],
    filled: int,
) -> tuple[int, int, int, int]:
    """Fill the arrays from row `first`, and `corners` from `filled`.

    Returns the outcome, and the row, the byte and the corner at which it stopped.
    """
    only_numbers, only_corners = True, len(kinds) == 1 and kinds[0] == _CORNERS
    for place in range(len(kinds)):
        only_numbers &= kinds[place] >= 0
    row, stop, retry = first, first + rows, first
    while row < stop:
        if row >= retry and only_numbers:
            marks = (SPACE, POINT)
            at, row, retry = number_rows(text, at, row, stop, 0, marks, kinds, points, values)
            continue
        if row >= retry and only_corners:
            at, row, retry, filled = face_rows(text, at, row, stop, corners, offsets, filled)
            continue
        at = next_row(text, at)
        if at == len(text):
            return _NO_ROW, row, at, filled
        for place in range(len(kinds)):
            kind = kinds[u64(place)]
            if kind >= 0:
                value, end = parse_float(text, at)
                if end < 0:
                    return _BAD_ROW, row, at, filled
                store(value, row, kind, points, values)
                at = skip_blanks(text, end)
                continue
            length, end = _parse_whole(text, at, True)
            if end < 0 or length < 0:
                return _BAD_ROW, row, at, filled
            at = skip_blanks(text, end)
            for _ in range(length):
                index, end = _parse_whole(text, at, kind == _CORNERS)
                if end < 0:
                    return _BAD_ROW, row, at, filled
                if kind == _CORNERS:
                    if filled == len(corners):
                        return _FULL, row, at, filled
                    corners[u64(filled)] = index
                    filled += 1
                at = skip_blanks(text, end)
            if kind == _CORNERS:
                offsets[u64(row + 1)] = filled
        for _ in range(spare):
            end = parse_float(text, at)[1]
            at = at if end < 0 else skip_blanks(text, end)
        if not ends_row(byte_at(text, at)):
            return _BAD_ROW, row, at, filled
        row += 1
    return _DONE, row, at, filled
