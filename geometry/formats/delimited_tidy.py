"""Rewrites what spreadsheets and editors add to delimited text, keeping each line in its place."""

import re
from collections.abc import Iterator
from itertools import pairwise

from .delimited_layout import Layout
from .lines import line_cuts
from .numbers import MINUS, PLUS, POINT, is_digit
from .output import Output
from .scan import LF, Bytes, as_array, byte_at, inlined, lean_kernel
from .text import HEAD_BYTES
from .words import u64

_BLOCK_BYTES = 1 << 18  # A regex holds the GIL, and memory for each match, until it is done.
_QUOTE, _COMMA = b'",'
# What stands in for a minus sign, a space and an apostrophe, and a mark between joined files.
_TYPESET = {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'", "\ufeff": ""}
_QUOTED_LINES = re.compile(rb'(?:"?\d+"?[\r\n]+)?(?:"[^"\r\n]*[,;\t ][^"\r\n]*"(?:[\r\n]+|\Z)){2}')
# A spreadsheet takes a line of spaced numbers for one cell, and ends it with its own separator.
_SPACED_CELL = re.compile(rb"(?<![^\r\n])[-+.\deE]++(?:[ \t]++[-+.\deE]++){2,}[,;]+[\r\n]")
# This and a header's pattern look behind only after a byte has matched, so that `re` can skip.
_LAST_SEPARATORS = re.compile(rb"[,;](?<![,;]{2})[,;]*+(?![^\r\n])")


def tidied(text: memoryview | bytes) -> bytes:
    """The text with plain signs and spaces, and with whole lines no longer made into cells."""
    return b"".join(_tidied_blocks(text))


def with_tidy_head(text: memoryview) -> memoryview:
    """`tidied`, if the start of the text needs it."""
    head = bytes(text[:HEAD_BYTES])
    return text if tidied(head) == head else memoryview(tidied(text))


def tidied_rows(text: memoryview, layout: Layout) -> memoryview:
    """The rows `tidied`, without marks between thousands or the headers of joined files."""
    header = re.compile(rb"%b(?<=[\r\n]%b)(?![^\r\n])" % ((re.escape(layout.header),) * 2))
    mark = ord(layout.group_mark or ".,".replace(layout.decimal_mark, ""))
    quoted = mark == ord(layout.separator)
    # Where the first rows had no such mark, only a number with decimals is sure to have one.
    point = 0 if layout.group_mark else ord(layout.decimal_mark)

    out = Output(len(text))
    out.write(text[: layout.start])
    for block in _tidied_blocks(text[layout.start :]):
        rows = header.sub(b"", block) if layout.header else block
        if (_QUOTE if quoted else mark) in rows:
            out.size += _without_group_marks(as_array(rows), mark, quoted, point, out.rest())
        else:
            out.write(rows)
    return memoryview(out.finish())


def _tidied_blocks(text: memoryview | bytes) -> Iterator[bytes]:
    """Whole lines at a time. Each block but the first starts with a line end."""
    quoted = spaced = None
    for start, end in pairwise(line_cuts(as_array(text), 0, 1 + len(text) // _BLOCK_BYTES)):
        block = bytes(text[start:end])
        if not block.isascii():
            for typeset, plain in _TYPESET.items():
                if (spelled := typeset.encode())[-1] in block:  # one byte is found far sooner
                    block = block.replace(spelled, plain.encode())
        if quoted := quoted if start else _QUOTED_LINES.match(block):
            block = block.replace(b'"', b"")
        spaced = spaced if start else _SPACED_CELL.search(block, 0, 1024)
        yield _LAST_SEPARATORS.sub(b"", block) if spaced else block


@lean_kernel
def _without_group_marks(text: Bytes, mark: int, quoted: bool, point: int, out: Bytes) -> int:
    """Copy the text less each `mark` between thousands, and return the size of the copy.

    Such a number must follow a quote if `quoted`, and go on with `point` unless that is 0.
    """
    size, end, grouped = 0, 0, False
    for at in range(len(text)):
        if text[at] == mark and at >= end and _starts_groups(text, at, quoted):
            end = at
            while _is_group(text, end, mark):
                end += 4
            grouped = byte_at(text, end) == point if point else not is_digit(byte_at(text, end))
        out[u64(size)] = text[at]
        size += not (grouped & (at < end) & (text[at] == mark))
    return size


@inlined
def _starts_groups(text: Bytes, at: int, quoted: bool) -> bool:
    """Whether the bytes before `at` are the first one to three digits of a number."""
    start = at
    while start and is_digit(text[u64(start - 1)]):
        start -= 1
    before = text[u64(start - 1)] if start else LF
    if quoted and start > 1 and (before == MINUS) | (before == PLUS):
        before = text[u64(start - 2)]
    first = before == _QUOTE if quoted else (before != POINT) & (before != _COMMA)
    return first and 1 <= at - start <= 3


@inlined
def _is_group(text: Bytes, at: int, mark: int) -> bool:
    found = byte_at(text, at) == mark
    for place in range(at + 1, at + 4):
        found &= is_digit(byte_at(text, place))
    return found
