"""Kernels that parse the rows of delimited text."""

import numpy as np
from numpy.typing import NDArray

from .numbers import is_digit, parse_digits, parse_number
from .plain_rows import number_rows, store
from .scan import (
    HASH,
    LOWER_CASE,
    SPACE,
    TAB,
    Bytes,
    byte_at,
    ends_line,
    ends_row,
    inlined,
    is_letter,
    lean_kernel,
    line_end,
    outlined,
)

# What a column holds. One of NUMBER_OR_TEXT becomes TEXT at its first cell that is not a number.
NUMBER, NUMBER_OR_TEXT, TEXT = range(3)
DONE, FULL, BAD_CELL, TOO_FEW, TOO_MANY = range(5)
CELL_BYTES = 1 << 16  # a text cell is stored as its start times this, plus its length

_QUOTE, _SLASH, _BANG, _QUERY, _FIRST_CAPITAL, _LAST_CAPITAL = b'"/!?AZ'
_NA, _N_A, _SHEET_N_A, _NULL = (int.from_bytes(word) for word in b"na n/a #n/a null".split())


@inlined
def _skip_padding(text: Bytes, at: int, separator: int) -> int:
    while byte_at(text, at) == SPACE or (byte_at(text, at) == TAB and separator != TAB):
        at += 1
    return at


@inlined
def _skip_empty_cells(text: Bytes, at: int, separator: int) -> int:
    while True:
        byte = byte_at(text, at)
        if not ((byte == separator) | (byte == SPACE) | (byte == TAB) | (byte == _QUOTE)):
            return at
        at += 1


@inlined
def _is_comment(text: Bytes, at: int) -> bool:
    """`#` and `//` start comments, but a spreadsheet's `#N/A` and `#REF!` are cells."""
    if byte_at(text, at) != HASH:
        return byte_at(text, at) == _SLASH and byte_at(text, at + 1) == _SLASH
    end = at + 1
    while _FIRST_CAPITAL <= byte_at(text, end) <= _LAST_CAPITAL:
        end += 1
    mark = byte_at(text, end)
    overflowed = end == at + 1 and mark == HASH and byte_at(text, end + 1) == HASH
    if overflowed:  # a cell too narrow for its number, if digits and no letters follow
        digits = False
        for place in range(at, line_end(text, at)):
            if is_letter(text[place]):
                return True
            digits |= is_digit(text[place])
        return not digits
    return not (end > at + 1 and ((mark == _SLASH) | (mark == _BANG) | (mark == _QUERY)))


@outlined
def _odd_cell(
    text: Bytes, at: int, separator: int, point: int, as_text: bool
) -> tuple[bool, float, int]:
    """A cell in quotes, empty or of text: whether it is as wanted, its value, and its end or -1."""
    start = end = at
    if byte_at(text, at) == _QUOTE:
        start = end = at + 1
        while byte_at(text, end) != _QUOTE or byte_at(text, end + 1) == _QUOTE:
            if end >= min(len(text), start + CELL_BYTES):
                return False, 0.0, -1
            end += 2 if byte_at(text, end) == _QUOTE else 1
        after = end + 1
    else:
        while byte_at(text, end) != separator and not ends_line(byte_at(text, end)):
            if separator == SPACE and byte_at(text, end) == TAB:
                break
            end += 1
        after = end
    start = min(_skip_padding(text, start, separator), end)
    while end > start and (text[end - 1] == SPACE or text[end - 1] == TAB):
        end -= 1
    if start == end:
        return True, np.nan, after
    if as_text:
        return end - start < CELL_BYTES, float(start * CELL_BYTES + end - start), after
    value, number_end = parse_number(text, start, point)
    if number_end == end:
        return True, value, after
    letters = 0
    for place in range(start, min(end, start + 5)):
        letters = letters << 8 | text[place] | LOWER_CASE
    missing = (letters == _NA) | (letters == _N_A) | (letters == _SHEET_N_A) | (letters == _NULL)
    return missing, np.nan, after


@lean_kernel
def parse_rows(
    text: Bytes,
    at: int,
    row: int,
    marks: tuple[int, int],
    counted: bool,
    required: int,
    kinds: NDArray[np.int64],
    slots: NDArray[np.int64],
    points: NDArray[np.float64],
    values: NDArray[np.float64],
) -> tuple[int, int, int, int, int]:
    """Fill `points` and `values`, which is (columns - 3, rows), from `row`, and update `kinds`.

    Args:
        marks: the separator, where a space stands for any blanks, and the decimal mark.
        counted: whether a line of one whole number announces that many rows.
        required: the cells that each row must have; those after them may be left off.
        slots: for each column its axis, or 3 plus its row of `values`.

    Returns the outcome, the next row, the rows announced, and the byte and column of the stop.
    """
    separator, point = marks
    announced, quick, retry = 0, separator != point, row
    for column in range(len(kinds)):
        quick &= kinds[column] != TEXT
    while at < len(text):
        if quick and row >= retry:
            at, row, retry = number_rows(
                text, at, row, len(points), 0, marks, slots, points, values
            )
            continue
        if ends_line(byte_at(text, at)):
            at += 1
            continue
        first = _skip_empty_cells(text, at, separator)
        if ends_line(byte_at(text, first)) or _is_comment(text, first):
            at = line_end(text, first)
            continue
        if counted:
            count, end = parse_digits(text, first)
            if end >= 0 and ends_line(byte_at(text, _skip_empty_cells(text, end, separator))):
                announced, at = min(announced + count, 1 << 62), line_end(text, end)
                continue
        if row == len(points):
            return FULL, row, announced, at, 0
        more = True
        for column in range(len(kinds)):
            value = np.nan
            if more:
                at = _skip_padding(text, at, separator)
                odd = kinds[column] == TEXT or byte_at(text, at) == _QUOTE
                value, end = (np.nan, -1) if odd else parse_number(text, at, point)
                after = byte_at(text, max(end, at))
                plain = (after == separator) | ends_row(after) | (after == SPACE)
                if end < 0 or not plain:
                    end = -1
                elif after == SPACE and separator != SPACE:
                    after = byte_at(text, _skip_padding(text, end, separator))
                    end = end if (after == separator) | ends_row(after) else -1
                if end < 0:
                    fits, value, end = _odd_cell(text, at, separator, point, kinds[column] == TEXT)
                    if end < 0 or not (fits or kinds[column] == NUMBER_OR_TEXT):
                        return BAD_CELL, row, announced, at, column
                    if not fits:
                        kinds[column] = TEXT
                at = _skip_padding(text, end, separator)
                more = not ends_row(byte_at(text, at))
                if more and (at == end if separator == SPACE else byte_at(text, at) != separator):
                    return BAD_CELL, row, announced, at, column
                at += more and separator != SPACE
                if at == len(text) and more and column + 1 < required:  # cut after a separator
                    return TOO_FEW, row, announced, at, column + 1
            elif column < required:
                return TOO_FEW, row, announced, at, column
            store(value, row, slots[column], points, values)
        at = _skip_empty_cells(text, at, separator)
        if not ends_row(byte_at(text, at)):
            return TOO_MANY, row, announced, at, len(kinds)
        at, row = line_end(text, at), row + 1
    return DONE, row, announced, at, 0
