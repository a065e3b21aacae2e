"""Tensors on the wire: in the JSON, or as little-endian bytes after it."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from .json_data import JsonData
from .schemas import Datatype, RequestInput

HEADER_LENGTH = "Inference-Header-Content-Length"

_DTYPES = {
    name: np.dtype(name.lower().replace("fp", "float")).newbyteorder("<")
    for name in get_args(Datatype)
    if name != "BYTES"
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}

Value = NDArray[Any] | Sequence[str] | bytes  # numbers, names, or one file


@dataclass(frozen=True)
class Input:
    """A tensor that has been found but not read. Reading raises `ValueError`."""

    described: RequestInput
    data: JsonData | memoryview

    def numbers(self) -> NDArray[Any]:
        """The array. It is allocated only once the bytes are known to be there."""
        shape, datatype = self.described.shape, self.described.datatype
        if datatype == "BYTES":
            raise ValueError("its datatype must be one of numbers, not BYTES")
        dtype = _DTYPES[datatype]
        if isinstance(self.data, JsonData):
            return self.data.numbers(shape, dtype)
        if (size := math.prod(shape) * dtype.itemsize) != len(self.data):
            raise ValueError(
                f"{datatype} {shape} takes {size:,} bytes, but "
                f"binary_data_size is {len(self.data):,}"
            )
        return np.frombuffer(self.data, dtype).reshape(shape)

    def file(self) -> bytes | memoryview:
        described, data = self.described, self.data
        if described.datatype != "BYTES" or math.prod(described.shape) != 1:
            raise ValueError(f"expected BYTES [1], not {described.datatype} {described.shape}")
        if isinstance(data, JsonData):
            content = data.text()
        elif data[:4] == _length(max(len(data) - 4, 0)):
            content = data[4:]
        else:
            raise ValueError("its bytes must start with the file's length, as 4 bytes")
        if described.parameters and described.parameters.content_type == "base64":
            return base64.b64decode(content)
        return content


def output(name: str, value: Value, binary: bool) -> tuple[dict[str, Any], list[Any]]:
    """An output's entry in the reply's JSON, and the buffers that follow the JSON."""
    datatype, parameters = "BYTES", {}
    if isinstance(value, np.ndarray):
        count, datatype = len(value), _DATATYPES[value.dtype]
        data = np.ascontiguousarray(value)
        buffers = [data.view(np.uint8).data]
    elif isinstance(value, bytes):
        count, buffers, data = 1, [_length(len(value)), value], None
        if not binary:
            data, parameters = [base64.b64encode(value).decode()], {"content_type": "base64"}
    else:
        encoded = [text.encode(errors="backslashreplace") for text in value]
        count, data = len(value), [text.decode() for text in encoded]
        buffers = [_length(len(text)) + text for text in encoded]
    entry = {"name": name, "datatype": datatype, "shape": [count]}
    if binary:
        return entry | {"parameters": {"binary_data_size": sum(map(len, buffers))}}, buffers
    return entry | {"data": data} | ({"parameters": parameters} if parameters else {}), []


def _length(size: int) -> bytes:
    return size.to_bytes(4, "little")
