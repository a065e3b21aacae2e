"""Reads NumPy's NPY and NPZ, never with pickle, and the bare floats of KITTI and nuScenes."""

import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ReadError
from ..shape import Shape
from .columns import (
    MAX_COLUMNS,
    NORMALS,
    RGB,
    XYZ,
    Columns,
    cloud_from_columns,
    find_names,
    unused_name,
)
from .conventions import cloud_from_table
from .faces import check_corners, packed
from .limits import Limits
from .text import HEAD_BYTES

FACE_PREFIX = "face_"  # of the arrays in an NPZ file that have a row for each face
_POINTS = ["points", "xyz", "coord", "coords", "coordinates", "vertices", "positions", "pos"]
_POINTS += ["point_cloud", "pointcloud", "cloud", "pcd", "pc", "pts"]
_COLORS = ["colors", "colours", "color", "colour", "rgb", "vertex_colors"]
_NORMALS = ["normals", "normal", "vertex_normals"]
_FACES = ["faces", "triangles"]
_MAX_ARRAYS = 1024


@dataclass(frozen=True)
class NpzFile:
    """A Shape's source: every array of the archive."""

    arrays: Columns


def read_bin(data: memoryview, limits: Limits, names: Sequence[str] | None) -> Shape:
    if names is None:
        raise ReadError(
            "bad_parameter",
            "a .bin file does not say how many columns it has; "
            "set the `columns` option to 4 for KITTI, 5 for nuScenes, or their names",
        )
    rows, rest = divmod(len(data), 4 * len(names))
    limits.check(points=rows)
    if rest:
        raise ReadError(
            "truncated",
            f"the file ends at byte {len(data):,}, inside a row of {len(names)} floats; "
            "it is cut short, or `columns` is wrong",
        )
    return cloud_from_table(np.frombuffer(data, "<f4").reshape(rows, len(names)), names)


def read_npy(data: memoryview, limits: Limits, names: Sequence[str] | None) -> Shape:
    return _cloud(_array(data, limits), limits, names)


def read_npz(data: memoryview, limits: Limits, names: Sequence[str] | None) -> Shape:
    arrays, notes = _archive(data, limits)
    rest = dict(arrays)

    def take(spellings: Sequence[str]) -> NDArray[Any] | None:
        found = find_names(rest, [[spelling] for spelling in spellings])
        return rest.pop(found[0]) if found else None

    faces, corners, offsets = take(_FACES), take(["face_vertices"]), take(["face_offsets"])
    table = take(_POINTS)
    if table is None and len(rest) == 1:
        table = rest.popitem()[1]
    if table is not None:
        shape = _cloud(table, limits, names)
    elif xyz := find_names(rest, XYZ):
        shape = Shape(_cloud(_side_by_side([rest.pop(k) for k in xyz]), limits, None).points)
    else:
        found = ", ".join(arrays)[:200]
        raise ReadError("no_xyz", f"expected an array `points`, or x, y and z; found {found}")

    if faces is not None:
        corners, offsets = packed(_indices(faces, "faces", 2))
    elif corners is not None and offsets is not None:
        corners, offsets = _polygons(corners, offsets)
    else:
        corners = offsets = None
    face_count = 0 if offsets is None else len(offsets) - 1
    limits.check(faces=face_count, corners=0 if corners is None else len(corners))
    check_corners(corners, offsets, len(shape.points))

    face_fields = {
        name.removeprefix(FACE_PREFIX): np.array(rest.pop(name))
        for name in list(rest)
        if face_count and name.startswith(FACE_PREFIX) and _is_column(rest[name], face_count)
    }
    rest = {k: a for k, a in rest.items() if _is_column(a, len(shape.points)) and k != "classes"}
    for spellings, group in ((_COLORS, RGB[0]), (_NORMALS, NORMALS[0])):
        found = find_names(rest, [[spelling] for spelling in spellings])
        if found and rest[found[0]].shape[1:] in ((3,), (4,)):
            rest |= zip([*group, "alpha"], rest.pop(found[0]).T, strict=False)
    named = cloud_from_columns(
        dict(zip(XYZ[0], shape.points.T, strict=True))
        | {unused_name(k, XYZ[0]): a for k, a in rest.items()},
        shape.points,
    )
    return replace(
        shape,
        colors=shape.colors if named.colors is None else named.colors,
        normals=shape.normals if named.normals is None else named.normals,
        fields=shape.fields | named.fields,
        face_vertices=corners,
        face_offsets=offsets,
        face_fields=face_fields,
        notes=(*shape.notes, *notes),
        source=NpzFile(arrays),
    )


def _is_column(array: NDArray[Any], rows: int) -> bool:
    return array.shape[:1] == (rows,) and array.dtype.kind in "biufSU" and array.size > 0


def _side_by_side(columns: list[NDArray[Any]]) -> NDArray[Any]:
    if len({c.shape for c in columns}) > 1 or any(c.dtype.kind not in "iuf" for c in columns):
        raise ReadError("no_xyz", "x, y and z must be arrays of numbers, all of one shape")
    return np.stack([column.ravel() for column in columns], axis=1)


