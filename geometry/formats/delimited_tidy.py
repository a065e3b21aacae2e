"""Rewrites what spreadsheets and editors add to delimited text, keeping each line in its place."""

import re

from .delimited_layout import Layout
from .text import HEAD_BYTES

# What stands in for a minus sign, a space and an apostrophe, and a mark between joined files.
_TYPESET = {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'", "\ufeff": ""}
_QUOTED_LINES = re.compile(rb'(?:"?\d+"?[\r\n]+)?(?:"[^"\r\n]*[,;\t ][^"\r\n]*"(?:[\r\n]+|\Z)){2}')
# A spreadsheet takes a line of spaced numbers for one cell, and ends it with its own separator.
_SPACED_CELL = re.compile(rb"(?<![^\r\n])[-+.\deE]++(?:[ \t]++[-+.\deE]++){2,}[,;]+[\r\n]")


def tidied(text: memoryview | bytes) -> bytes:
    """The text with plain signs and spaces, and with whole lines no longer made into cells."""
    plain = bytes(text)
    if not plain.isascii():
        for typeset, replacement in _TYPESET.items():
            plain = plain.replace(typeset.encode(), replacement.encode())
    if _QUOTED_LINES.match(plain):
        plain = plain.replace(b'"', b"")
    if _SPACED_CELL.search(plain, 0, 1024):
        plain = re.sub(rb"(?<![,;])[,;]++(?=[\r\n]|\Z)", b"", plain)
    return plain


def with_tidy_head(text: memoryview) -> memoryview:
    """`tidied`, if the start of the text needs it."""
    head = bytes(text[:HEAD_BYTES])
    return text if tidied(head) == head else memoryview(tidied(text))


def tidied_rows(text: memoryview, layout: Layout) -> memoryview:
    """The rows `tidied`, without marks between thousands or the headers of joined files."""
    rows = tidied(text[layout.start :])
    if layout.header:
        rows = re.sub(rb"(?<=[\r\n])" + re.escape(layout.header) + rb"(?=[\r\n]|\Z)", b"", rows)
    # Where the first rows had no such mark, only a number with decimals is sure to have one.
    mark = (layout.group_mark or ".,".replace(layout.decimal_mark, "")).encode()
    after = rb"(?!\d)" if layout.group_mark else b"(?=[%b])" % layout.decimal_mark.encode()
    before = rb'"[-+]?' if mark == layout.separator.encode() else rb"(?<![\d.,])"
    grouped = re.compile(before + rb"\d{1,3}(?:" + re.escape(mark) + rb"\d{3})++" + after)
    rows = grouped.sub(lambda number: number[0].replace(mark, b""), rows)
    return memoryview(bytes(text[: layout.start]) + rows)
