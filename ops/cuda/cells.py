"""Launches cell_tiles.py."""

import torch
from torch import Tensor

from .launcher import launch
from .tables import upload

_LANES = 256


def adjacent_cells(keys: Tensor, columns: Tensor, size: int) -> Tensor:
    count = keys.shape[0]
    out = keys.new_empty((count, size**3), dtype=torch.int32)
    if count:
        grid, numbers = (-(-count * size**2 // _LANES), 1), (count, count.bit_length())
        tensors = keys, columns, out
        launch("cell_tiles.find_adjacent", grid, tensors, numbers, SIZE=size, LANES=_LANES)
    return out


def curve_orders(
    cells: Tensor, clouds: Tensor, depths: Tensor, steps: Tensor, curves: list[int]
) -> Tensor:
    """Each column of the result is contiguous, as attention reads it."""
    count = cells.shape[0]
    keys = cells.new_empty((len(curves), count))
    if count:
        grid = -(-count // _LANES), len(curves)
        tensors = cells, clouds, depths, steps, upload([curves], cells.device), keys
        launch("cell_tiles.place_cells", grid, tensors, (count,), LANES=_LANES)
    return keys.argsort(dim=1).T
