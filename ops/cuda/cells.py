"""Launches cell_tiles.py."""

import torch
from torch import Tensor

from .runtime import triton_kernels
from .tables import upload

_LANES = 256


def adjacent_cells(keys: Tensor, columns: Tensor, size: int) -> Tensor:
    count = keys.shape[0]
    out = keys.new_empty((count, size**3), dtype=torch.int32)
    if count:
        triton_kernels("cell_tiles").find_adjacent[(-(-count * size**2 // _LANES),)](
            keys, columns, out, count, count.bit_length(), size, _LANES
        )
    return out


def curve_orders(
    cells: Tensor, clouds: Tensor, depths: Tensor, steps: Tensor, curves: list[int]
) -> Tensor:
    """Each column of the result is contiguous, as attention reads it."""
    count = cells.shape[0]
    keys = cells.new_empty((len(curves), count))
    if count:
        triton_kernels("cell_tiles").place_cells[-(-count // _LANES), len(curves)](
            cells, clouds, depths, steps, upload([curves], cells.device), keys, count, _LANES
        )
    return keys.argsort(dim=1).T
