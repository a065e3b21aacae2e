"""Divides the memory limit between the files in flight and the networks that work on them."""

import logging
import mmap
from pathlib import Path

_log = logging.getLogger(__name__)

_FOR_NETWORKS = 0.25
_BYTES_A_NETWORK_POINT = 4 << 10
_LEAST_ROOM = 64 << 20


def divide_memory(limit: int) -> tuple[int, int]:
    """The bytes for files, and the points that networks on the CPU may hold. Call it when warm."""
    own = _resident()
    if limit - own < _LEAST_ROOM:
        _log.warning("The idle server holds %d MiB, of a limit of %d MiB", own >> 20, limit >> 20)
    room = max(limit - own, _LEAST_ROOM)
    return int(room * (1 - _FOR_NETWORKS)), int(room * _FOR_NETWORKS) // _BYTES_A_NETWORK_POINT


def _resident() -> int:
    """Less the libraries' pages, which the kernel can take back."""
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except FileNotFoundError:  # not Linux
        return 0
    return (resident - shared) * mmap.PAGESIZE
