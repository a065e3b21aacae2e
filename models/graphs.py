"""Replays small passes as CUDA graphs, because launching their kernels takes most of their time."""

import logging
import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..ops.cuda import tables
from .device import first_line, is_out_of_memory

_log = logging.getLogger(__name__)

MOST_POINTS = 32_768  # A larger pass keeps the GPU busy anyway, and its graph would hold memory.
MOST_GRAPHS = 32
PASSES_BEFORE = 3  # Recording takes as long as a few passes, so sizes must first have recurred.
PASSES_TO_REPLACE = 256  # Among many sizes that recur, recording would otherwise never end.
_MOST_COUNTED = 4096

Columns = Sequence[Tensor | None]  # points, features and perhaps cells
Run = Callable[[Tensor, Columns], Tensor]

_all: WeakValueDictionary[int, "Graphs"] = WeakValueDictionary()


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    columns: Columns
    logits: Tensor
    uploads: tables.Uploads  # The graph reads them.


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded."""
    return torch.cuda.Stream(device)


def drop_graphs(device: torch.device) -> bool:
    """Let go of every network's graphs on a GPU, for their memory. Says whether there were any."""
    holders = [each for ref in _all.valuerefs() if (each := ref()) and each.device == device]
    for graphs in holders:
        graphs.clear()
    return bool(holders)


class Graphs:
    """The graphs of one network, by the offsets of their batch. One thread at a time may use it.

    Args:
        run: the network, on host offsets and on columns on the GPU. Every size in its pass must
            follow from the offsets.
    """

    def __init__(self, run: Run, device: torch.device) -> None:
        self._run, self.device = run, device
        # With that cache, freeing one graph frees memory that the others use (pytorch#193402).
        self._works = os.environ.get("TORCH_CUBLAS_WORKSPACE_CACHE") != "1"
        self._recordings: OrderedDict[bytes, _Recording] = OrderedDict()
        self._passes: Counter[bytes] = Counter()
        self._since_recording = 0  # passes
        _all[id(self)] = self

    def __len__(self) -> int:
        return len(self._recordings)

    def clear(self) -> None:
        self._recordings.clear()
        self._passes.clear()

    def replay(self, offsets: Tensor, columns: Columns) -> Tensor | None:
        """The logits of a batch on the host, or None where it has no graph."""
        if not self._works or int(offsets[-1]) > MOST_POINTS:
            return None
        key = offsets.numpy().tobytes()
        self._since_recording += 1
        if key not in self._recordings and not self._recurs(key):
            return None
        with torch.inference_mode(), torch.cuda.stream(_side_stream(self.device)):
            if key not in self._recordings:
                return self._record(key, offsets, columns)
            self._recordings.move_to_end(key)
            recording = self._recordings[key]
            for recorded, given in zip(recording.columns, columns, strict=False):
                if recorded is not None and given is not None:
                    recorded.copy_(given, non_blocking=True)
            recording.graph.replay()
            return recording.logits.cpu()  # It waits, so that all graphs can share their memory.

    def _recurs(self, key: bytes) -> bool:
        if len(self._passes) >= _MOST_COUNTED:
            self._passes.clear()
        self._passes[key] += 1
        has_room = len(self) < MOST_GRAPHS or self._since_recording >= PASSES_TO_REPLACE
        return has_room and self._passes[key] > PASSES_BEFORE

    def _record(self, key: bytes, offsets: Tensor, columns: Columns) -> Tensor:
        del self._passes[key]
        self._since_recording = 0
        columns = [None if c is None else c.to(self.device, copy=True) for c in columns]
        graph, uploads = torch.cuda.CUDAGraph(), tables.Uploads()
        pool = next((other.graph.pool() for other in self._recordings.values()), None)
        with tables.keeping(uploads):
            answer = self._run(offsets, columns).cpu()  # It leaves nothing for the graph to upload.
            try:
                # Relaxed, since Python may free another model's graph at any moment.
                graph.capture_begin(pool, capture_error_mode="relaxed")
                try:
                    logits = self._run(offsets, columns)
                finally:
                    graph.capture_end()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    _log.warning("Going on without CUDA graphs: %s", first_line(error))
                    self._works = False
                self.clear()
                return answer
        self._recordings[key] = _Recording(graph, columns, logits, uploads)
        if len(self._recordings) > MOST_GRAPHS:
            self._recordings.popitem(last=False)
        return answer
