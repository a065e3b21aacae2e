"""Reads delimited text (XYZ, TXT, CSV, PTS) as scanners, surveyors and spreadsheets save it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ReadError
from ..shape import Shape
from . import delimited_parse as parse
from .columns import XYZ, cloud_from_columns, whole_if_exact
from .conventions import (
    NAME_THEM,
    ROLES,
    cloud_from_unnamed,
    left_out,
    padded,
    refuse_row_numbers,
    roles,
    with_stated_units,
)
from .delimited_cells import LONG_WHOLE, text_column
from .delimited_layout import Layout, find_layout, is_number, is_word
from .delimited_tidy import tidied_rows, with_tidy_head
from .limits import Limits
from .lines import Part, counted_parts
from .scan import Bytes, as_array
from .text import as_utf8, line_error, without_end_mark
from .threads import in_threads, part_count

_Parsed = tuple[int, int, int, int, int]  # by `parse_rows`

_FIRST_ROWS = 64
_TWO_CELLS = re.compile(r"[-+.\d]+[,;]")  # under another separator than the rest
_SUMMARY = re.compile(rb'(?i)[\r\n][ \t",;]*((grand |sub)?totals?|sum|average|mean)[":]*[,;\t|]')


def read_delimited(data: memoryview, limits: Limits, names: Sequence[str] | None) -> Shape:
    text = with_tidy_head(without_end_mark(as_utf8(data)))
    layout = find_layout(text, named=names is not None)
    if summary := _SUMMARY.search(text, max(layout.start, len(text) - 1024)):
        raise line_error(
            "bad_row", text, summary.start(1), "a row of totals is no point; remove it"
        )
    if layout.group_mark:
        return _read_rows(tidied_rows(text, layout), layout, limits, names)
    try:
        return _read_rows(text, layout, limits, names)
    except ReadError as error:  # Tidying is slow, and few files need it.
        if error.cause != "bad_row" or len(tidy := tidied_rows(text, layout)) == len(text):
            raise
    return _read_rows(tidy, layout, limits, names)


def _read_rows(
    text: memoryview, layout: Layout, limits: Limits, given: Sequence[str] | None
) -> Shape:
    width = max(len(layout.sample), len(layout.headings))
    headings = list(given or roles(layout.headings))
    first = 0 if headings else _first_of_xyz(layout)
    names = padded(headings or [*[""] * first, *XYZ[0]], width)
    dropped = left_out(given)
    kinds = [
        _kind(
            name, layout.sample[place] if place < len(layout.sample) else [], place < len(headings)
        )
        for place, name in enumerate(names)
    ]
    points, columns = _parse(text, layout, limits, names, kinds)

    unnamed = [place >= len(headings) or not headings[place] for place in range(width)]
    dropped |= {place for place in range(width) if unnamed[place] and _is_empty(columns[place])}
    dropped -= {names.index(axis) for axis in XYZ[0]}
    kept = {name: columns[place] for place, name in enumerate(names) if place not in dropped}
    if not headings:
        return cloud_from_unnamed(list(kept.values()), list(kept).index("x"), points)
    if not given and len(headings) < width:  # R leaves its row numbers without a heading
        refuse_row_numbers(columns)
    shape = cloud_from_columns(kept, points)
    return shape if given else with_stated_units(shape, layout.headings)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > len(cells)


def _first_of_xyz(layout: Layout) -> int:
    """Without headings, x, y and z are the first three columns of numbers."""
    numeric = [_mostly_numbers(cells) for cells in layout.sample]
    first = numeric.index(True) if any(numeric) else 0
    if numeric[first : first + 3] != [True] * 3:
        raise ReadError("no_xyz", f"no three columns of numbers are side by side; {NAME_THEM}")
    return first


def _kind(name: str, sample: Sequence[str], has_heading: bool) -> int:
    if name in ROLES:
        return parse.NUMBER
    if sample and all(map(LONG_WHOLE.fullmatch, sample)):  # float64 would round them
        return parse.TEXT
    if not has_heading and any(map(_TWO_CELLS.match, sample)):
        return parse.NUMBER
    # With nothing to say what a column is, text among its numbers is damage, as in S3DIS.
    loose = has_heading or any(map(is_word, sample)) or not _mostly_numbers(sample)
    return parse.NUMBER_OR_TEXT if loose else parse.NUMBER


def _is_empty(column: NDArray[Any]) -> bool:
    return column.dtype.kind == "f" and bool(np.isnan(column[0]) and np.isnan(column).all())


def _parse(
    text: memoryview, layout: Layout, limits: Limits, names: list[str], kinds: list[int]
) -> tuple[NDArray[np.float64], list[NDArray[Any]]]:
    """The points, and every column: those of the points as views."""
    array, others = as_array(text), iter(range(3, len(names)))
    slots = np.array([XYZ[0].index(name) if name in XYZ[0] else next(others) for name in names])
    numeric = [place for place, cells in enumerate(layout.sample) if _mostly_numbers(cells)]
    required = 1 + max([*numeric, *map(names.index, XYZ[0])])
    body = array[layout.start :]
    parts = counted_parts(array, layout.start, part_count(len(body)))
    # A row that starts with a spreadsheet's `#N/A` is a comment to all but the parser.
    lines = sum(part.rows + part.remarks for part in parts)
    room = min(lines, len(body) // required + 1, limits.max_points)
    limits.check_unpacked(room * len(names), len(text))  # rows may leave their last cells off
    points, values = np.empty((room, 3)), np.empty((len(names) - 3, room))
    marks, found = (ord(layout.separator), ord(layout.decimal_mark)), np.array(kinds, np.int64)

    def fill(text: Bytes, start: int, first: int, stop: int) -> _Parsed:
        rules = marks, layout.count is not None, required, found, slots
        return parse.parse_rows(text, start, first, *rules, points[:stop], values)

    if parse.NUMBER_OR_TEXT in kinds:  # Most text shows at once, which spares a second pass.
        fill(array, layout.start, 0, min(room, _FIRST_ROWS))
    while True:  # twice if a column turns out to be text
        before = found.copy()
        parsed = _parse_in_parts(array, parts, room, fill) if len(parts) > 1 else None
        outcome, rows, announced, at, column = parsed or fill(array, layout.start, 0, room)
        if outcome != parse.DONE or (found == before).all():
            break
    if outcome == parse.FULL and room == limits.max_points:
        limits.check(points=room + 1)
    if outcome != parse.DONE:
        raise _row_error(text, outcome, at, column, required, names)
    if layout.count and rows != (announced := announced + layout.count[1]):
        problem = f"the file announces {announced:,} rows and has {rows:,}"
        cause = "truncated" if rows < announced else "bad_row"
        raise line_error(cause, text, layout.count[0], problem)
    if rows == 0:
        raise ReadError("no_points", "the file has no rows of numbers")

    def typed(slot: int, kind: int) -> NDArray[Any]:
        if slot < 3:
            return points[:rows, slot]
        cells = values[slot - 3, :rows]
        return text_column(array, cells) if kind == parse.TEXT else whole_if_exact(cells)

    return points[:rows], [typed(slot, kind) for slot, kind in zip(slots, found, strict=True)]


def _parse_in_parts(
    text: Bytes, parts: list[Part], room: int, fill: Callable[[Bytes, int, int, int], _Parsed]
) -> _Parsed | None:
    """Each part fills the rows that its lines foretell. None if they were wrong, or a line is."""
    bounds = [0, *(part.span.stop for part in parts)]
    if bounds[-1] > room:
        return None
    results = in_threads(
        lambda i: fill(text[: parts[i].end], parts[i].start, bounds[i], bounds[i + 1]),
        range(len(parts)),
    )
    outcomes, rows, announced, *_ = zip(*results, strict=True)
    if set(outcomes) != {parse.DONE} or list(rows[:-1]) != bounds[1:-1]:
        return None
    return parse.DONE, rows[-1], sum(announced), len(text), 0


def _row_error(
    text: memoryview, outcome: int, at: int, column: int, required: int, names: list[str]
) -> ReadError:
    expected = {
        parse.BAD_CELL: f"a number in column {column + 1}",
        parse.TOO_MANY: f"at most {len(names)} cells, as in the other rows",
    }.get(outcome, f"{required} cells, as in the other rows")
    if outcome != parse.TOO_MANY and re.compile(rb'[-+.,\deE"]*\Z').match(text, at):
        return line_error("truncated", text, at, f"the file ends inside a row: expected {expected}")
    return line_error("bad_row", text, at, f"expected {expected}")
