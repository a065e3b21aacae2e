"""Works out how delimited text is laid out: its separator, decimal mark, headings and first row."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..errors import ReadError
from .columns import MAX_COLUMNS, XYZ
from .conventions import NAME_THEM, ROLES, has_xyz, roles
from .text import HEAD_BYTES, line_error

_SEPARATORS = ";\t|, "  # on a tie, the one that is least likely to be part of a cell
_SAMPLE_LINES = 16
_LINE = re.compile(rb"[^\r\n]+")
_COMMENT = re.compile(
    r'\s*"?(#(?![A-Z]+[/!?]|##+[^A-Za-z]*\d[^A-Za-z]*$)|//)'
)  # not a spreadsheet's #N/A or ####
_NUMBER = re.compile(
    r"[-+]?(?:(?:\d{1,3}(?:[.,' ]\d{3})+|\d*)[.,]?\d+(?:e[-+]?\d+)?|\d+[.,](?:#\w+)?"
    r"|\d{1,3}(?:[' ]\d{3})+|nan(?:\(\w+\))?|inf(?:inity)?)",
    re.I | re.A,
)
_MISSING = {"", "na", "n/a", "#n/a", "null"}
_COUNT = re.compile(r'[\s",;|]*(\d{1,18})[\s",;|]*', re.A)
_WHOLE = re.compile(r"\d{1,15}(?:[.,]0*)?|\d[.,]\d{1,15}e\+?(?:0?\d|1[0-4])", re.I | re.A)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # whose mark may part the thousands
_COMMA_IN_NUMBER = re.compile(rb"\d,\d")


class Line(NamedTuple):
    start: int
    text: str


@dataclass(frozen=True)
class Layout:
    """What was found of a table.

    Attributes:
        start: the byte of the first row.
        group_mark: what parts the thousands in a number, if anything does.
        count: the byte and the value of a count of rows above them, as in PTS.
        headings: a heading for each of the first columns; none where the file names no x, y and z.
        header: the line that the headings are on.
        sample: the cells of some rows, for each column.
    """

    start: int
    separator: str
    decimal_mark: str
    group_mark: str
    count: tuple[int, int] | None
    headings: list[str]
    header: bytes
    sample: list[list[str]]


def is_number(cell: str) -> bool:
    return len(cell) < 100 and _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether the cell is text, rather than a number, a damaged number or a missing one."""
    return cell[:1].isalpha() and not is_number(cell) and cell.lower() not in _MISSING


def looks_like_table(head: bytes) -> bool:
    return _find_separator(_sample(_lines(head))) is not None


def starts_with_numbers(head: bytes) -> bool:
    """Whether the second line is a row of numbers, which it is in no format with a header."""
    second = list(islice(_lines(head), 2))[-1:]
    return _find_separator([line for line in second if not line.text[:1].isalpha()]) is not None


def find_layout(text: memoryview, named: bool) -> Layout:
    """`named` says that an option names the columns, so that headings do not matter."""
    sample = _sample(_lines(bytes(text[:HEAD_BYTES])))
    if (found := _find_separator(sample)) is None:
        raise _no_table(text, sample)
    separator, rows = found
    width = len(rows[0])
    if width > MAX_COLUMNS:
        raise ReadError("too_large", f"the rows have over {MAX_COLUMNS:,} columns, the limit")
    above, first = _split_at_first_row(text, separator, rows)
    header, headings = _find_headings(text, above, separator, width, named)

    count, start = None, first.start
    for line in above:
        if (header and line.start <= header.start) or _COMMENT.match(line.text):
            continue
        damaged = _is_damaged_row(_cells(line.text, separator), width, under_header=bool(header))
        number = _count_on(line.text, separator) if line is above[-1] else None
        # With words beside it, and no header above, it may as well be a title: `2024, north wing`.
        if number is not None and (damaged or _COUNT.fullmatch(line.text)):
            count = line.start, number
        elif damaged:
            start = line.start  # so that the parser says what is wrong with it
            break
    cells = [cell for row in (_cells(first.text, separator), *rows) for cell in row]
    marks = _find_marks(text, first, separator, [cell for cell in cells if is_number(cell)])
    header_bytes = header.text.encode() if header else b""
    columns = [list(column) for column in zip(*rows, strict=True)]
    return Layout(start, separator, *marks, count, headings, header_bytes, columns)


def _lines(head: bytes) -> Iterator[Line]:
    """The whole lines that have something on them."""
    for found in _LINE.finditer(head):
        if found[0].strip(b' \t,;|"') and (found.end() < HEAD_BYTES or found.start() == 0):
            yield Line(found.start(), found[0].decode(errors="replace"))


