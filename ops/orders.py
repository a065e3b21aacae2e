"""The orders of cells along the space-filling curves of Point Transformer v3."""

import torch
from torch import Tensor

from .checks import check_tensor
from .cpu import orders as kernels
from .everywhere import define

# Which axis each of Skilling's three words now reads, which are inverted, and the Gray parity.
_State = tuple[tuple[int, ...], tuple[int, ...], int]


def _descend(state: _State, octant: int) -> tuple[_State, int]:
    """One bit plane of Skilling's transform: the next state, and three bits of the code."""
    axes, flips, parity = list(state[0]), list(state[1]), state[2]
    bits = [octant >> (2 - axis) & 1 ^ flip for axis, flip in zip(axes, flips, strict=True)]
    place = 0
    for word, bit in enumerate(bits):
        if bit:
            flips[0] ^= 1
        else:
            axes[0], axes[word] = axes[word], axes[0]
            flips[0], flips[word] = flips[word], flips[0]
        parity ^= bit
        place = place << 1 | parity
    return (tuple(axes), tuple(flips), parity), place


def hilbert_steps() -> Tensor:
    """Index: state << 6 | six bits of a Morton code. Entry: next state << 6 | six bits of place."""
    states: list[_State] = [((0, 1, 2), (0, 0, 0), 0)]
    single: list[tuple[int, int]] = []
    for state in states:  # The list grows as states are found.
        for octant in range(8):
            after, place = _descend(state, octant)
            if after not in states:
                states.append(after)
            single.append((states.index(after), place))
    steps = [
        last << 6 | outer << 3 | inner
        for middle, outer in single
        for last, inner in single[8 * middle : 8 * middle + 8]
    ]
    return torch.tensor(steps)


@torch.jit.unused
def _check(cells: Tensor, clouds: Tensor, depths: Tensor, steps: Tensor, curves: list[int]) -> None:
    check_tensor("cells", cells, (None, 3), torch.int64)
    check_tensor("clouds", clouds, (len(cells),), torch.int64, cells.device)
    check_tensor("depths", depths, (len(cells),), torch.int64, cells.device)
    check_tensor("steps", steps, (None,), torch.int64, cells.device)
    if len(steps) % 64 or not len(steps) or steps.min() < 0 or steps.max() >= len(steps):
        raise ValueError("steps must be the table from `hilbert_steps`")
    if not curves or not set(curves) <= {0, 1, 2, 3}:
        raise ValueError(f"curves must be numbers from 0 to 3, not {curves}")


def curve_orders(
    cells: Tensor, clouds: Tensor, depths: Tensor, steps: Tensor, curves: list[int]
) -> Tensor:
    """The (N, curves) rows of distinct cells, sorted by cloud and then along each curve.

    Args:
        cells: (N, 3) int64, each in a cube of side 2 ** depth.
        clouds, depths: (N,) int64; a depth is at most 16.
        steps: `hilbert_steps()`, on the cells' device.
        curves: 0 for Z-order and 2 for Hilbert's; 1 and 3 exchange x and y first.
    """
    if not torch.jit.is_scripting():
        _check(cells, clouds, depths, steps, curves)
    return torch.ops.pointserve.curve_orders(cells, clouds, depths, steps, curves)


def curve_orders_naive(
    cells: Tensor, clouds: Tensor, depths: Tensor, steps: Tensor, curves: list[int]
) -> Tensor:
    """The twin of `curve_orders`.

    A Hilbert curve turns differently at each depth, so cells are moved to the top bits: the
    code at the cell's own depth then leads, and what follows it cannot change an order.
    """
    bits = cells << (16 - depths[:, None])
    bits = (bits | bits << 16) & 0x0000FF0000FF
    bits = (bits | bits << 8) & 0x00F00F00F00F
    bits = (bits | bits << 4) & 0x0C30C30C30C3
    x, y, z = ((bits | bits << 2) & 0x249249249249).unbind(dim=1)
    morton = torch.stack([x << 2 | y << 1 | z, y << 2 | x << 1 | z])
    codes = [morton[0], morton[1]]
    if max(curves) > 1:
        step, places = torch.zeros_like(morton), torch.zeros_like(morton)
        for shift in range(42, -1, -6):
            step = steps.take(step & -64 | morton >> shift & 63)
            places = places << 6 | step & 63
        codes += [places[0], places[1]]
    return torch.stack([(clouds << 48 | codes[curve]).argsort() for curve in curves], dim=1)


define(
    "curve_orders(Tensor cells, Tensor clouds, Tensor depths, Tensor steps, int[] curves)"
    " -> Tensor",
    kernels.curve_orders,
    curve_orders_naive,
)
