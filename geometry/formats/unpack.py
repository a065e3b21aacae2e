"""Gets a file's bytes, out of gzip if need be, within the size limit."""

import gzip
import io
import os
import zlib
from functools import partial

import numpy as np

from ..errors import ReadError
from .limits import Limits
from .threads import in_ranges


def unpack(source: bytes | bytearray | memoryview, limits: Limits) -> memoryview:
    """The file's content. A mutable buffer is copied, because a Shape keeps what it came from."""
    limits.check(size=memoryview(source).nbytes)
    return _unzipped(memoryview(bytes(source)), limits)


def unpack_file(file: io.FileIO, size: int, limits: Limits) -> memoryview:
    """The content of an open file that says it has `size` bytes, or none if it is a pipe."""
    if size and hasattr(os, "preadv"):
        data = np.empty(size, np.uint8).data  # huge pages: several times faster than `bytes`
        ends = in_ranges(partial(_fill, file.fileno(), data), size, 1)
        return _unzipped(data[: min(ends)], limits)
    content = io.BytesIO()
    while content.write(file.read(1 << 20)):
        limits.check(size=content.tell())
    return _unzipped(memoryview(content.getvalue()), limits)


def _fill(descriptor: int, data: memoryview, at: int, stop: int) -> int:
    """Read a part of the file into its place. Return where the file ends, as far as that shows."""
    while at < stop:
        if not (count := os.preadv(descriptor, [data[at:stop]], at)):
            return at
        at += count
    return len(data)


def _unzipped(data: memoryview, limits: Limits) -> memoryview:
    return _gunzip(data, limits) if data[:3] == b"\x1f\x8b\x08" else data


def _gunzip(data: memoryview, limits: Limits) -> memoryview:
    packed, content = io.BytesIO(data), io.BytesIO()
    try:
        with gzip.open(packed) as stream:
            while content.write(stream.read(1 << 20)):
                limits.check_unpacked(content.tell(), packed.tell())
    except EOFError:
        raise ReadError("truncated", f"the gzip data is cut short at byte {len(data):,}") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ReadError("not_this_format", f"the gzip data is damaged: {error}") from None
    return memoryview(content.getvalue())
