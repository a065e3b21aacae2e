"""Compresses and decompresses LAS points with lazrs.

lazrs holds the GIL, so it gets a few chunks at a time. It also sets aside whatever a damaged size
asks for, and a failure of that ends the process, so every size is checked first.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any

import numpy as np

from ..errors import ReadError
from .las_layout import LASZIP, LasFile, require
from .limits import Limits
from .scan import Bytes
from .threads import thread_budget

_CHUNK_POINTS = 50_000  # as in nearly every file
_POINTWISE_CHUNKS, _LAYERED_CHUNKS = 2, 3
_ITEM = struct.Struct("<HHH")  # type, size and version
_ITEMS_AT = 34
# The layers that each type of item has in a chunk. Extra bytes, type 14, have one each.
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}
_MAX_RECORD_BYTES = 2048  # each extra byte has a model of its own in each chunk


@contextmanager
def _refusing(where: int) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # a panic in Rust is not an Exception
        if type(error).__name__ not in ("LazrsError", "PanicException", "OverflowError"):
            raise
        problem = f"the compressed points from byte {where:,} are damaged: {error!s:.200}"
        raise ReadError("bad_row", problem) from None


def _lazrs() -> Any:
    import lazrs

    return lazrs


def decompress(data: memoryview, file: LasFile, count: int, limits: Limits) -> Bytes:
    """The (count, record size) points of a LAZ file."""
    start, size = int(file.header["points_start"]), int(file.header["record_size"])
    settings = _settings(file)
    chunks = _chunks(data, start, settings, count, size)
    limits.check(size=count * size)
    limits.check_unpacked(count * size, 10 * len(data))  # a regular grid packs very well
    points = np.empty((count, size), np.uint8)
    layers = sum(
        _LAYERS.get(kind, item_size) for kind, item_size, _ in _items(settings) if kind > 9
    )
    at, row = start + 8, 0
    for batch in map(list, batched(chunks, thread_budget())):
        first, rows = at, sum(rows for rows, _ in batch)
        for chunk_rows, chunk_size in batch:
            _check_layers(data[at : at + chunk_size], at, size, layers, chunk_rows)
            at += chunk_size
        with _refusing(first):
            target = points[row : row + rows].reshape(-1)
            _lazrs().decompress_points_with_chunk_table(data[first:at], settings, target, batch)
        row += rows
    return points


def _items(settings: bytes) -> list[tuple[int, int, int]]:
    return list(_ITEM.iter_unpack(settings[_ITEMS_AT:]))


def _settings(file: LasFile) -> bytes:
    """The record that says how the points were compressed."""
    found = next(iter(file.find(LASZIP)), b"")
    size = int(file.header["record_size"])
    if size > _MAX_RECORD_BYTES:
        raise ReadError("too_large", f"a compressed point has over {_MAX_RECORD_BYTES:,} bytes")
    settings = found[: _ITEMS_AT + _ITEM.size * int.from_bytes(found[32:34], "little")]
    expected = settings_for(file.point_format, size)
    if len(settings) != len(expected) or any(
        ours[:2] != theirs[:2]
        for ours, theirs in zip(_items(settings), _items(expected), strict=True)
    ):
        raise ReadError("bad_row", "the LASzip record does not fit the point format at byte 104")
    if settings[0] not in (_POINTWISE_CHUNKS, _LAYERED_CHUNKS):
        raise ReadError("not_this_format", "the file is from LASzip 1; compress it again")
    return settings


def settings_for(point_format: int, record_size: int) -> bytes:
    lazrs = _lazrs()
    standard = lazrs.LazVlr.new_for_compression(point_format, 0).item_size()
    return lazrs.LazVlr.new_for_compression(point_format, record_size - standard).record_data()


def _chunks(
    data: memoryview, start: int, settings: bytes, count: int, record_size: int
) -> list[tuple[int, int]]:
    """The points and the bytes of each chunk."""
    require(data, start + 8, "its points")
    table = int.from_bytes(data[start : start + 8], "little", signed=True)
    if table <= start:  # the writer could not go back, and put it last
        table = int.from_bytes(data[-8:], "little", signed=True)
    if table <= start:
        raise ReadError(
            "truncated", f"byte {start:,} names no table of chunks: writing was cut off"
        )
    require(data, table + 8, "its table of chunks")
    declared = int.from_bytes(data[table + 4 : table + 8], "little")
    damaged = ReadError("bad_row", f"the table of chunks at byte {table:,} does not fit the points")
    if declared > 1 + (table - start) // record_size:
        raise damaged
    with _refusing(table):
        vlr = _lazrs().LazVlr(settings)
        chunks = _lazrs().read_chunk_table_only(io.BytesIO(data[table:][: 64 + 16 * declared]), vlr)
    if not vlr.uses_variable_size_chunks():
        step = vlr.chunk_size()
        chunks = [(min(step, count - step * i), size) for i, (_, size) in enumerate(chunks)]
    while chunks and chunks[-1][0] <= 0:
        chunks.pop()
    rows = sum(rows for rows, _ in chunks)
    if rows != count or sum(size for _, size in chunks) > table - start - 8:
        raise damaged
    return chunks


def _check_layers(chunk: memoryview, at: int, record_size: int, layers: int, rows: int) -> None:
    """A chunk is its first point as it is and, if in layers, a count and the size of each."""
    head = record_size + (4 + 4 * layers if layers else 0)
    if len(chunk) >= head and rows:
        sizes = struct.unpack_from(f"<{layers}I", chunk, head - 4 * layers)
        if head + sum(sizes) <= len(chunk):
            return
    raise ReadError("bad_row", f"the chunk of compressed points at byte {at:,} is damaged")


def compress(out: io.BytesIO, settings: bytes, blocks: Iterator[Bytes]) -> None:
    """Write blocks of `block_points()` points, then the table of their chunks."""
    lazrs = _lazrs()
    kind = lazrs.ParLasZipCompressor if thread_budget() > 1 else lazrs.LasZipCompressor
    compressor = kind(out, lazrs.LazVlr(settings))
    for block in blocks:
        compressor.compress_many(block.reshape(-1))
    compressor.done()
    out.seek(0, io.SEEK_END)


def block_points() -> int:
    return _CHUNK_POINTS * thread_budget()
