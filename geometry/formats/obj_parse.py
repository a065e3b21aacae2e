"""Kernels that count and parse the statements of an OBJ file."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from .numbers import MINUS, PLUS, POINT, is_digit, parse_digits, parse_float
from .plain_rows import number_rows
from .scan import (
    CR,
    LF,
    LOWER_CASE,
    SPACE,
    Bytes,
    byte_at,
    ends_row,
    ends_word,
    inlined,
    is_letter,
    lean_kernel,
    line_end,
    next_row,
    skip_blanks,
)

_F, _N, _V, _SLASH, _BACKSLASH, _UNDERSCORE = b"fnv/\\_"
_AXES = np.arange(3)


class Outcome(IntEnum):
    DONE = 0
    FULL = 1
    BAD_STATEMENT = 2
    BAD_VERTEX = 3
    BAD_NORMAL = 4
    BAD_FACE = 5
    BAD_INDEX = 6


@lean_kernel
def join_lines(text: Bytes, copy: Bytes) -> None:
    """Blank out continuations in `copy`. No byte moves, so errors can still name `text`'s lines."""
    for at in range(len(text)):
        if text[at] != _BACKSLASH:
            continue
        end = skip_blanks(text, at + 1)
        if not ends_row(byte_at(text, end)):
            continue
        while end < len(text) and text[end] <= SPACE:
            end += 1
        # Join only to more numbers: a Windows path must not swallow the statement below it.
        after = byte_at(text, end)
        joins = is_digit(after) or PLUS <= after <= POINT or after == _BACKSLASH
        for blank in range(at, end if joins else at + 1):
            copy[blank] = SPACE


@lean_kernel
def count_words(text: Bytes) -> tuple[int, int, int, int, int, int, bool]:
    """Count words after the first: all, `v`, `vn`, `f`, and the `v` and `f` that start a line.

    Last comes whether there is a backslash. It has no branches and sums in bytes, so that it runs
    in SIMD lanes at the speed of memory.
    """
    words = v = vn = f = sure_v = sure_f = 0
    backslashes = np.uint8(len(text) > 0 and _BACKSLASH in (text[0], text[-1]))
    byte = np.uint8
    for block in range(1, len(text), 384):  # at most every other byte starts a word: under 256
        sums = (byte(0), byte(0), byte(0), byte(0), byte(0), byte(0))
        for at in range(np.uint64(block), np.uint64(min(block + 384, len(text) - 1))):
            before, after = text[at - np.uint64(1)], text[at + np.uint64(1)]
            word = (before <= SPACE) & (text[at] > SPACE)
            is_v = word & (text[at] | LOWER_CASE == _V)
            is_f = word & (text[at] | LOWER_CASE == _F)
            alone, starts_line = after <= SPACE, (before == LF) | (before == CR)
            backslashes = byte(backslashes | (text[at] == _BACKSLASH))
            sums = (
                byte(sums[0] + word),
                byte(sums[1] + (is_v & alone)),
                byte(sums[2] + (is_v & (after | LOWER_CASE == _N))),
                byte(sums[3] + (is_f & alone)),
                byte(sums[4] + (is_v & alone & starts_line)),
                byte(sums[5] + (is_f & alone & starts_line)),
            )
        words, v, vn = words + int(sums[0]), v + int(sums[1]), vn + int(sums[2])
        f, sure_v, sure_f = f + int(sums[3]), sure_v + int(sums[4]), sure_f + int(sums[5])
    return words, v, vn, f, sure_v, sure_f, backslashes != 0


@inlined
def _parse_index(text: Bytes, at: int, so_far: int) -> tuple[int, int]:
    """An index that counts from 1. A negative one counts back from the `so_far` rows read."""
    sign = byte_at(text, at)
    if is_digit(sign):
        return parse_digits(text, at)
    index, end = parse_digits(text, at + 1)
    if sign == MINUS:
        return so_far + 1 - index if index else 0, end
    return index, end if sign == PLUS else -1


@inlined
def _is_keyword(text: Bytes, at: int) -> bool:
    """Whether the word could name a statement. Skipping `v1.5` or `"v` would shift every index."""
    start = at
    while not ends_word(byte_at(text, at)):
        byte = byte_at(text, at)
        if not (is_letter(byte) or byte == _UNDERSCORE or (is_digit(byte) and at > start + 1)):
            return False
        at += 1
    return True


