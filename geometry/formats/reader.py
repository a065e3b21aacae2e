"""Finds a file's format and hands it to that format's reader."""

from dataclasses import replace
from io import FileIO
from os import PathLike, fspath, fstat

import numpy as np

from ..errors import InputError, ReadError
from ..shape import Shape
from .conventions import ColumnsOption, given_names
from .delimited import read_delimited
from .delimited_layout import looks_like_table, starts_with_numbers
from .delimited_tidy import tidied
from .foreign import foreign_kind
from .glb import read_glb
from .las import read_las
from .limits import Limits
from .npy import read_bin, read_npy, read_npz
from .obj import looks_like_obj, read_obj
from .off import looks_like_off, read_off
from .pcd import looks_like_pcd, read_pcd
from .ply import read_ply
from .ply_bare import read_bare_cloud
from .ply_header import looks_like_ply
from .stl import is_binary_stl, looks_like_stl, read_stl
from .text import HEAD_BYTES, as_utf8, is_text
from .unpack import unpack, unpack_file

Source = str | PathLike[str] | bytes | bytearray | memoryview

_READERS = {
    "ply": read_ply,
    "obj": read_obj,
    "off": read_off,
    "stl": read_stl,
    "pcd": read_pcd,
    "las": read_las,
    "glb": read_glb,
}
# These also take the names of the columns.
_TABLE_READERS = {"text": read_delimited, "npy": read_npy, "npz": read_npz, "bin": read_bin}
_TEXT_SUFFIXES = ("xyz", "txt", "csv", "pts", "tsv", "asc", "xyzn", "xyzrgb", "xyzi")
# The reader for each file suffix, and for each value of `format`.
FORMATS = (
    {name: name for name in (*_READERS, *_TABLE_READERS)}
    | {"laz": "las", "copc": "las"}
    | dict.fromkeys(_TEXT_SUFFIXES, "text")
)
SUFFIXES = tuple(f".{format}{packing}" for packing in ("", ".gz") for format in FORMATS)

_MAGIC = {b"LASF": "las", b"glTF": "glb", b"\x93NUM": "npy", b"PK\x03\x04": "npz"}
_HEADERS = {  # the surest first
    "ply": looks_like_ply,
    "pcd": looks_like_pcd,
    "off": looks_like_off,
    "stl": looks_like_stl,
    "obj": looks_like_obj,
}
_DEFAULT_LIMITS = Limits()


def read(
    source: Source,
    format: str | None = None,
    *,
    columns: ColumnsOption | None = None,
    name: str | None = None,
    limits: Limits = _DEFAULT_LIMITS,
) -> Shape:
    """Read a 3D file, gzipped or not, row for row.

    The bytes decide the format where they can, then `format`, then the file's name.

    Args:
        source: a path, or the file's bytes.
        format: a file suffix, such as "ply", "csv" or "bin".
        columns: for delimited text, arrays and `.bin`: the columns' names, as "x,y,z,intensity",
            with `_` for one to leave out; or their count. Other formats name their own.
        name: the name of a file given as bytes. It is only a hint, and is never opened.
        limits: the most that the file may hold.

    Raises:
        ReadError: the file cannot be read; `cause` says why and the message says where.
        InputError: `format` or `columns` makes no sense.
        OSError: the path cannot be opened.
    """
    if format and format.lower().lstrip(".").removesuffix(".gz") not in FORMATS:
        raise InputError("bad_parameter", f"format is {format!r}; expected {', '.join(FORMATS)}")
    names = None if columns in (None, "") else given_names(columns)
    try:
        if isinstance(source, str | PathLike):
            name = fspath(source) if name is None else name
            with FileIO(fspath(source)) as file:
                limits.check(size=(size := fstat(file.fileno()).st_size))
                if bare := read_bare_cloud(file.fileno(), size, limits):
                    return bare
                data = unpack_file(file, size, limits)
        else:
            data = unpack(source, limits)
        hint = FORMATS.get((format or name or "").lower().removesuffix(".gz").rpartition(".")[2])
        chosen = _choose_format(data, hint, has_columns=names is not None)
        with np.errstate(all="ignore"):  # NaN and infinity are values like any other
            if chosen in _READERS:
                shape = _READERS[chosen](data, limits)
            else:
                shape = _TABLE_READERS[chosen](data, limits, names)
    except MemoryError:
        raise ReadError("too_large", "the file needs more memory than there is") from None
    return shape if shape.format else replace(shape, format=chosen)


def holds_table(start: bytes) -> bool:
    """Whether text that starts like this has rows of numbers, which a README does not."""
    return looks_like_table(tidied(as_utf8(memoryview(start))))


def _choose_format(data: memoryview, hint: str | None, has_columns: bool) -> str:
    if is_binary_stl(data):
        return "stl"
    if magic := _MAGIC.get(bytes(data[:4])):
        return magic
    if data[:4] in (b"ply\n", b"ply\r"):  # spares a small file the rest
        return "ply"
    head = bytes(as_utf8(data[:HEAD_BYTES]))
    if len(data) < HEAD_BYTES and not head.strip():
        raise ReadError("no_points", "the file is empty")
    # This comes first because a web page or a tar archive may well have OBJ lines inside it.
    if kind := foreign_kind(head):
        raise _unknown(f"looks like {kind}")
    text = is_text(head) and b"\0\0" not in head[:2048]
    for format, recognises in _HEADERS.items():
        if (text or format != "obj") and recognises(head):
            return format
    # OFF may leave its keyword out, and then looks like a table.
    if text and hint not in ("text", "off") and starts_with_numbers(head):
        return "text"
    if hint == "text" and not text:
        raise _unknown("is not text")
    if hint:
        return hint
    if text and looks_like_table(tidied(head)):
        return "text"
    if has_columns and not text:
        return "bin"
    raise _unknown("is in no known format")


def _unknown(found: str) -> ReadError:
    return ReadError(
        "not_this_format",
        f"the file {found}; the formats that are read: PLY, OBJ, OFF, STL, delimited text, PCD, "
        "LAS, LAZ, GLB, NPY, NPZ, and bare floats with `columns`",
    )
