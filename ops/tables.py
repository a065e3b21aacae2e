"""Moves the tables that a network works out from `offsets` to its device."""

import torch
from torch import Tensor

from .cuda import tables

_library = torch.library.Library("pointserve", "FRAGMENT")
_library.impl(
    _library.define("upload(Tensor table, Device device) -> Tensor"), tables.upload, "CPU"
)


def upload(table: Tensor, device: torch.device) -> Tensor:
    """An int64 table on `device`, only to be read. Unlike `to`, a CUDA graph can hold this."""
    if table.is_cpu and device.type == "cuda":
        return torch.ops.pointserve.upload(table, device)
    return table.to(device)
