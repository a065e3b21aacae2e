"""Makes a column of strings or long integers from the text cells that the parser located."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .delimited_parse import CELL_BYTES
from .numbers import append_digits
from .scan import Bytes, inlined, lean_kernel
from .words import copy_bytes, u64

LONG_WHOLE = re.compile(r"[1-9][0-9]{15,18}")  # such as a time in nanoseconds

_BLOCK_BYTES = 4 * CELL_BYTES  # any cell fits, and Python's strings for them stay few
# In no cell: one with a line end is in quotes, and so has its own quotes in pairs.
_BETWEEN = '\n"\n'
_BETWEEN_BYTES = tuple(_BETWEEN.encode())


def text_column(text: Bytes, cells: NDArray[np.float64]) -> NDArray[Any]:
    """Strings, or integers if the column is text only so as to keep all their digits."""
    if LONG_WHOLE.fullmatch(_strings(text, cells[:1])[0]):
        numbers = np.empty(len(cells), np.int64)
        _fill_whole(text, cells, numbers)
        odd = numbers < 0
        with suppress(ValueError, OverflowError):
            numbers[odd] = _strings(text, cells[odd]).astype(np.int64)
            return numbers
    return _strings(text, cells)


def _strings(text: Bytes, cells: NDArray[np.float64]) -> NDArray[Any]:
    strings = np.empty(len(cells), np.dtypes.StringDType())
    block, row = np.empty(_BLOCK_BYTES, np.uint8), 0
    while row < len(cells):
        joined = str(block[: _join(text, cells[row:], block)].data, "utf-8", "replace")
        found = joined.split(_BETWEEN)[:-1]
        if '""' in joined:
            found = [cell.replace('""', '"') for cell in found]
        strings[row : row + len(found)] = found
        row += len(found)
    return strings


@inlined
def _span(cell: float) -> tuple[int, int]:
    """Where a cell starts, and its length."""
    return divmod(0 if np.isnan(cell) else int(cell), CELL_BYTES)


@lean_kernel
def _join(text: Bytes, cells: NDArray[np.float64], out: Bytes) -> int:
    """Write as many cells as fit, with `_BETWEEN` after each, and return their size."""
    size = 0
    for row in range(len(cells)):
        start, length = _span(cells[row])
        if size + length + len(_BETWEEN_BYTES) > len(out):
            break
        size = copy_bytes(text, start, length, out, size)
        for byte in _BETWEEN_BYTES:
            out[size] = byte
            size += 1
    return size


@lean_kernel
def _fill_whole(text: Bytes, cells: NDArray[np.float64], out: NDArray[np.int64]) -> None:
    """Negative for a cell that is not bare digits, or is past the range of int64."""
    for row in range(len(cells)):
        start, length = _span(cells[row])
        value, end = append_digits(text, start, u64(0))
        out[row] = np.int64(value) if 0 < length <= 19 and end == start + length else -1
