"""Triton kernels that gather neighbours and reduce them in registers, in float32.

A row outside the array counts as a spare slot. Triton would compile again for a count that is 1 or
a multiple of 16, and for a view that starts off a 16-byte boundary; both are turned off.
"""

# pyright: basic, reportArgumentType=false, reportMissingImports=false
import triton
import triton.language as tl


@triton.jit
def _offset(
    points: tl.tensor,
    row: tl.tensor,
    centres: tl.tensor,
    centre: tl.tensor,
    present: tl.tensor,
    axis: tl.constexpr,
) -> tl.tensor:
    there = tl.load(points + 3 * row + axis, mask=present, other=0.0)
    return there - tl.load(centres + 3 * centre + axis, mask=present, other=0.0)


@triton.jit
def matrix_row(
    matrix: tl.tensor, number: tl.constexpr, channel: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """One row of a matrix at these channels, shaped to add to a tile."""
    return tl.load(matrix + number * WIDTH + channel, mask=channel < WIDTH, other=0.0)[None, :]


@triton.jit
def project(
    matrix: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    channel: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """An affine map of 3-vectors, as a tile; `matrix` is (4, WIDTH), the bias last."""
    value = matrix_row(matrix, 3, channel, WIDTH) + x[:, None] * matrix_row(
        matrix, 0, channel, WIDTH
    )
    value += y[:, None] * matrix_row(matrix, 1, channel, WIDTH)
    return value + z[:, None] * matrix_row(matrix, 2, channel, WIDTH)


@triton.jit
def gather(
    features: tl.tensor,
    start: tl.tensor,
    present: tl.tensor,
    channel: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    wanted = present[:, None] & (channel < WIDTH)[None, :]
    values = tl.load(features + start[:, None] + channel[None, :], mask=wanted, other=0.0)
    return values.to(tl.float32)


@triton.jit
def relu(values: tl.tensor) -> tl.tensor:
    """Keeps NaN, as PyTorch's does, so that an overflow shows in the logits."""
    return tl.where(values < 0, 0.0, values)


@triton.jit(
    do_not_specialize=["count", "sources"],
    do_not_specialize_on_alignment=["points", "centres", "rows"],
)
def pool(
    features: tl.tensor,
    points: tl.tensor,
    centres: tl.tensor,
    rows: tl.tensor,
    position: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    sources: tl.tensor,
    WIDTH: tl.constexpr,
    K: tl.constexpr,
    CENTRES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    centre = tl.program_id(0).to(tl.int64) * CENTRES + tl.arange(0, CENTRES)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    best = tl.zeros((CENTRES, CHANNELS), tl.float32)  # Starting at zero is the ReLU.
    for slot in range(K):
        row = tl.load(rows + centre * K + slot, mask=centre < count, other=-1)
        present = (row >= 0) & (row < sources)
        x = _offset(points, row, centres, centre, present, 0)
        y = _offset(points, row, centres, centre, present, 1)
        z = _offset(points, row, centres, centre, present, 2)
        value = project(position, x, y, z, channel, WIDTH)
        value += gather(features, row * WIDTH, present, channel, WIDTH)
        best = tl.maximum(best, value, tl.PropagateNan.ALL)  # NaN is kept, as in `relu`.
    wanted = (centre < count)[:, None] & (channel < WIDTH)[None, :]
    tl.store(out + centre[:, None] * WIDTH + channel[None, :], best, mask=wanted)


@triton.jit
def neighbour_pairs(
    points: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    K: tl.constexpr,
    POINTS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Each line of a tile: its point, its neighbour, whether there is one, and the way there."""
    pair = tl.arange(0, POINTS * SLOTS)
    point, slot = tl.program_id(0).to(tl.int64) * POINTS + pair // SLOTS, pair % SLOTS
    row = tl.load(rows + point * K + slot, mask=(point < count) & (slot < K), other=-1)
    present = (row >= 0) & (row < count)
    x = _offset(points, row, points, point, present, 0)
    y = _offset(points, row, points, point, present, 1)
    z = _offset(points, row, points, point, present, 2)
    return point, row, present, x, y, z


@triton.jit
def slot_softmax(
    scores: tl.tensor,
    K: tl.constexpr,
    POINTS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Over each point's K lines, as (POINTS, SLOTS, COLUMNS)."""
    slot = tl.arange(0, POINTS * SLOTS) % SLOTS
    scores = tl.where((slot < K)[:, None], scores, float("-inf"))
    scores = tl.reshape(scores, (POINTS, SLOTS, COLUMNS))
    shares = tl.exp(scores - tl.expand_dims(tl.max(scores, axis=1), 1))
    return shares / tl.expand_dims(tl.sum(shares, axis=1), 1)


@triton.jit
def store_rows(
    out: tl.tensor,
    total: tl.tensor,
    norm: tl.tensor,
    column: tl.tensor,
    held: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    """Writes the `held` columns of the tile's points, after a norm and ReLU."""
    own = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    total = total * matrix_row(norm, 0, column, WIDTH) + matrix_row(norm, 1, column, WIDTH)
    wanted = (own < count)[:, None] & held[None, :]
    tl.store(out + own[:, None] * WIDTH + column[None, :], relu(total), mask=wanted)


@triton.jit
def _encode(
    matrix: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, unit: tl.constexpr
) -> tl.tensor:
    """One unit of the (4, 3) map that starts the position encoding."""
    value = tl.load(matrix + 9 + unit) + x * tl.load(matrix + unit)
    return relu(value + y * tl.load(matrix + 3 + unit) + z * tl.load(matrix + 6 + unit))


@triton.jit(do_not_specialize=["count"], do_not_specialize_on_alignment=["points", "rows"])
def attend(
    qkv: tl.tensor,
    points: tl.tensor,
    rows: tl.tensor,
    position_in: tl.tensor,
    position_out: tl.tensor,
    relation_norm: tl.tensor,
    score_in: tl.tensor,
    score_out: tl.tensor,
    output_norm: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    K: tl.constexpr,
    POINTS: tl.constexpr,
    SLOTS: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A tile has a line for each of POINTS x SLOTS pairs. SLOTS pads K, and HIDDEN pads GROUPS."""
    point, row, present, dx, dy, dz = neighbour_pairs(points, rows, count, K, POINTS, SLOTS)
    x = _encode(position_in, dx, dy, dz, 0)
    y = _encode(position_in, dx, dy, dz, 1)
    z = _encode(position_in, dx, dy, dz, 2)

    unit = tl.arange(0, HIDDEN)
    hidden = tl.zeros((POINTS * SLOTS, HIDDEN), tl.float32) + matrix_row(
        score_in, WIDTH, unit, GROUPS
    )
    for start in range(0, WIDTH, CHANNELS):
        channel = start + tl.arange(0, CHANNELS)
        relation = project(position_out, x, y, z, channel, WIDTH)
        relation += gather(qkv, (3 * row + 1) * WIDTH, present, channel, WIDTH)
        relation -= gather(qkv, 3 * point * WIDTH, point < count, channel, WIDTH)
        relation *= matrix_row(relation_norm, 0, channel, WIDTH)
        relation = relu(relation + matrix_row(relation_norm, 1, channel, WIDTH))
        weights = gather(score_in, channel * GROUPS, channel < WIDTH, unit, GROUPS)
        hidden = tl.dot(relation, weights, hidden, input_precision="ieee")  # not TF32

    # Channel c takes weight c mod GROUPS, so scores repeated across a tile line up with channels.
    column = tl.arange(0, COLUMNS)
    weights = gather(score_out, unit * GROUPS, unit < GROUPS, column % GROUPS, GROUPS)
    scores = tl.dot(relu(hidden), weights, input_precision="ieee")
    scores += matrix_row(score_out, GROUPS, column % GROUPS, GROUPS)
    shares = slot_softmax(scores, K, POINTS, SLOTS, COLUMNS)

    SPAN: tl.constexpr = COLUMNS // GROUPS * GROUPS
    for begin in range(0, WIDTH, SPAN):
        part = begin + column
        values = project(position_out, x, y, z, part, WIDTH)
        values += gather(qkv, (3 * row + 2) * WIDTH, present, part, WIDTH)
        total = tl.sum(shares * tl.reshape(values, (POINTS, SLOTS, COLUMNS)), axis=1)
        held = (column < SPAN) & (part < WIDTH)
        store_rows(out, total, output_norm, part, held, count, WIDTH, POINTS)
