"""Gives a shape back as NPZ, with labels added. `numpy.load` opens it without pickle."""

import io
import re
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..shape import Shape
from .columns import Columns, unused_name
from .labels import Labels
from .npy import FACE_PREFIX, NpzFile

_MAX_TEXT_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 20


def write_npz(shape: Shape, labels: Labels) -> bytes:
    """Return the shape's arrays with `label`, `confidence`, `classes` and `class_colors`.

    On faces the first two are `face_label` and `face_confidence`. A shape read from NPZ keeps all
    of that file's arrays. One that was there under a new one's name becomes `original_<name>`.
    """
    labels.check(shape)
    prefix = FACE_PREFIX if labels.on == "faces" else ""
    arrays: Columns = {
        f"{prefix}label": labels.ids.astype(np.int32, copy=False),
        f"{prefix}confidence": labels.confidence.astype(np.float32, copy=False),
        "classes": np.array(labels.class_names, np.str_),
        "class_colors": labels.class_colors,
    }
    own = shape.source.arrays.items() if isinstance(shape.source, NpzFile) else _arrays(shape)
    # Names that are free stay with their owners, and each becomes the name of a file when unzipped.
    named = [(re.sub(r"[^\w .+-]", "_", name)[:200], array) for name, array in own]
    for name, array in sorted(named, key=lambda item: item[0].lower() in arrays):
        stem = name.removeprefix(prefix)
        taken = [key.removeprefix(prefix) for key in arrays if key.startswith(prefix)]
        on_rows = name.startswith(prefix)
        arrays[prefix + unused_name(stem, taken) if on_rows else unused_name(name, arrays)] = array

    out, room = io.BytesIO(), _MAX_TEXT_BYTES
    with zipfile.ZipFile(out, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            dtype = _padded_type(array)
            size = dtype.itemsize * array.size
            if array.dtype.kind == "T" and size > room:
                problem = f"the text of column {name!r} is too long for NPZ"
                raise InputError("too_large", f"{problem}; leave it out with `columns`")
            deflated = _is_mostly_padding(array, dtype)
            room -= size * deflated  # Padding takes time, and a small file can have much of it.
            archive.compression = zipfile.ZIP_DEFLATED if deflated else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array, dtype)
    return out.getvalue()


def _arrays(shape: Shape) -> list[tuple[str, NDArray[Any]]]:
    arrays = {"points": shape.points, "colors": shape.colors, "normals": shape.normals}
    if shape.face_vertices is not None and shape.face_offsets is not None and shape.face_count:
        sizes = np.diff(shape.face_offsets)
        if sizes[0] and (sizes == sizes[0]).all():
            arrays["faces"] = shape.face_vertices.reshape(len(sizes), -1)
        else:
            arrays |= {"face_vertices": shape.face_vertices, "face_offsets": shape.face_offsets}
    return [
        *((name, array) for name, array in arrays.items() if array is not None),
        *shape.fields.items(),
        *((FACE_PREFIX + name, field) for name, field in shape.face_fields.items()),
    ]


def _padded_type(array: NDArray[Any]) -> np.dtype[Any]:
    """Only pickle can store strings of varying length, so each is as wide as the longest."""
    if array.dtype.kind != "T":
        return array.dtype
    return np.dtype(f"U{np.strings.str_len(array).max(initial=1)}")


def _is_mostly_padding(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    """Deflating is slow, so text that is stored in proportion to its length is left alone."""
    if dtype.kind not in "SU":
        return False
    letters = int(np.strings.str_len(array).sum())
    return dtype.itemsize * array.size > 8 * letters + 32 * array.size  # a letter takes 4 bytes


def _write_array(member: IO[bytes], array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Text goes a block at a time, so that its padding is never all in memory."""
    if dtype.kind not in "SU":
        np.lib.format.write_array(member, array, allow_pickle=False)
        return
    header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(member, header)
    cells, step = array.reshape(-1), 1 + _BLOCK_BYTES // dtype.itemsize
    for start in range(0, len(cells), step):
        member.write(cells[start : start + step].astype(dtype).tobytes())