@lean_kernel
def parse_statements(
    text: Bytes,
    points: NDArray[np.float64],
    extras: NDArray[np.float32],
    normals: NDArray[np.float64],
    normal_of_vertex: NDArray[np.int64],
    corners: NDArray[np.int64],
    ends: NDArray[np.int64],
    max_index: int,
    before: tuple[int, int],
) -> tuple[Outcome, int, tuple[int, int, int, int], tuple[int, int], int]:
    """Fill the arrays; `extras` takes what follows x y z, and `ends` where each face ends.

    `before` is the points and the normals that come before this text.

    Returns the outcome; where parsing stopped; the points, normals, faces and corners read; the
    fewest and most numbers on a `v` line; and the highest row that a face names.
    """
    v, vn = before
    f = filled = face_start = highest = at = retry = 0
    fewest, most, outcome = 7, 3, Outcome.DONE
    while outcome == Outcome.DONE:
        at = next_row(text, at)
        if at >= len(text):
            break
        first, second = byte_at(text, at) | LOWER_CASE, byte_at(text, at + 1)
        if first == _V and second == SPACE and v >= retry:
            so_far, marks = v, (SPACE, POINT)
            at, v, retry = number_rows(text, at, v, len(points), _V, marks, _AXES, points, points)
            fewest = 3 if v > so_far else fewest
            continue
        is_normal = second | LOWER_CASE == _N and ends_word(byte_at(text, at + 2))
        if first == _V and (ends_word(second) or is_normal):
            target, row = (normals, vn) if is_normal else (points, v)
            at, count = skip_blanks(text, at + 1 + is_normal), 0
            while row < len(target) and count < (3 if is_normal else 7):
                if ends_row(byte_at(text, at)):
                    break
                value, end = parse_float(text, at)
                if end < 0:
                    break
                if count < 3:
                    target[np.uint64(row), np.uint64(count)] = value
                else:
                    extras[row, count - 3] = value
                at, count = skip_blanks(text, end), count + 1
            if row == len(target) and not ends_row(byte_at(text, at)):
                outcome = Outcome.FULL
            elif count < 3 or count == 5 or not ends_row(byte_at(text, at)):
                outcome = Outcome.BAD_NORMAL if is_normal else Outcome.BAD_VERTEX
            elif is_normal:
                vn += 1
            else:
                v, fewest, most = v + 1, min(fewest, count), max(most, count)
        elif first == _F and ends_word(second):
            at = skip_blanks(text, at + 1)
            while not ends_row(byte_at(text, at)):
                index, end = _parse_index(text, at, v)
                normal = 0
                if end >= 0 and byte_at(text, end) == _SLASH:
                    end = max(end + 1, _parse_index(text, end + 1, v)[1])  # the texture's, if any
                    if byte_at(text, end) == _SLASH:
                        end += 1
                        if not ends_word(byte_at(text, end)):
                            normal, end = _parse_index(text, end, vn)
                            normal = normal if normal > 0 else -1
                if end < 0 or not ends_word(byte_at(text, end)):
                    outcome = Outcome.BAD_FACE
                    break
                if not 0 < index <= max_index or filled == len(corners):
                    outcome = Outcome.BAD_INDEX if filled < len(corners) else Outcome.FULL
                    break
                corners[np.uint64(filled)] = index - 1
                filled, highest = filled + 1, max(highest, index - 1)
                if normal != 0 and index <= len(normal_of_vertex):
                    earlier = normal_of_vertex[index - 1]
                    agrees = (earlier == 0) | (earlier == normal)
                    normal_of_vertex[index - 1] = normal if agrees else -1
                at = skip_blanks(text, end)
            if outcome != Outcome.DONE:
                break
            if filled - face_start < (1 if at < len(text) else 3):  # empty, or cut short
                outcome = Outcome.BAD_FACE
            elif f == len(ends):
                outcome = Outcome.FULL
            else:
                ends[np.uint64(f)] = face_start = filled
                f += 1
        elif _is_keyword(text, at):
            at = line_end(text, at)
        else:
            outcome = Outcome.BAD_STATEMENT
    return outcome, at, (v, vn, f, filled), (fewest, most), highest
