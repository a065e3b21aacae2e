"""Divides the memory limit between the files in flight and the networks that work on them."""

import logging
import mmap
from pathlib import Path
from typing import NamedTuple

from ..models.manifest import Manifest

_log = logging.getLogger(__name__)

_FOR_NETWORKS = 0.25
# The published scene networks need 2 to 3.2 KiB for each point of a pass. Several of a tile's
# points share a voxel, and most of the work.
_BYTES_A_POINT, _BYTES_A_TILE_POINT = 4 << 10, 1 << 10
_LEAST_ROOM = 64 << 20
# A loaded model takes up to about twice the size of its files.
_BYTES_A_STORED_BYTE = 2


class Shares(NamedTuple):
    """The bytes for files, and for networks on the CPU."""

    files: int
    networks: int

    @property
    def network_points(self) -> int:
        return self.networks // _BYTES_A_POINT


def pass_memory(manifest: Manifest, points: int) -> int:
    """Roughly what a model's network needs on the CPU, for a sample of so many points."""
    tiled = getattr(manifest.preprocessing, "tile_size", None)
    return points * (_BYTES_A_TILE_POINT if tiled else _BYTES_A_POINT)


def free_memory(limit: int) -> int:
    """Call it once the models are warm, and before any request."""
    return limit - _resident()


def divide_memory(free: int, added_models: int = 0) -> Shares:
    """`added_models` is how far the size of the models' files has grown since `free` was found."""
    # What a removed model held may never go back to the system.
    room = free - _BYTES_A_STORED_BYTE * max(added_models, 0)
    if room < _LEAST_ROOM:
        room = _LEAST_ROOM
        _log.warning("The idle server leaves under %d MiB of its memory limit", room >> 20)
    networks = int(room * _FOR_NETWORKS)
    return Shares(room - networks, networks)


def _resident() -> int:
    """Less the libraries' pages, which the kernel can take back."""
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except FileNotFoundError:  # not Linux
        return 0
    return (resident - shared) * mmap.PAGESIZE
