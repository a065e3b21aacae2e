"""Triton kernels for the tables of a grid of cells: integer work that takes PyTorch many calls."""

# pyright: basic, reportArgumentType=false, reportMissingImports=false
# pyright: reportGeneralTypeIssues=false
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["count", "halvings"])
def find_adjacent(
    keys: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    halvings: tl.tensor,
    SIZE: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """A lane searches for the foot of one column of one cell's cube, and walks up from there."""
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    real = lane // (SIZE * SIZE) < count
    foot = tl.load(keys + lane // (SIZE * SIZE), mask=real, other=0)
    foot += tl.load(columns + lane % (SIZE * SIZE))
    below = tl.zeros((LANES,), tl.int32)  # how many keys are known to be smaller
    for halving in range(halvings):
        further = below + (1 << (halvings - 1 - halving))
        smaller = tl.load(keys + further - 1, mask=further <= count, other=foot) < foot
        below = tl.where(smaller, further, below)
    for height in tl.static_range(SIZE):
        found = tl.load(keys + below, mask=below < count, other=foot - 1) == foot + height
        tl.store(out + lane * SIZE + height, tl.where(found, below, -1), mask=real)
        below += found.to(tl.int32)


@triton.jit
def _spread(bits: tl.tensor) -> tl.tensor:
    """Puts two zeros before each of 16 bits."""
    bits = (bits | bits << 16) & 0x0000FF0000FF
    bits = (bits | bits << 8) & 0x00F00F00F00F
    bits = (bits | bits << 4) & 0x0C30C30C30C3
    return (bits | bits << 2) & 0x249249249249


@triton.jit(do_not_specialize=["count"])
def place_cells(
    cells: tl.tensor,
    clouds: tl.tensor,
    depths: tl.tensor,
    steps: tl.tensor,
    curves: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    """For each curve, a row of keys that sort as `curve_orders_naive`'s do."""
    row = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    real, curve = row < count, tl.load(curves + tl.program_id(1))
    shift = 16 - tl.load(depths + row, mask=real, other=16)
    x = _spread(tl.load(cells + 3 * row + curve % 2, mask=real, other=0) << shift)
    y = _spread(tl.load(cells + 3 * row + 1 - curve % 2, mask=real, other=0) << shift)
    z = _spread(tl.load(cells + 3 * row + 2, mask=real, other=0) << shift)
    code = x << 2 | y << 1 | z
    if curve > 1:
        step = tl.zeros((LANES,), tl.int64)
        place = tl.zeros((LANES,), tl.int64)
        for plane in tl.static_range(8):
            step = tl.load(steps + (step & -64 | code >> (42 - 6 * plane) & 63))
            place = place << 6 | step & 63
        code = place
    key = tl.load(clouds + row, mask=real, other=0) << 48 | code
    tl.store(out + tl.program_id(1).to(tl.int64) * count + row, key, mask=real)
