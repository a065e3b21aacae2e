"""Divides the memory limit between the files in flight and the networks that work on them."""

import logging
import mmap
from pathlib import Path
from typing import NamedTuple

_log = logging.getLogger(__name__)

_FOR_NETWORKS = 0.25
# Roughly, the bytes that a small and a large network need for each point of a batch.
_LEAST_A_POINT, _MOST_A_POINT = 1 << 10, 4 << 10
_LEAST_ROOM = 64 << 20


class Shares(NamedTuple):
    """For files, in bytes; and for networks on the CPU, in points: together, and in one sample."""

    files: int
    network_points: int
    sample_points: int


def divide_memory(limit: int) -> Shares:
    """Call it once the models are warm."""
    own = _resident()
    if limit - own < _LEAST_ROOM:
        _log.warning("The idle server holds %d MiB, of a limit of %d MiB", own >> 20, limit >> 20)
    room = max(limit - own, _LEAST_ROOM)
    networks = int(room * _FOR_NETWORKS)
    return Shares(room - networks, networks // _MOST_A_POINT, room // _LEAST_A_POINT)


def _resident() -> int:
    """Less the libraries' pages, which the kernel can take back."""
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except FileNotFoundError:  # not Linux
        return 0
    return (resident - shared) * mmap.PAGESIZE
