"""Sorts cells along Point Transformer v3's curves."""

from typing import Any

import numpy as np

from ..jit import kernel
from .grouping import Rows


@kernel(_nrt=False, forceinline=True)
def _every_third_bit(bits: int) -> int:
    bits = (bits | bits << 16) & 0x0000FF0000FF
    bits = (bits | bits << 8) & 0x00F00F00F00F
    bits = (bits | bits << 4) & 0x0C30C30C30C3
    return (bits | bits << 2) & 0x249249249249


@kernel()
def _encode(cells: Any, clouds: Any, depths: Any, steps: Any, curve: int, keys: Any) -> None:
    for row in range(len(cells)):
        up = 16 - depths[row]
        x, y = _every_third_bit(cells[row, 0] << up), _every_third_bit(cells[row, 1] << up)
        if curve & 1:
            x, y = y, x
        code = x << 2 | y << 1 | _every_third_bit(cells[row, 2] << up)
        if curve > 1:
            morton, step, code = code, 0, 0
            for shift in range(42, -1, -6):
                step = steps[np.uint64(step & -64 | morton >> shift & 63)]
                code = code << 6 | step & 63
        keys[row] = clouds[row] << 48 | code


def curve_orders(cells: Rows, clouds: Rows, depths: Rows, steps: Rows, curves: list[int]) -> Rows:
    keys, orders = np.empty(len(cells), np.int64), np.empty((len(cells), len(curves)), np.int64)
    for column, curve in enumerate(curves):
        _encode(cells, clouds, depths, steps, curve, keys)
        orders[:, column] = keys.argsort()  # NumPy's is vectorised, and several times PyTorch's.
    return orders
