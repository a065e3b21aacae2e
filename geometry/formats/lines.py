"""Cuts text into parts of whole lines, so that each thread can fill its own rows of one result."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .scan import CR, HASH, LF, SPACE, TAB, Bytes, byte_at, lean_kernel
from .threads import in_threads
from .words import WIDE, bits_where, count_bits, u64

_LINE_END = re.compile(rb"[\r\n]")


class Part(NamedTuple):
    """Whole lines of a text. A row is a line with more on it than blanks and a `#` comment."""

    start: int
    end: int
    first_row: int
    rows: int
    remarks: int  # the lines that start with `#`
    words: int
    line_bytes: int  # all but the line ends

    @property
    def span(self) -> slice:
        return slice(self.first_row, self.first_row + self.rows)


def line_cuts(text: Bytes, start: int, parts: int) -> list[int]:
    """`start`, the line ends that make up to `parts` parts of the text after it, and its end."""
    marks = [start + (len(text) - start) * part // parts for part in range(1, parts + 1)]
    found = (_LINE_END.search(text.data, *stretch) for stretch in pairwise(marks))
    return [start, *(end.start() for end in found if end), len(text)]


def counted_parts(text: Bytes, start: int, parts: int) -> list[Part]:
    """The text from `start`. Neighbours share a line end, so that no row seems to be cut short."""
    spans = [(a, min(b + 1, len(text))) for a, b in pairwise(line_cuts(text, start, parts))]
    counts = in_threads(_count, [text[a:b] for a, b in spans], copied=len(text) - start)
    found, first_row = [], 0
    for span, count in zip(spans, counts, strict=True):
        found.append(Part(*span, first_row, *count))
        first_row += count[0]
    return found


def close_gaps(items: NDArray[Any], starts: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """Move what the parts put at `starts` together. Return where each is now, and the end."""
    places = [starts[0]]
    for start, size in zip(starts, sizes, strict=False):
        if start != places[-1]:
            items[places[-1] : places[-1] + size] = items[start : start + size]
        places.append(places[-1] + size)
    return places


@lean_kernel
def _count(text: Bytes) -> tuple[int, int, int, int]:
    """The counts of a `Part`, with a bit for each byte."""
    rows = remarks = words = line_bytes = 0
    new_line = new_word = u64(1)
    for at in range(0, len(text), WIDE):
        ends = blanks = hashes = u64(0)
        if at + WIDE <= len(text):
            ends, blanks = bits_where(text, at, LF, CR), bits_where(text, at, SPACE, TAB)
            hashes = bits_where(text, at, HASH, HASH)
        else:
            for place in range(WIDE):
                byte = byte_at(text, at + place)
                ends |= u64((byte == LF) | (byte == CR)) << u64(place)
                blanks |= u64((byte == SPACE) | (byte == TAB)) << u64(place)
                hashes |= u64(byte == HASH) << u64(place)
        gaps = ends | blanks
        # Adding carries the bit of a line's first byte past the blanks that start there.
        firsts = blanks + (ends << u64(1) | new_line)
        rows += count_bits(firsts & ~(gaps | hashes))
        remarks += count_bits(firsts & hashes)
        words += count_bits((gaps << u64(1) | new_word) & ~gaps)
        line_bytes += count_bits(~ends)
        new_line, new_word = ends >> u64(63) | np.uint64(firsts < blanks), gaps >> u64(63)
    return rows, remarks, words, line_bytes
