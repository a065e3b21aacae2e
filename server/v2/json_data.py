"""Reads a request's JSON without making a Python object of every number at once.

A JSON parser holds the interpreter's lock until it is done, so even in a worker it would stall the
event loop, and its objects take up to twenty times the text. Here each `data` array is lifted out
of the document, and read later, in slices, once its tensor's shape has been checked.
"""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from ...geometry import InputError

_MAX_OUTLINE = 64 << 10  # bytes of JSON outside the `data` arrays
_SLICE = 256 << 10  # a few milliseconds of parsing

# No string can hold this, since its quotes would be escaped.
_DATA = re.compile(rb'"data"\s*:\s*(?=\[)')
_FIRST_STRING = re.compile(rb'[\s\[]{1,64}"')
_IN_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_CLOSING = re.compile(rb"[\s\]]{0,64}")
_NOT_NESTING = bytes(set(range(256)) - set(b"[],"))
_UNNEST = bytes.maketrans(b"[]", b"  ")


@dataclass(frozen=True)
class JsonData:
    """A `data` array that is still text: `body[start:end]`."""

    body: bytes
    start: int
    end: int

    def text(self) -> bytes:
        """The one string that the array holds. Raises `ValueError`."""
        if not _FIRST_STRING.match(self.body, self.start):
            raise ValueError("`data` must hold one string")
        value = orjson.loads(memoryview(self.body)[self.start : self.end])
        while isinstance(value, list):
            (value,) = value
        return value.encode()

    def numbers(self, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The numbers, which are flat or nested as `shape` is. Raises `ValueError`."""
        count = math.prod(shape)
        if _FIRST_STRING.match(self.body, self.start):
            raise ValueError("`data` must hold numbers")
        if 2 * count > self.end - self.start:
            raise ValueError(f"`data` is too short for {count:,} numbers")
        values, nesting = np.empty(count, dtype), bytearray()
        filled, start = 0, self.start
        while start < self.end:
            comma = self.body.find(b",", start + _SLICE, self.end)
            piece = self.body[start : self.end if comma < 0 else comma + 1]
            start += len(piece)
            nesting += piece.translate(None, _NOT_NESTING)
            found = _numbers(piece if comma < 0 else piece[:-1], dtype)
            if filled + len(found) > count:
                raise ValueError(f"`data` has more than {count:,} numbers")
            values[filled : filled + len(found)] = found
            filled += len(found)
        if filled < count:
            raise ValueError(f"`data` has {filled:,} numbers, not {count:,}")
        # To flatten three long rows of x, y and z would give points that look valid.
        if count and nesting != _nesting([count]) and nesting != _nesting(shape):
            raise ValueError("`data` must be flat, or nested as the shape is")
        return values.reshape(shape)


def _nesting(shape: Sequence[int]) -> bytes:
    """The brackets and commas of an array of this shape."""
    inner = b""
    for size in reversed(shape):
        inner = b"[%s%s]" % ((inner + b",") * (size - 1), inner)
    return inner


def _numbers(piece: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    # Python's clients write NaN and Infinity, which orjson refuses. JavaScript's write null.
    parse = json.loads if b"N" in piece or b"I" in piece else orjson.loads
    try:
        exact = np.array(parse(b"[%s]" % piece.translate(_UNNEST)), np.float64)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError("`data` must hold numbers, with a comma between each two") from None
    with np.errstate(all="ignore"):
        values = exact.astype(dtype)
    if dtype.kind != "f" and (wrong := values != exact).any():
        raise ValueError(f"`data` holds {exact[wrong][0]:g}, which its datatype cannot")
    return values


def outline(body: bytes, end: int) -> tuple[Any, list[JsonData]]:
    """The document in `body[:end]`, with each `data` array replaced by `[its index]`, and those."""
    kept, arrays, place = bytearray(), [], 0
    while found := _DATA.search(body, place, min(end, place + _MAX_OUTLINE - len(kept))):
        kept += b"%s[%d]" % (body[place : found.end()], len(arrays))
        place = _end_of_array(body, found.end(), end)
        arrays.append(JsonData(body, found.end(), place))
    kept += body[place : min(end, place + _MAX_OUTLINE + 1)]
    if not kept.lstrip().startswith(b"{"):
        raise _malformed("it does not start with a JSON object")
    if len(kept) > _MAX_OUTLINE:
        raise _malformed(f"it has over {_MAX_OUTLINE:,} bytes outside its tensors' `data`")
    try:
        return orjson.loads(kept), arrays
    except orjson.JSONDecodeError as error:
        raise _malformed(f"{error.msg}, at {error.doc[error.pos :][:20]!r}") from None


def _end_of_array(body: bytes, start: int, end: int) -> int:
    if not (string := _FIRST_STRING.match(body, start, end)):
        # Numbers go on until the next key or the end of the tensor.
        for mark in (b'"', b"}"):
            if (found := body.find(mark, start, end)) >= 0:
                end = found
        if (last := body.rfind(b"]", start, end)) < 0:
            raise _malformed("a `data` array does not end after its numbers")
        return last + 1
    place = string.end()
    while (reached := _matched(_IN_STRING, body, place, min(end, place + _SLICE))) > place:
        place = reached
    closed = _matched(_CLOSING, body, place + 1, end)
    if (last := body.rfind(b"]", place, closed)) < 0:
        raise _malformed("a `data` array does not end after its first string; send one file")
    return last + 1


def _matched(pattern: re.Pattern[bytes], body: bytes, start: int, end: int) -> int:
    found = pattern.match(body, start, end)
    return found.end() if found else start


def _malformed(reason: str) -> InputError:
    return InputError(
        "bad_parameter",
        f"the body is not an inference request: {reason} "
        "(with binary tensors, Inference-Header-Content-Length must give the JSON's length)",
    )
