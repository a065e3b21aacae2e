"""Gives a shape back as PLY, with labels added."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..shape import Shape
from .columns import RGB, Columns, find_names, unused_name
from .labels import Labels
from .output import Output
from .ply import PlyFile
from .ply_bare import ROW_BYTES, BareCloud
from .ply_binary import BinaryRows
from .ply_encode import as_records, encode_ply, property_lines
from .ply_header import Element, Header, parse_header
from .ply_splice import TextRows, label_binary_rows

Rows = memoryview | NDArray[np.float64]  # their bytes, or the points of a bare cloud

_MAX_NAME = 80  # escaped, it still fits the 1024-byte lines of the RPly library


def write_ply(shape: Shape, labels: Labels, *, recolor: bool = False) -> bytes:
    """Return a PLY file of `shape` with `label` and `confidence` on each point or each face.

    A shape read from PLY comes back as that file, in its own encoding, with the new properties
    at the end of each row. One that was there under a new one's name becomes `original_<name>`.
    Rows that have no colour get their class's; with `recolor`, all do.
    """
    labels.check(shape)
    name = {"points": "vertex", "faces": "face"}[labels.on]
    header, spans = _elements(shape, name)
    class_names = labels.class_names
    target = header.find(name)
    assert target is not None

    # What each class adds to a row. The last entry is the one that label -1 picks.
    by_class: Columns = {}
    if recolor or not find_names(target.scalars, RGB):
        by_class |= zip(RGB[0], labels.palette.T, strict=True)
    by_class["label"] = np.array([*range(len(class_names)), -1], np.int32)
    added = by_class | {"confidence": np.empty(0, np.float32)}
    head = _labelled_header(header, target, added, class_names)
    if header.order is None:
        return _as_text(head, header, spans, target, by_class, labels)
    return _as_binary(head, header, spans, target, by_class, labels)


def _elements(shape: Shape, name: str) -> tuple[Header, list[Rows]]:
    """The header of a file that has a row for each label, and the rows of each element."""
    file = shape.source
    if isinstance(file, BareCloud) and name == "vertex":
        header = parse_header(memoryview(file.head))
        return header, [file.points, *(memoryview(b"") for _ in header.elements[1:])]
    if not (isinstance(file, PlyFile) and file.header.find(name)):  # strips have no row a face
        file = encode_ply(shape)
    return file.header, [file.data.data[start:end] for start, end in pairwise(file.bounds)]


def _as_text(
    head: bytes,
    header: Header,
    spans: list[Rows],
    target: Element,
    by_class: Columns,
    labels: Labels,
) -> bytes:
    phrases = [" ".join(map(str, values)) for values in zip(*by_class.values(), strict=True)]
    elements = []
    for element, span in zip(header.elements, spans, strict=True):
        rows = slice(None if element is target else 0)
        assert isinstance(span, memoryview)
        elements.append(TextRows(span, phrases, labels.ids[rows], labels.confidence[rows]))
    out = Output(len(head) + sum(element.room for element in elements))
    out.write(head)
    for element in elements:
        out.size += element.write(out.rest())
    return out.finish()


def _as_binary(
    head: bytes,
    header: Header,
    spans: list[Rows],
    target: Element,
    by_class: Columns,
    labels: Labels,
) -> bytes:
    assert header.order is not None
    endings = as_records(by_class, len(by_class["label"]), header.order)
    more = target.count * (endings.itemsize + 4)
    sizes = (len(span) * (1 if isinstance(span, memoryview) else ROW_BYTES) for span in spans)
    out = Output(len(head) + sum(sizes) + more)
    out.write(head)
    for element, span in zip(header.elements, spans, strict=True):
        bounds = None
        if isinstance(span, memoryview):
            if element is not target:
                out.write(span)
                continue
            if element.lists:
                bounds = BinaryRows(span, 0, element, header.order).bounds()
        confidence = labels.confidence.astype(f"{header.order}f4", copy=False)
        out.size += label_binary_rows(span, bounds, endings, labels.ids, confidence, out.rest())
    return out.finish()


def _labelled_header(
    header: Header, target: Element, added: Columns, class_names: Sequence[str]
) -> bytes:
    lines = list(header.lines)
    taken = {p.name.lower() for p in target.properties}
    for name in filter(taken.__contains__, added):
        renamed = unused_name(name, (p.name for p in target.properties))
        for p in target.properties:
            if p.name.lower() == name:
                lines[p.line] = b" ".join([*lines[p.line].split()[:-1], renamed.encode()])
        # The class names that an earlier run left follow their property.
        old, new = _class_comment(target.name, name), _class_comment(target.name, renamed)
        lines = [new + line[len(old) :] if line.startswith(old) else line for line in lines]

    after_properties = target.properties[-1].line + 1
    lines[after_properties:after_properties] = [line.encode() for line in property_lines(added)]
    before_elements = header.elements[0].line
    lines[before_elements:before_elements] = _class_lines(target.name, tuple(class_names))
    return b"\n".join([*lines, b""])


@lru_cache(64)  # a model's classes are the same for every file
def _class_lines(element: str, class_names: tuple[str, ...]) -> tuple[bytes, ...]:
    start = _class_comment(element, "label")
    return tuple(start + f"{i} {_quoted(name)}".encode() for i, name in enumerate(class_names))


def _class_comment(element: str, property_name: str) -> bytes:
    return f"comment class {element}.{property_name} ".encode()


def _quoted(name: str) -> str:
    """`name` as a JSON string of plain ASCII that no reader can take for part of the header."""
    # Many readers look for these words anywhere in a line.
    words = "(?i)end_header|element|property|texturefile"
    return re.sub(
        words, lambda m: f"{m[0][:-1]}\\u{ord(m[0][-1]):04x}", json.dumps(name[:_MAX_NAME])
    )