def _sample(lines: Iterator[Line]) -> list[Line]:
    """Lines from far enough down that few are titles."""
    wanted = (line for line in lines if not _COMMENT.match(line.text))
    sample = list(islice(wanted, 2 * _SAMPLE_LINES))
    while _find_separator(sample[-2:]) is None:
        if not (more := list(islice(wanted, _SAMPLE_LINES))):
            return sample[: 4 * _SAMPLE_LINES]
        sample += more
    return sample[-_SAMPLE_LINES:]


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        cells = re.findall(
            r'"(?:[^"]|"")*"(?!\S)|[^ \t]+', re.split(r"\s#(?![A-Z]+[/!?])", line)[0]
        )
        return [cell.strip('" ') for cell in cells]
    cells = next(csv.reader([line.rstrip(" ")], delimiter=separator, skipinitialspace=True), [])
    if cells:
        cells[-1] = cells[-1].partition(" #")[0]
    return [cell.strip() for cell in cells]


def _find_separator(lines: list[Line]) -> tuple[str, list[list[str]]] | None:
    """The separator that makes the most numbers of rows of one width, and those rows."""
    best, found = 0, None
    for separator in _SEPARATORS:
        split = (
            _cells(line.text, separator)
            for line in lines
            if separator in line.text or (separator == " " and "\t" in line.text)
        )
        rows = [(row, count) for row in split if (count := sum(map(is_number, row))) >= 3]
        if not rows or 2 * len(rows) <= best:
            continue
        width = Counter(len(row) for row, _ in rows).most_common(1)[0][0]
        alike = [(row, count) for row, count in rows if len(row) == width]
        # Cutting `1,5 2,5` at commas makes numbers too, but leaves pieces that are not.
        pieces = sum(not is_number(c) and c[:1].isdigit() for row, _ in alike for c in row)
        score = 2 * len(alike) - (pieces > 0) - (separator != " " and _spaced(alike[0][0]))
        if score > best:
            best, found = score, (separator, [row for row, _ in alike])
        if score == 2 * len(lines):
            break
    return found


def _spaced(row: list[str]) -> bool:
    """Whether a cell is several numbers, which spaces would part."""
    return any(
        len(c.split()) > 1 and not is_number(c) and all(map(is_number, c.split())) for c in row
    )


def _no_table(text: memoryview, sample: list[Line]) -> ReadError:
    numbered = [line for line in sample if re.match(r'[\s"]*[-+.]?\d', line.text)]
    if numbered:
        return line_error("no_xyz", text, numbered[-1].start, "expected x, y and z on each line")
    if not sample or any(has_xyz(roles(re.findall(r"\w+", line.text))) for line in sample[-1:]):
        return ReadError("no_points", "the file has no rows of numbers")
    return line_error("not_this_format", text, sample[0].start, "expected rows of numbers")


def _split_at_first_row(
    text: memoryview, separator: str, rows: list[list[str]]
) -> tuple[list[Line], Line]:
    """The lines above the first one that has numbers where the sample's rows do, and that line."""
    numeric = [place for place in range(len(rows[0])) if all(is_number(r[place]) for r in rows)]
    fractions = any("." in cell or "," in cell for row in rows for cell in row)
    above: list[Line] = []
    for line in _lines(bytes(text[:HEAD_BYTES])):
        cells = _cells(line.text, separator)
        held = [cells[place] if place < len(cells) else "?" for place in numeric[:3]]
        fits = any(map(is_number, cells)) and all(
            is_number(c) or c.lower() in _MISSING for c in held
        )
        is_count = _count_on(line.text, separator) is not None
        is_header = fractions and _is_default_header(cells)
        if fits and not (is_count or is_header or _COMMENT.match(line.text) or _only_title(cells)):
            return above, line
        above.append(line)
    return above[:-1], above[-1]


def _count_on(line: str, separator: str) -> int | None:
    """The count of rows that the line is, alone or with a remark beside it."""
    if alone := _COUNT.fullmatch(line):
        return int(alone[1])
    first, *others = [cell for cell in _cells(line, separator) if cell] or [""]
    if not _WHOLE.fullmatch(first) or any(is_number(c) or c.lower() in _MISSING for c in others):
        return None
    number = float(first.replace(",", "."))  # a spreadsheet formats it as the rest of its column
    return int(number) if number > 1 and number.is_integer() else None  # 1 numbers the first point


def _only_title(cells: list[str]) -> bool:
    """Whether it is a title that a spreadsheet has padded with empty cells."""
    return sum(map(is_number, cells)) < 2 and any(map(is_word, cells))


def _is_default_header(cells: list[str]) -> bool:
    """Whether the headings only count the columns: `0,1,2` in pandas, `V1,V2,V3` in R."""
    names = cells[1:] if cells[:1] == [""] else cells
    stem = re.sub(r"\d+$", "", names[0]) if names else ""
    return names == [f"{stem}{place + bool(stem)}" for place in range(len(names))]


def _is_damaged_row(cells: list[str], width: int, under_header: bool) -> bool:
    """Whether a line above the first good row is a bad row rather than a title or units."""
    filled = [cell for cell in cells if cell]
    numbers = sum(map(is_number, filled))
    if _is_default_header(cells) and len(cells) >= 3:
        return False
    if under_header:
        return numbers > 0 or any(cell[:1].isdigit() for cell in filled)
    started = sum(re.match(r"[-+]?\d*[.,]\d", cell) is not None for cell in filled)
    if filled and is_word(filled[0]):
        return len(cells) == width and numbers >= 2 and 2 * numbers >= width
    return numbers == len(filled) or (numbers >= 2 and 2 * numbers >= len(filled)) or started >= 2


