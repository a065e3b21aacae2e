"""Copies small integer tables from the host to a GPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

import torch
from torch import Tensor

from .runtime import holding

Uploads = dict[tuple[bytes, torch.Size], Tensor]
_kept: ContextVar[Uploads | None] = ContextVar("kept", default=None)


def keeping(uploads: Uploads) -> AbstractContextManager[None]:
    """While this is open, equal tables share the one copy in `uploads`. Stay on one stream."""
    return holding(_kept, uploads)


def upload(values: Tensor | Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """An int64 table on the GPU, only to be read."""
    table = torch.as_tensor(values, dtype=torch.int64, device="cpu")
    if (kept := _kept.get()) is None:
        return _copy(table, device)
    if (key := (table.numpy().tobytes(), table.shape)) not in kept:
        kept[key] = _copy(table, device)
    return kept[key]


def _copy(table: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy never makes the host wait."""
    pinned = torch.empty(
        table.shape, dtype=table.dtype, device="cpu", pin_memory=device.type == "cuda"
    )
    return pinned.copy_(table).to(device, non_blocking=True)
