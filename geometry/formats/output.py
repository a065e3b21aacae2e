"""Builds a `bytes` in place, so that a large file is neither copied nor in memory twice."""

import ctypes
import io
import mmap

import numpy as np

from .scan import Bytes

# Unlike `bytes(size)`, Python's own constructor spends no time on zeros.
_unfilled_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_HUGE_BYTES = 4 << 20  # from this size NumPy, too, asks for huge pages


def _ask_for_huge_pages(room: Bytes) -> None:
    """Faulting in small pages takes several times as long as filling them."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        pages = room[-room.ctypes.data % mmap.PAGESIZE :]
        start, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages))
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)


class _Stream(io.BytesIO):
    def close(self) -> None:
        """The collector may come here before it frees a view, and closing would print an error."""


class Output:
    """Room for a file, of which the first `size` bytes are filled."""

    def __init__(self, room: int) -> None:
        # BytesIO takes over a `bytes` that nothing else holds, and gives its own away at the end.
        self._stream = _Stream(_unfilled_bytes(None, room))
        self.size = 0
        if room >= _HUGE_BYTES:
            _ask_for_huge_pages(self.rest())

    def rest(self) -> Bytes:
        """The part that is not filled yet. Let go of it before `finish`."""
        return np.frombuffer(self._stream.getbuffer(), np.uint8)[self.size :]

    def write(self, data: bytes | memoryview) -> None:
        self._stream.seek(self.size)
        self.size += self._stream.write(data)

    def finish(self) -> bytes:
        self._stream.truncate(self.size)
        return self._stream.getvalue()
