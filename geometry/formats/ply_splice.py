"""Copies the rows of a PLY file with more values on each. What was there is never re-encoded."""

from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import kernel_input
from .lines import Part, close_gaps, counted_parts
from .numbers import POINT
from .ply_bare import ROW_BYTES
from .scan import CR, HASH, LF, Bytes, as_array, byte_at, ends_row, inlined, lean_kernel, next_row
from .spelling import spell, spelled_size
from .threads import in_ranges, in_threads, part_count
from .words import (
    WIDE,
    bits_where,
    copy_bytes,
    first_bit,
    prefetch,
    store4,
    store8,
    store_point,
    u64,
)

_ROWS_AHEAD = 128
_NO_BOUNDS = kernel_input(np.empty(0), np.int64)


def widen_binary_rows(
    data: memoryview, bounds: NDArray[np.int64], before: NDArray[Any], after: NDArray[Any]
) -> Bytes:
    """The rows `data[bounds[i]:bounds[i+1]]`, each between `before[i]` and `after[i]`."""
    rows = np.empty(bounds[-1] - bounds[0] + before.nbytes + after.nbytes, np.uint8)
    before, after = (kernel_input(part.view(np.uint8), np.uint8) for part in (before, after))
    _widen_binary(as_array(data), kernel_input(bounds, np.int64), before, after, rows)
    return rows


def label_binary_rows(
    rows: memoryview | NDArray[np.float64],
    bounds: NDArray[np.int64] | None,
    endings: NDArray[Any],
    choices: NDArray[np.integer],
    numbers: NDArray[Any],
    out: Bytes,
) -> int:
    """Put the rows into `out`, each with `endings[choices[i]]` and `numbers[i]`; return their size.

    An ending has at most 8 bytes, and a number 4. `bounds` is None for rows of one size.
    Rows that are given as points are written as three floats.
    """
    words = kernel_input(endings.view(f"V{endings.itemsize}").astype("V8").view("<u8"), np.uint64)
    picks = kernel_input(choices, np.int32)
    bits = kernel_input(np.ascontiguousarray(numbers).view("<u4"), np.uint32)
    size = len(rows) if isinstance(rows, memoryview) else ROW_BYTES * len(rows)
    starts = _NO_BOUNDS if bounds is None else kernel_input(bounds - bounds[0], np.int64)
    step, added = size // len(picks), endings.itemsize + 4

    def label(first: int, stop: int) -> None:
        at, end = (step * first, step * stop) if bounds is None else starts[[first, stop]]
        tails = words, endings.itemsize, picks[first:stop], bits[first:stop]
        room = out[at + added * first : end + added * stop]
        if isinstance(rows, memoryview):
            _label_binary(as_array(rows[at:end]), starts[first : stop + 1], *tails, room)
        else:
            _label_points(kernel_input(rows[first:stop], np.float64), *tails, room)

    in_ranges(label, len(picks), step + added)
    return size + added * len(picks)


class TextRows:
    """An element's rows, without the comments and empty lines that strict readers refuse.

    Row i ends with `phrases[choices[i]]` and `numbers[i]`, if there are any choices.
    """

    def __init__(
        self,
        text: memoryview,
        phrases: list[str],
        choices: NDArray[np.integer],
        numbers: NDArray[np.floating],
    ) -> None:
        self._text = as_array(text)
        spaced = [f" {phrase} ".encode() for phrase in phrases]
        width = max(map(len, spaced)) + 16
        self._phrases = as_array(b"".join(phrase.ljust(width) for phrase in spaced))
        self._sizes = np.array([len(phrase) for phrase in spaced])
        self._choices = kernel_input(choices, np.int32)
        self._numbers = kernel_input(numbers, np.float32)
        if (wanted := part_count(len(text))) > 1:
            self._parts = counted_parts(self._text, 0, wanted)
        else:  # The line ends are among its bytes, all but the last.
            self._parts = [Part(0, len(text), 0, len(choices), 0, 0, len(text) + 1 - len(choices))]
        self._starts = [
            0,
            *accumulate(in_threads(self._room, self._parts, copied=8 * len(choices))),
        ]
        self.room = self._starts[-1]  # exact, in parts, unless there is something to leave out

    def _room(self, part: Part) -> int:
        added = _added_bytes(self._sizes, self._choices[part.span], self._numbers[part.span])
        return part.line_bytes + part.rows + added

    def write(self, out: Bytes) -> int:
        """Put them into `out`, and return their size."""

        def label(i: int) -> int:
            part, room = self._parts[i], out[self._starts[i] : self._starts[i + 1]]
            tails = self._phrases, self._sizes, self._choices[part.span], self._numbers[part.span]
            return _label_text(self._text[part.start : part.end], *tails, room)

        return close_gaps(out, self._starts, in_threads(label, range(len(self._parts))))[-1]


