"""Reads Wavefront OBJ: vertices, colours, normals and polygons. No other file is ever opened."""

import re
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import ReadError
from ..shape import Shape
from .columns import own_copies, unit_colors
from .limits import Limits
from .lines import close_gaps, line_cuts
from .obj_parse import Outcome, count_words, join_lines, parse_statements
from .scan import Bytes, as_array
from .text import HEAD_BYTES, as_utf8, line_error, row_error, without_end_mark
from .threads import in_threads, part_count

_VERTEX = re.compile(rb"(?i)[\r\n][ \t]*v[ \t]+(?:[-+]?(?:\.?\d|nan|inf)|\\)")
_FIRST_WORD = re.compile(rb"(?:\s++|#[^\r\n]*+)*+(\S*)")
_FIRST_STATEMENT = re.compile(rb"(?i)(vn|v|f)\s")
_KEYWORDS = {b"", *b"v vn vt vp f l p o g s mtllib usemtl".split()}
_EXPECTED = {
    Outcome.BAD_STATEMENT: "a statement such as v, vn or f, then a space",
    Outcome.BAD_VERTEX: "v and x y z, then nothing, a weight, r g b or r g b a",
    Outcome.BAD_NORMAL: "vn and 3 numbers",
    Outcome.BAD_FACE: "f and corners such as 1, 1/2, 1/2/3 or 1//3",
}


_ANY_INDEX = np.iinfo(np.int64).max


class _Counts(NamedTuple):
    """What `count_words` returns."""

    words: int
    points: int
    normals: int
    faces: int
    sure_points: int
    sure_faces: int
    has_backslash: bool


class _Arrays(NamedTuple):
    """What `parse_statements` fills, in the order of its arguments."""

    points: NDArray[np.float64]
    extras: NDArray[np.float32]
    normals: NDArray[np.float64]
    normal_of_vertex: NDArray[np.int64]
    corners: NDArray[np.int64]
    ends: NDArray[np.int64]


class _Parsed(NamedTuple):
    """What `parse_statements` returns."""

    outcome: Outcome
    at: int
    counts: tuple[int, int, int, int]
    widths: tuple[int, int]
    highest: int


def looks_like_obj(head: bytes) -> bool:
    return (b"v" in head or b"V" in head) and _VERTEX.search(b"\n" + head) is not None


def read_obj(data: memoryview, limits: Limits) -> Shape:
    text = without_end_mark(as_utf8(data))
    joined = as_array(text)
    parts, counts = _count_in_parts(joined)
    if any(count.has_backslash for count in counts):
        copy = joined.copy()
        join_lines(joined, copy)
        joined = as_array(copy.data)
        parts, counts = _count_in_parts(joined)
    arrays, offsets = _allocate(_Counts._make(map(sum, zip(*counts, strict=True))), limits)
    parsed = _parse_in_parts(parts, counts, arrays) if len(parts) > 1 else None
    outcome, at, (points, normals, faces, corners), widths, highest = parsed or parse_statements(
        joined, *arrays, _ANY_INDEX, (0, 0)
    )
    limits.check(points=points, faces=faces, corners=corners)
    if outcome == Outcome.DONE and 0 < points <= highest:
        # A face may name a later vertex, so only a second pass can tell which line is wrong.
        outcome, at, *_ = parse_statements(joined, *arrays, points, (0, 0))
    if outcome != Outcome.DONE or points == 0:
        raise _error(text, Outcome(outcome), at, points)

    extras = arrays.extras[:points].T
    fields = {(4, 4): {"w": extras[0]}, (7, 7): {"alpha": extras[3]}}.get(widths, {})
    arrays.corners.resize(corners, refcheck=False)
    return Shape(
        points=arrays.points[:points],
        colors=unit_colors(list(extras[:3])) if widths[0] >= 6 else None,
        normals=_vertex_normals(arrays.normals[:normals], arrays.normal_of_vertex[:points]),
        fields=own_copies(fields),
        face_vertices=arrays.corners if faces else None,
        face_offsets=offsets[: faces + 1] if faces else None,
    )


def _count_in_parts(text: Bytes) -> tuple[list[Bytes], list[_Counts]]:
    """A part for each thread. Neighbours share a line end, so that each starts with no word."""
    cuts = line_cuts(text, 0, part_count(len(text), a_thread=1))  # each notes its own normals
    parts = [text[start : end + 1] for start, end in pairwise(cuts)]
    counts = [_Counts(*count) for count in in_threads(count_words, parts, copied=len(text))]
    if first := _FIRST_STATEMENT.match(text.data):
        name = {b"v": "points", b"vn": "normals", b"f": "faces"}[first[1].lower()]
        counts[0] = counts[0]._replace(**{name: getattr(counts[0], name) + 1})
    return parts, [counts[0]._replace(words=counts[0].words + 1), *counts[1:]]