def _indices(array: NDArray[Any], name: str, dimensions: int) -> NDArray[np.int64]:
    if array.size and (array.ndim != dimensions or array.dtype.kind not in "iu"):
        raise ReadError(
            "bad_index",
            f"`{name}` must be {dimensions}-D integers, not {array.dtype} {array.shape}",
        )
    return array.astype(np.int64) if array.size else np.empty(0, np.int64)


def _polygons(corners: NDArray[Any], offsets: NDArray[Any]) -> tuple[Any, Any]:
    corners, offsets = _indices(corners, "face_vertices", 1), _indices(offsets, "face_offsets", 1)
    if len(offsets) < 2:
        return None, None
    if offsets[0] != 0 or offsets[-1] != len(corners) or (offsets[1:] < offsets[:-1]).any():
        raise ReadError("bad_index", f"`face_offsets` must rise from 0 to {len(corners):,}")
    return corners, offsets


def _cloud(array: NDArray[Any], limits: Limits, names: Sequence[str] | None) -> Shape:
    if array.size == 0:
        raise ReadError("no_points", f"the array is empty: its shape is {array.shape}")
    if array.dtype.names:
        limits.check(points=array.size)
        rows = array.reshape(-1)
        fields = {name: rows[name] for name in array.dtype.names}
        return cloud_from_columns({k: f for k, f in fields.items() if _is_column(f, len(rows))})
    table, notes = array, ()
    while table.ndim > 2 and len(table) == 1:  # a batch of one
        table = table[0]
    if table.ndim == 2 and 3 <= len(table) <= 16 and table.shape[1] > 64:
        table, notes = (
            table.T,
            (f"The array is {table.shape}, so its columns were taken as points.",),
        )
    if table.ndim != 2 or not 3 <= table.shape[1] <= MAX_COLUMNS or table.dtype.kind not in "iuf":
        raise ReadError(
            "no_xyz",
            "expected one cloud: numbers with a row for each point and x, y and z among the "
            f"columns; the array is {array.dtype} {array.shape}",
        )
    limits.check(points=len(table))
    shape = cloud_from_table(table, names)
    return replace(shape, notes=(*notes, *shape.notes))


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            major, _ = np.lib.format.read_magic(stream)
            if major == 1:
                return np.lib.format.read_array_header_1_0(stream, HEAD_BYTES)
            return np.lib.format.read_array_header_2_0(stream, HEAD_BYTES)
    except (ValueError, TypeError, IndexError, SyntaxError, TokenError, RecursionError) as error:
        cause = "truncated" if "EOF: reading" in str(error) else "not_this_format"
        raise ReadError(cause, f"the NPY header at byte 0 cannot be read: {error!s:.200}") from None


def _array(data: memoryview, limits: Limits) -> NDArray[Any]:
    """A view of the array in an NPY file."""
    stream = io.BytesIO(data[: HEAD_BYTES + 16])
    shape, fortran, dtype = _header(stream)
    if dtype.hasobject:
        raise ReadError("not_this_format", "the array holds Python objects, which are never loaded")
    if min(shape, default=0) < 0 or len(shape) > 32 or dtype.subdtype or not dtype.itemsize:
        raise ReadError("not_this_format", f"no array of points is {dtype} {shape}")
    limits.check(size=math.prod(max(size, 1) for size in shape) * dtype.itemsize)
    end = stream.tell() + math.prod(shape) * dtype.itemsize
    if len(data) != end:
        raise ReadError(
            "truncated" if len(data) < end else "bad_row",
            f"the file ends at byte {len(data):,}, but its array {shape} ends at byte {end:,}",
        )
    return np.ndarray(shape, dtype, data, stream.tell(), order="F" if fortran else "C")


def _archive(data: memoryview, limits: Limits) -> tuple[Columns, list[str]]:
    """The arrays by name, and a note for each that only pickle could load."""
    arrays: Columns = {}
    notes = []
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
            _check_members(members, len(data), limits)
            for member in members:
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as stream:
                    content = memoryview(stream.read(member.file_size))
                if _header(io.BytesIO(content[: HEAD_BYTES + 16]))[2].hasobject:
                    notes.append(f"Left out `{name}`, which holds Python objects.")
                else:
                    arrays[name] = _array(content, limits)
    except ReadError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        RuntimeError,
        OverflowError,
    ) as error:
        cut = b"PK\x05\x06" not in bytes(data[-HEAD_BYTES:])[:-18] and data[:2] == b"PK"
        raise ReadError(
            "truncated" if cut else "not_this_format",
            f"the NPZ archive, which ends at byte {len(data):,}, is damaged: {error!s:.200}",
        ) from None
    if not arrays:
        raise ReadError(
            "not_this_format", "every array holds Python objects, which are never loaded"
        )
    return arrays, notes


def _check_members(members: list[zipfile.ZipInfo], size: int, limits: Limits) -> None:
    if not members:
        raise ReadError("not_this_format", "the file is a ZIP archive with no arrays; unpack it")
    if len(members) > _MAX_ARRAYS:
        raise ReadError("too_large", f"the archive holds over {_MAX_ARRAYS:,} arrays, the limit")
    # Other methods unpack without a bound, whatever size the archive declares.
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise ReadError(
            "not_this_format", "the archive is compressed in a way that NumPy's never are"
        )
    limits.check_unpacked(sum(member.file_size for member in members), size)