@lean_kernel
def _widen_binary(
    data: Bytes, bounds: NDArray[np.int64], before: Bytes, after: Bytes, out: Bytes
) -> None:
    rows, size = len(bounds) - 1, 0
    ahead, behind = len(before) // rows, len(after) // rows
    for row in range(rows):
        size = copy_bytes(before, row * ahead, ahead, out, size)
        size = copy_bytes(data, bounds[row], bounds[row + 1] - bounds[row], out, size)
        size = copy_bytes(after, row * behind, behind, out, size)


@lean_kernel
def _label_binary(
    data: Bytes,
    bounds: NDArray[np.int64],
    endings: NDArray[np.uint64],
    ending_size: int,
    choices: NDArray[np.int32],
    numbers: NDArray[np.uint32],
    out: Bytes,
) -> None:
    at, size, step = 0, 0, len(data) // len(choices)
    for row in range(len(choices)):
        count = bounds[row + 1] - bounds[row] if len(bounds) else step
        size = copy_bytes(data, at, count, out, size)
        store8(out, size, endings[choices[row]])
        store4(out, size + ending_size, numbers[row])
        at, size = at + count, size + ending_size + 4


@lean_kernel
def _label_points(
    points: NDArray[np.float64],
    endings: NDArray[np.uint64],
    ending_size: int,
    choices: NDArray[np.int32],
    numbers: NDArray[np.uint32],
    out: Bytes,
) -> None:
    size = 0
    for row in range(len(choices)):
        prefetch(points, 3 * (row + _ROWS_AHEAD))  # memory is all that this loop waits for
        prefetch(out, size + 24 * _ROWS_AHEAD)
        ending, number = endings[choices[u64(row)]], numbers[u64(row)]
        store_point(points, row, out, size)
        store8(out, size + ROW_BYTES, ending)
        store4(out, size + ROW_BYTES + ending_size, number)
        size += ROW_BYTES + ending_size + 4


@lean_kernel
def _added_bytes(
    sizes: NDArray[np.int64], choices: NDArray[np.int32], numbers: NDArray[np.float32]
) -> int:
    total: Any = 0
    for row in range(len(choices)):
        total += sizes[choices[row]]
    for row in range(len(numbers)):
        total += spelled_size(numbers[row])
    return total


@inlined
def _row_end(text: Bytes, at: int) -> int:
    end = at
    while end + WIDE <= len(text):
        ends = bits_where(text, end, LF, CR) | bits_where(text, end, HASH, HASH)
        if ends:
            end += first_bit(ends)
            break
        end += WIDE
    # The `#` of Visual C's 1.#QNAN starts no comment.
    while not ends_row(byte_at(text, end)) or _in_number(text, end):
        end += 1
    return end


@inlined
def _in_number(text: Bytes, at: int) -> bool:
    return byte_at(text, at) == HASH and byte_at(text, max(at - 1, 0)) == POINT


@lean_kernel
def _label_text(
    text: Bytes,
    phrases: Bytes,
    sizes: NDArray[np.int64],
    choices: NDArray[np.int32],
    numbers: NDArray[np.float32],
    out: Bytes,
) -> int:
    """Copy every row, with its ending if it has one. `phrases` are padded to one width."""
    row, size, width = 0, 0, len(phrases) // len(sizes)
    at = next_row(text, 0)
    while at < len(text):
        end = _row_end(text, at)
        size = copy_bytes(text, at, end - at, out, size)
        if row < len(choices):
            choice = choices[u64(row)]
            choice = choice + len(sizes) if choice < 0 else choice
            size = copy_bytes(phrases, choice * width, sizes[u64(choice)], out, size)
            size = spell(numbers[u64(row)], out, size)
        out[u64(size)] = LF
        size, row, at = size + 1, row + 1, next_row(text, end)
    return size