def _allocate(counts: _Counts, limits: Limits) -> tuple[_Arrays, NDArray[np.int64]]:
    """Room for all that the text can hold, or for one more than the limits allow; the offsets."""
    limits.check(points=counts.sure_points, faces=counts.sure_faces)
    points, faces = (
        min(counts.points, limits.max_points) + 1,
        min(counts.faces, limits.max_faces) + 1,
    )
    offsets = np.empty(faces + 1, np.int64)
    offsets[0] = 0
    return _Arrays(
        points=np.empty((points, 3)),
        extras=np.empty((points, 4), np.float32),
        normals=np.empty((min(counts.normals, limits.max_corners) + 1, 3)),
        normal_of_vertex=np.zeros(points if counts.normals else 0, np.int64),
        corners=np.empty(min(_most_corners(counts), limits.max_corners) + 1, np.int64),
        ends=offsets[1:],
    ), offsets


def _most_corners(counts: _Counts) -> int:
    return counts.words if counts.faces else 0


def _parse_in_parts(parts: list[Bytes], counts: list[_Counts], arrays: _Arrays) -> _Parsed | None:
    """Each part fills the rows that the counts foretell. None if they were wrong, or a line is."""
    points, normals, faces = (
        [0, *accumulate(getattr(count, name) for count in counts)]
        for name in ("points", "normals", "faces")
    )
    others = (4 * (count.points + count.normals) + count.faces for count in counts)
    rooms = [max(_most_corners(c) - other, 0) for c, other in zip(counts, others, strict=True)]
    corners = [0, *accumulate(rooms)]
    chosen = [np.zeros(len(arrays.normal_of_vertex) if c.faces else 0, np.int64) for c in counts]

    def parse(i: int) -> _Parsed:
        own = arrays._replace(
            points=arrays.points[: points[i + 1]],
            normals=arrays.normals[: normals[i + 1]],
            normal_of_vertex=chosen[i],
            corners=arrays.corners[corners[i] : corners[i + 1]],
            ends=arrays.ends[faces[i] : faces[i + 1]],
        )
        return _Parsed(*parse_statements(parts[i], *own, _ANY_INDEX, (points[i], normals[i])))

    results = in_threads(parse, range(len(parts)))
    foretold = zip(points[1:], normals[1:], (count.faces for count in counts), strict=True)
    if [(r.outcome, r.counts[:3]) for r in results] != [(Outcome.DONE, f) for f in foretold]:
        return None
    places = close_gaps(arrays.corners, corners, [result.counts[3] for result in results])
    for i in range(len(parts)):
        if places[i]:
            arrays.ends[faces[i] : faces[i + 1]] += places[i]
        if len(chosen[i]):
            so_far = arrays.normal_of_vertex
            agreed = np.where((chosen[i] == 0) | (chosen[i] == so_far), so_far, -1)
            so_far[:] = np.where(so_far == 0, chosen[i], agreed)
    widths = min(r.widths[0] for r in results), max(r.widths[1] for r in results)
    totals = points[-1], normals[-1], faces[-1], places[-1]
    return _Parsed(Outcome.DONE, 0, totals, widths, max(r.highest for r in results))


def _vertex_normals(
    normals: NDArray[np.float64], chosen: NDArray[np.int64]
) -> NDArray[np.float64] | None:
    """One normal a vertex, if the file has that. `chosen` counts from 1; 0 is none, -1 several."""
    if len(normals) == 0:
        return None
    if (
        len(normals) == len(chosen)
        and ((chosen == 0) | (chosen == np.arange(len(chosen)) + 1)).all()
    ):
        return normals
    return normals[chosen - 1] if chosen.min() > 0 and chosen.max() <= len(normals) else None


def _error(text: memoryview, outcome: Outcome, at: int, points: int) -> ReadError:
    if points == 0 and not looks_like_obj(bytes(text[:HEAD_BYTES])):
        first = _FIRST_WORD.match(text)
        if first and first[1].lower() not in _KEYWORDS:
            problem = "expected an OBJ statement such as 'v 0 0 0'"
            return line_error("not_this_format", text, first.start(1), problem)
    if outcome == Outcome.DONE:
        return ReadError("no_points", "the OBJ file has no vertices (no 'v' lines)")
    if outcome == Outcome.FULL:
        return ReadError("too_large", "the file holds more normals than it may have face corners")
    if outcome == Outcome.BAD_INDEX:
        problem = f"expected vertex numbers from 1 to {points}, or negative ones that count back"
        return line_error("bad_index", text, at, problem)
    return row_error(text, at, _EXPECTED[outcome])