def _find_headings(
    text: memoryview, above: list[Line], separator: str, width: int, named: bool
) -> tuple[Line | None, list[str]]:
    """The nearest line above the rows that names x, y and z, and its headings."""
    for line in reversed(above[-8:]):
        bare = re.sub(r'^[\s#/%]+|^(")[#/]+', r"\1", line.text) if _COMMENT.match(line.text) else ""
        bare = re.sub(r"(?i)^\s*(columns|fields|format)\s*[:=]", "", bare or line.text)
        words = re.findall(r'"[^"]*"|[^\s,;|]+(?:\s+[(\[][^)\]]*[)\]])?', bare)
        splits = [
            _cells(bare, separator) if separator != " " else re.split(r"\s{2,}|\t", bare.strip()),
            [word.strip('"') for word in words],
        ]
        for place, cells in enumerate(splits):
            cells = [cell.strip("\"'") for cell in cells[: MAX_COLUMNS + 1]]
            exact = place == 0 and separator != " "
            if has_xyz(roles(cells)) and (len(cells) == width or (exact and len(cells) > width)):
                return line, cells
        names = roles(splits[1][:MAX_COLUMNS])
        if named and has_xyz(names):
            return line, []
        if set(names[:3]) == set(XYZ[0]) and (separator == " " or len(names) > width):
            # Spaces inside headings hide which column has which, past those that are known.
            known = next((i for i, name in enumerate(names) if name not in ROLES), len(names))
            return line, splits[1][: min(known, width)]
        if has_xyz(names) and (line is above[-1] or _COUNT.fullmatch(above[-1].text)):
            if _is_prose(line.text, names):
                continue
            problem = f"the rows have {width} cells, which these headings do not match; {NAME_THEM}"
            raise line_error("bad_row", text, line.start, problem)
    if above and not named and _is_other_header(above[-1].text, separator, width):
        problem = f"expected headings for x, y and z; {NAME_THEM}"
        raise line_error("no_xyz", text, above[-1].start, problem)
    return None, []


def _is_prose(line: str, names: list[str]) -> bool:
    """Whether a line that mentions x, y and z, in that order, is a remark."""
    in_order = [name for name in names if name in XYZ[0]] == [*XYZ[0]]
    return in_order and (_COMMENT.match(line) is not None or len(names) > 6)


def _is_other_header(line: str, separator: str, width: int) -> bool:
    """Whether it names each column, so that taking the first three for x, y and z is a guess."""
    cells = _cells(line.lstrip("#/% "), separator)
    if len(cells) != width or _is_default_header(cells) or (_COMMENT.match(line) and width == 3):
        return False
    if sum(name in XYZ[0] for name in roles(cells)) >= 2 and not _COMMENT.match(line):
        return True
    named = all(re.match(r"[^\W\d]", cell) and not is_number(cell) for cell in cells)
    terse = all(re.fullmatch(r"\w+", cell) for cell in cells)
    return separator != " " and named and (terse or width > 3) and f"{separator} " not in line


def _find_marks(
    text: memoryview, first: Line, separator: str, numbers: list[str]
) -> tuple[str, str]:
    """The decimal mark, and the mark between thousands."""
    group = next((mark for mark in "' " if any(mark in number for number in numbers)), "")
    for number in numbers:
        if number.count(".") + number.count(",") > 1:
            marks = re.sub(r"[^.,]", "", number)
            return {".": (".", ","), ",": (",", ".")}[
                marks[-1] if marks[0] != marks[-1] else ",."[marks[0] == ","]
            ]
    for point, other in (".,", ",."):
        marked = [number for number in numbers if other in number]
        grouped = marked and all(_GROUPED.fullmatch(number) for number in marked)
        if grouped and any(point in n and not _GROUPED.fullmatch(n) for n in numbers):
            return point, other
    if any("." in number for number in numbers):
        return ".", group
    with_comma = [number for number in numbers if "," in number]
    if not with_comma and separator == ",":
        halves = any(re.fullmatch(r"-0|0\d+", number) for number in numbers[1:])
        if (halves and not first.text.startswith("0")) or re.search(r"\d,\d+, [-\d]", first.text):
            problem = "commas part the cells and seem to be decimal marks too; save with semicolons"
            raise line_error("bad_row", text, first.start, problem)
        return ".", group
    if not with_comma:
        return "," if _COMMA_IN_NUMBER.search(text[first.start : HEAD_BYTES]) else ".", group
    if separator != ";" and all(map(_GROUPED.fullmatch, with_comma)):
        problem = f"the comma in {with_comma[0]} may mark decimals or thousands; save with points"
        raise line_error("bad_row", text, first.start, problem)
    return ",", group
