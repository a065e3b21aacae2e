"""Finds a file's labels: in a field of its own, or in a file of the same stem beside it."""

import io
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.formats.text import HEAD_BYTES
from ..geometry.samples import On

_SUFFIXES = (".seg", ".labels", ".txt", ".json", ".npy")
_USUAL_FIELDS = (
    "label",
    "labels",
    "class",
    "classification",
    "scalar_label",
    "scalar_classification",
)
_SEPARATORS = str.maketrans(",;", "  ")
BESIDE = "a file beside it"


class RawLabels(NamedTuple):
    """The file's own numbers, and the field that holds them, or `BESIDE`."""

    on: On
    codes: NDArray[np.int64]
    field: str


def _stem(path: Path) -> Path:
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).with_suffix("")


def _rows(data: bytes) -> list[str]:
    """Text's lines, without empty ones, comments or a heading."""
    text = data.decode("utf-8-sig", "replace").translate(_SEPARATORS)
    rows = [row for line in text.splitlines() if (row := line.partition("#")[0].strip())]
    return rows[1:] if rows and rows[0].lstrip("\"'")[:1].isalpha() else rows


def _json_labels(path: Path, field: str | None) -> Any:
    """A list, or an object's list under one of the fields' names; else None."""
    try:
        content = orjson.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError("not_this_format", f"{path} is not JSON: {error}") from None
    if isinstance(content, dict):
        lists = {key.lower(): value for key, value in content.items() if isinstance(value, list)}
        content = next((lists[n] for n in _field_names(field) if n in lists), None)
    return content if isinstance(content, list) else None


def _field_names(field: str | None) -> tuple[str, ...]:
    return (field.lower(),) if field else _USUAL_FIELDS


def _holds_labels(path: Path, field: str | None) -> bool:
    """Whether it is a list of numbers: not a shape, which has three columns, and not a note."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        listed = _json_labels(path, field)
        return bool(listed) and isinstance(listed[0], int | float)
    if suffix == ".npy":
        try:
            return np.load(path, mmap_mode="r").squeeze().ndim < 2
        except (ValueError, EOFError):  # It is then read as a shape, and refused as one.
            return False
    if suffix == ".txt":
        with path.open("rb") as file:
            rows = _rows(file.read(HEAD_BYTES))[:3]
        numeric = bool(rows) and rows[0].lstrip("+-")[:1].isdigit()
        return numeric and (len(rows) == 1 or all(len(row.split()) < 3 for row in rows))
    return True


def pair_files(shapes: list[Path], field: str | None) -> dict[Path, Path | None]:
    """Each shape and the label file beside it. Label files that look like shapes are left out."""
    namesakes: dict[Path, list[Path]] = defaultdict(list)
    for folder in {path.parent for path in shapes}:
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() in _SUFFIXES:
                namesakes[_stem(path)].append(path)
    lists = {
        other
        for path in shapes
        for other in namesakes[_stem(path)]
        if other != path and _holds_labels(other, field)
    }
    pairs: dict[Path, Path | None] = {}
    for path in shapes:
        if path not in lists:
            beside = [other for other in namesakes[_stem(path)] if other in lists]
            if len(beside) > 1:
                raise InputError(
                    "bad_parameter",
                    f"{path} has labels in both {beside[0].name} and {beside[1].name}; keep one",
                )
            pairs[path] = beside[0] if beside else None
    return pairs


def _whole_numbers(name: str, values: Any) -> NDArray[np.int64]:
    try:
        values = np.atleast_1d(np.squeeze(values))
        if values.ndim == 1 and values.dtype.kind in "biu":
            return values.astype(np.int64)
        numbers = values.astype(np.float64)
    except (ValueError, TypeError):
        raise InputError("bad_row", f"{name} must hold only numbers") from None
    if numbers.ndim != 1:
        raise InputError("bad_row", f"{name} must hold one label a row, not several")
    wrong = ~(np.abs(numbers) < 2**53) | (numbers != np.floor(numbers))
    if wrong.any():
        raise InputError(
            "bad_row", f"{name} holds {numbers[wrong.argmax()]}, which is not a whole number"
        )
    return numbers.astype(np.int64)


def _read_list(path: Path, field: str | None) -> NDArray[np.int64]:
    if path.suffix.lower() == ".json":
        return _whole_numbers(path.name, _json_labels(path, field))
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path)
        else:
            rows = _rows(path.read_bytes())
            values = np.loadtxt(io.StringIO("\n".join(rows))) if rows else np.empty(0)
    except ValueError as error:
        raise InputError("bad_row", f"{path.name} is not a list of labels: {error}") from None
    return _whole_numbers(path.name, values)


def _rows_labelled(shape: Shape, beside: Path, count: int, on: On | None) -> On:
    counts: dict[On, int] = {"points": len(shape.points), "faces": shape.face_count}
    counts = {rows: size for rows, size in counts.items() if size and on in (None, rows)}
    fitting: list[On] = [rows for rows, size in counts.items() if size == count]
    if len(fitting) == 1:
        return fitting[0]
    has = " and ".join(f"{size} {rows}" for rows, size in counts.items()) or "no faces"
    advice = "; say which with --labels-on" if fitting else ""
    raise InputError("bad_row", f"it has {has}, and {beside.name} has {count} labels{advice}")


def find_labels(shape: Shape, beside: Path | None, field: str | None, on: On | None) -> RawLabels:
    """The field that is asked for; else the file beside; else a field with a usual name."""
    tables: dict[On, dict[str, NDArray[Any]]] = {"faces": shape.face_fields, "points": shape.fields}
    for wanted in _field_names(field) if field or not beside else ():
        for rows, table in tables.items():
            for name, values in table.items():
                if name.lower() == wanted and on in (None, rows):
                    return RawLabels(rows, _whole_numbers(name, values), wanted)
    if beside:
        codes = _read_list(beside, field)
        return RawLabels(_rows_labelled(shape, beside, len(codes), on), codes, BESIDE)
    fields = ", ".join([*shape.fields, *shape.face_fields]) or "none"
    raise InputError(
        "missing_feature",
        f"it has no field {field or 'label'!r}, and no file of labels beside it; "
        f"--label-field can name one of its fields ({fields})",
    )
