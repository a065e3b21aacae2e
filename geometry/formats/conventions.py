"""What a table's columns mean: by the `columns` option, by their headings, or by their values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, ReadError
from ..shape import Shape
from .columns import MAX_COLUMNS, NORMALS, RGB, XYZ, cloud_from_columns, free_name, is_scalar, stack

ColumnsOption = str | int | Sequence[str]

NAME_THEM = "name the columns with the `columns` option, as in x,y,z,intensity"
LEFT_OUT = "_"

_UNIT = re.compile(r"\s*[(\[]([^)\]]*)[)\]]|(?<=\w)[_ /](mm|cm|m|ft|usft)$", re.I)
_METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0, "km": 1000.0, "in": 0.0254, "ft": 0.3048}
_METRES |= {"usft": 1200 / 3937, "ftus": 1200 / 3937, "feet": 0.3048}
_METRES |= dict.fromkeys(("metre", "metres", "meter", "meters"), 1.0)
# `rostopic echo -p` writes `field.pose.position.x`, and VeloView `Points_m_XYZ:0`.
_PLACE = "(?:field|(?:field)?(?:pose)*(?:pos|position|points?(?:mxyz)?|coord(?:inate)?s?|vertex))"
# The spellings of each role, the surest first, in lower case and without punctuation.
_SPELLINGS = {
    "x": [
        "x",
        f"{_PLACE}[x0]|x{_PLACE}|px",
        "eastings?|east|rechtswert",
        "longitude|long?|lng",
        "e",
    ],
    "y": ["y", f"{_PLACE}[y1]|y{_PLACE}|py", "northings?|north|hochwert", "latitude|lat", "n"],
    "z": [
        "z",
        f"{_PLACE}[z2]|z{_PLACE}|pz",
        "elevation|elev|altitude|alt|height|h(?:ö|oe)?he",
        "h|rl|level",
    ],
    **{name: [name, f"(?:colou?r)?{name[0]}f?|(?:colou?r|diffuse){name}"] for name in RGB[0]},
    **{name: [f"n(?:orm|ormals?)?{name[1]}|{name[1]}normal"] for name in NORMALS[0]},
    "intensity": ["(?:scalar)?intensity"],
}
ROLES = frozenset(_SPELLINGS)
_PATTERNS = {role: [re.compile(s) for s in spellings] for role, spellings in _SPELLINGS.items()}
_SAMPLE_ROWS = 4096


def given_names(columns: ColumnsOption) -> list[str]:
    """The names in a `columns` option. A count stands for the columns of KITTI and nuScenes."""
    if isinstance(columns, int) or (
        isinstance(columns, str) and re.fullmatch(r"\s*[0-9]{1,9}\s*", columns)
    ):
        count = int(columns)
        if not 3 <= count <= MAX_COLUMNS:
            raise InputError("bad_parameter", f"columns is {count}; expected 3 to {MAX_COLUMNS}")
        return padded([*XYZ[0], "intensity", *(["ring"] if count == 5 else [])][:count], count)
    names = _split(columns) if isinstance(columns, str) else list(columns)
    if len(names) > MAX_COLUMNS or not has_xyz(names := roles(names)):
        raise InputError(
            "bad_parameter",
            "columns must be a count, or names that include x, y and z, as in x,y,z,intensity",
        )
    return names


def _split(columns: str) -> list[str]:
    return [name.strip() for name in columns.split("," if "," in columns else None)]


def checked_columns(columns: object) -> object:
    """A sound `columns` option as text. Values of other types are left for the caller to refuse."""
    if isinstance(columns, list | tuple):
        columns = ",".join(map(str, columns))
    if not isinstance(columns, int | str) or columns == "":
        return columns
    given_names(columns)
    return str(columns)


def padded(names: Sequence[str], width: int) -> list[str]:
    """A name of its own for each of `width` columns."""
    if len(names) > width:
        raise ReadError("bad_parameter", f"columns names {len(names)}, but the file has {width}")
    unique: dict[str, None] = {}
    for place in range(width):
        name = names[place] if place < len(names) and names[place] else f"column_{place + 1}"
        repeated = name in unique or name == LEFT_OUT
        unique[free_name(f"{name}_{place + 1}", unique) if repeated else name] = None
    return list(unique)


def left_out(names: Sequence[str] | None) -> set[int]:
    """The places of the columns that a `columns` option drops."""
    return {place for place, name in enumerate(names or ()) if name == LEFT_OUT}


def _bare(heading: str) -> str:
    return re.sub(r"[\W_]", "", _UNIT.sub("", heading).lower())


def roles(headings: Sequence[str]) -> list[str]:
    """The headings, with those of positions, colours, normals and intensity in one spelling."""
    bare = [_bare(heading) for heading in headings]
    places = {}
    for role, patterns in _PATTERNS.items():
        found = (i for p in patterns for i, name in enumerate(bare) if p.fullmatch(name))
        if (place := next(found, None)) is not None:
            places[role] = place
    for group in (RGB[0], NORMALS[0]):  # a lone `r` may be a radius or a range
        if not places.keys() >= set(group):
            places = {role: place for role, place in places.items() if role not in group}
    names = list(headings)
    for role, place in places.items():
        names[place] = role
    return names


def has_xyz(names: Sequence[str]) -> bool:
    return set(names) >= set(XYZ[0])


def with_stated_units(shape: Shape, headings: Sequence[str]) -> Shape:
    """Take in what headings such as `X (mm)` or `Longitude` say of the coordinates."""
    x, y, z = (headings[place] for place in map(roles(headings).index, XYZ[0]))
    if _PATTERNS["x"][3].fullmatch(_bare(x)):
        return replace(shape, in_degrees=True, up="z")
    found = [_UNIT.search(heading) for heading in (x, y, z)]
    metres = [_METRES.get((unit[1] or unit[2] or "").lower()) if unit else None for unit in found]
    if metres[0] is None or metres[0] != metres[1]:
        return shape
    return replace(shape, units=(metres[0], metres[2] or metres[0]))


def cloud_from_table(table: NDArray[Any], names: Sequence[str] | None) -> Shape:
    """A cloud from (N, C) numbers, with the names of a `columns` option or none."""
    if names is None:
        return cloud_from_unnamed(list(table.T))
    dropped = left_out(names)
    named = enumerate(zip(padded(names, table.shape[1]), table.T, strict=True))
    return cloud_from_columns({name: c for place, (name, c) in named if place not in dropped})


def cloud_from_unnamed(
    columns: Sequence[NDArray[Any]], first: int = 0, points: NDArray[np.float64] | None = None
) -> Shape:
    """A cloud whose x, y and z start at column `first`, with the rest named by their values."""
    refuse_row_numbers(columns[first:])
    names = [*[""] * first, *XYZ[0], *_name_extras(columns[first + 3 :])]
    named = dict(zip(padded(names, len(columns)), columns, strict=True))
    listed = ", ".join(list(named)[:12]) + (", ..." if len(named) > 12 else "")
    notes = (f"The columns have no names, and were read as {listed}.",) if len(named) > 3 else ()
    return replace(cloud_from_columns(named, points), notes=notes)


def refuse_row_numbers(columns: Sequence[NDArray[Any]]) -> None:
    """Surveyors number their points, and then put either northing or easting first."""
    if len(columns) < 4 or len(columns[0]) < 2 or not is_scalar(columns[3]):
        return
    numbers, x = columns[0][:_SAMPLE_ROWS], columns[1][:_SAMPLE_ROWS]
    if not (numbers == np.rint(numbers)).all() or len(np.unique(numbers)) < len(numbers):
        return
    if (x != np.rint(x)).any() or (len(numbers) > 4 and (np.diff(numbers) == 1).all()):
        raise ReadError(
            "no_xyz",
            "column 1 looks like point numbers, and nothing says what follows it; "
            "name the columns with the `columns` option, as in id,x,y,z or id,y,x,z",
        )


def _name_extras(columns: Sequence[NDArray[Any]]) -> list[str]:
    """Normals have unit length, colours stay in their range, and intensity comes first."""
    names = [""] * len(columns)
    samples = [c[:: 1 + len(c) // _SAMPLE_ROWS] for c in columns[:16]]

    def free_triples() -> dict[int, NDArray[np.float64]]:
        starts = [i for i in range(len(samples) - 2) if not any(names[i : i + 3])]
        triples = {i: samples[i : i + 3] for i in starts}
        return {i: stack(t, np.float64) for i, t in triples.items() if all(map(is_scalar, t))}

    normals = [i for i, triple in free_triples().items() if _are_normals(triple)]
    if normals:
        start = next((i for i in normals if i % 3 == 0), normals[0])
        names[start : start + 3] = NORMALS[0]
    alone = names.count("") == 3
    triples = {i: triple for i, triple in free_triples().items() if _are_colors(triple, alone)}
    if triples:
        start = min(triples)
        # Four that could all be colours are intensity and colour, as in PTS, unless the last
        # looks like a label or an alpha.
        if start == 0 and 1 in triples and not _follows_colors(triples[1][:, 2], triples[0]):
            start = 1
        names[start : start + 3] = RGB[0]
    if columns and not names[0] and is_scalar(columns[0]):
        names[0] = "intensity"
    return names


def _are_normals(triple: NDArray[np.float64]) -> bool:
    lengths = np.linalg.norm(triple, axis=1)
    lengths = lengths[lengths > 0]  # programs write zeros or NaN where they found no normal
    return len(lengths) > 0 and bool((np.abs(lengths - 1) < 0.02).mean() > 0.95)


def _are_colors(triple: NDArray[np.float64], alone: bool) -> bool:
    triple = triple[np.isfinite(triple).all(axis=1)]
    if not len(triple) or triple.min() < 0:
        return False
    brightest, whole = triple.max(axis=0), (triple == np.rint(triple)).all(axis=0)
    if not whole.all():
        return bool(brightest.max() <= 1 and not (whole & (brightest > 0)).any())
    if brightest.max() > 255:
        return bool(255 < brightest.min() <= brightest.max() <= 65535)
    return alone or bool(brightest.max() >= 32 and np.median(brightest) >= 16)  # not return counts


def _follows_colors(last: NDArray[np.float64], colors: NDArray[np.float64]) -> bool:
    constant = last.min() == last.max() and colors[:, 0].min() != colors[:, 0].max()
    return bool(constant or 4 * last.max() < colors.max(axis=0).min())
