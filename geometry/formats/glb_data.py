"""The container of a GLB file, and the arrays that its accessors describe."""

import base64
import re
import struct
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from ..errors import ReadError

Json = dict[str, Any]

_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}
_DATA_URI = re.compile(r"data:[^,]*;base64,")
_MAX_JSON_BYTES = 64 << 20


def whole(value: Any) -> int:
    """A count or an offset from the JSON."""
    if not isinstance(value, int | float) or value < 0 or value != int(value):
        raise ValueError(f"{value!r:.40} is not a whole number from 0 up")
    return int(value)


class Glb:
    """A GLB file's JSON and the buffers inside it. Those in other files are never opened."""

    def __init__(self, data: memoryview) -> None:
        if data[:4] != b"glTF":
            raise ReadError("not_this_format", "a GLB file has 'glTF' at byte 0")
        _require(data, 20)
        version, size, json_size = struct.unpack_from("<III", data, 4)
        if version != 2:
            raise ReadError("not_this_format", f"the file is glTF {version}; only 2 is read")
        _require(data, max(size, 20 + json_size))
        if json_size > _MAX_JSON_BYTES:
            raise ReadError(
                "too_large", f"the GLB's JSON is over {_MAX_JSON_BYTES:,} bytes, the limit"
            )
        try:
            self.json: Json = orjson.loads(bytes(data[20 : 20 + json_size]).rstrip(b"\0"))
        except orjson.JSONDecodeError as error:
            raise ReadError(
                "bad_row", f"bad JSON at byte {20 + error.pos:,}: {error.msg}"
            ) from None
        self._size = size
        self._chunk = data[28 + json_size : size]
        self._decoded: dict[int, memoryview] = {}
        if compressions := _COMPRESSIONS.intersection(self.json.get("extensionsRequired", ())):
            raise ReadError(
                "not_this_format",
                f"the GLB needs {min(compressions)}; export it without compression",
            )

    def item(self, kind: str, index: Any) -> Json:
        items = self.json.get(kind, [])
        if whole(index) >= len(items):
            raise ReadError("bad_index", f"the GLB names {kind}[{index}], but has {len(items)}")
        return items[whole(index)]

    def count(self, accessor: Any) -> int:
        return whole(self.item("accessors", accessor)["count"])

    def array(self, index: Any, widths: tuple[int, ...], count: int | None = None) -> NDArray[Any]:
        """An accessor as (count, one of `widths`), with normalized integers as fractions."""
        accessor = self.item("accessors", index)
        rows, width = self.count(index), _WIDTHS[accessor["type"]]
        if width not in widths or count not in (None, rows):
            raise ReadError(
                "bad_row", f"accessors[{index}] has the wrong type or count for its use"
            )
        dtype = np.dtype(_TYPES[accessor["componentType"]])
        sparse = accessor.get("sparse")
        if "bufferView" in accessor:
            values = self._view(accessor, dtype, rows, width)
        elif sparse and rows <= self._size:
            values = np.zeros((rows, width), dtype)
        else:
            raise ReadError("bad_row", f"accessors[{index}] has no data in the file")
        if sparse:
            changed, places = whole(sparse["count"]), sparse["indices"]
            values = values.copy()
            at = self._view(places, np.dtype(_TYPES[places["componentType"]]), changed, 1)[:, 0]
            values[at] = self._view(sparse["values"], dtype, changed, width)
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.float32(np.iinfo(dtype).max), -1)
        return values

    def _buffer(self, index: int) -> memoryview:
        """The binary chunk, or base64 in the JSON, which is where Open3D puts its geometry."""
        uri = self.item("buffers", index).get("uri", "")
        if not uri and index == 0:
            return self._chunk
        if not (start := _DATA_URI.match(uri)):
            raise ReadError(
                "not_this_format", "the GLB keeps its geometry outside the file; embed it"
            )
        if index not in self._decoded:
            self._decoded[index] = memoryview(base64.b64decode(uri[start.end() :], validate=True))
        return self._decoded[index]

    def _view(self, user: Json, dtype: np.dtype[Any], rows: int, width: int) -> NDArray[Any]:
        view = self.item("bufferViews", user["bufferView"])
        buffer = self._buffer(whole(view.get("buffer", 0)))
        size = width * dtype.itemsize
        step = max(whole(view.get("byteStride", 0)), size)
        content = buffer[whole(view.get("byteOffset", 0)) :][: whole(view["byteLength"])]
        start = whole(user.get("byteOffset", 0))
        if (end := start + (rows - 1) * step + size) > len(content):
            raise ReadError(
                "truncated",
                f"bufferViews[{user['bufferView']}] ends at its byte {len(content):,}, "
                f"but {rows:,} rows need {end:,}",
            )
        return np.ndarray((rows, width), dtype, content, start, (step, dtype.itemsize))


def _require(data: memoryview, size: int) -> None:
    if len(data) < size:
        raise ReadError(
            "truncated", f"the file ends at byte {len(data):,}; it should have {size:,}"
        )
