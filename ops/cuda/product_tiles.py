"""Triton kernels for linear layers, sparse convolutions and patch attention, on tensor cores.

Sums are in float32, and their order depends on the layer's shape alone, never on the count of rows.
"""

# pyright: basic, reportArgumentType=false, reportMissingImports=false
# pyright: reportGeneralTypeIssues=false
import triton
import triton.language as tl

from .tiles import gather, matrix_row, relu


@triton.jit
def _moments(
    features: tl.tensor,
    row: tl.tensor,
    real: tl.tensor,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """What a layer norm subtracts from each row, and then multiplies it by, as columns."""
    sums = tl.zeros((row.shape[0], STEP), tl.float32)
    for start in range(0, WIDTH, STEP):
        sums += gather(features, row * WIDTH, real, start + tl.arange(0, STEP), WIDTH)
    mean = tl.sum(sums, axis=1)[:, None] / WIDTH
    squares = tl.zeros((row.shape[0], STEP), tl.float32)
    for start in range(0, WIDTH, STEP):
        channel = start + tl.arange(0, STEP)
        centred = gather(features, row * WIDTH, real, channel, WIDTH) - mean
        squares += tl.where((channel < WIDTH)[None, :], centred * centred, 0.0)
    return mean, tl.rsqrt(tl.sum(squares, axis=1)[:, None] / WIDTH + 1e-5)


@triton.jit
def _inputs(
    features: tl.tensor,
    table: tl.tensor,
    row: tl.tensor,
    real: tl.tensor,
    start: tl.tensor,
    WIDTH: tl.constexpr,
    TAPS: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """STEP columns of the matrix that has each row's taps side by side."""
    step = tl.arange(0, STEP)[None, :]
    if table is None:
        source, channel = row[:, None], start + step
        wanted = real[:, None] & (channel < WIDTH)
    elif WIDTH % STEP == 0:  # All within one tap, which allows wide loads.
        source = tl.load(table + row * TAPS + start // WIDTH, mask=real, other=-1)[:, None]
        channel, wanted = start % WIDTH + step, source >= 0
    else:
        tap = (start + step) // WIDTH
        listed = real[:, None] & (tap < TAPS)
        source = tl.load(table + row[:, None] * TAPS + tap, mask=listed, other=-1)
        channel, wanted = (start + step) % WIDTH, source >= 0
    return tl.load(features + source.to(tl.int64) * WIDTH + channel, mask=wanted, other=0.0)


@triton.jit(do_not_specialize=["count"])
def multiply(
    features: tl.tensor,
    table: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TAPS: tl.constexpr,
    NORMALIZE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """A sparse convolution or, with no table, a linear layer."""
    ACROSS: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    row = (tl.program_id(0) // ACROSS).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(0) % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
    real = row < count
    mean, scale = 0.0, 1.0
    if NORMALIZE:
        mean, scale = _moments(features, row, real, INPUTS, STEP)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, TAPS * INPUTS, STEP):
        values = _inputs(features, table, row, real, start, INPUTS, TAPS, STEP)
        if NORMALIZE:
            wanted = (start + tl.arange(0, STEP) < INPUTS)[None, :]  # Padding could overflow.
            values = tl.where(wanted, (values - mean) * scale, 0.0).to(values.dtype)
        place = start + tl.arange(0, STEP)[:, None]
        held = (place < TAPS * INPUTS) & (column < OUTPUTS)[None, :]
        weights = tl.load(weight + place * OUTPUTS + column[None, :], mask=held, other=0.0)
        total = tl.dot(values, weights.to(values.dtype), total, input_precision=PRECISION)
    total += matrix_row(bias, 0, column, OUTPUTS)
    if residual is not None:
        total += gather(residual, row * OUTPUTS, real, column, OUTPUTS)
    if ACTIVATION == "relu":
        total = relu(total)
    elif ACTIVATION == "gelu":
        total *= 0.5 + 0.5 * tl.erf(total * 0.7071067811865476)
    kept = real[:, None] & (column < OUTPUTS)[None, :]
    tl.store(out + row[:, None] * OUTPUTS + column[None, :], total, mask=kept)


@triton.jit(do_not_specialize=["count"])
def add_normalized(
    base: tl.tensor,
    branch: tl.tensor,
    norm: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    real, channel = row < count, tl.arange(0, CHANNELS)
    mean, scale = _moments(branch, row, real, WIDTH, CHANNELS)
    values = (gather(branch, row * WIDTH, real, channel, WIDTH) - mean) * scale
    values = values * matrix_row(norm, 0, channel, WIDTH) + matrix_row(norm, 1, channel, WIDTH)
    values += gather(base, row * WIDTH, real, channel, WIDTH)
    wanted = real[:, None] & (channel < WIDTH)[None, :]
    tl.store(out + row[:, None] * WIDTH + channel[None, :], values, mask=wanted)


@triton.jit(do_not_specialize_on_alignment=["order"])
def attend_patch(
    qkv: tl.tensor,
    order: tl.tensor,
    patches: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    SIZE: tl.constexpr,
    PRECISION: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """One head, for QUERIES rows of a patch, with a running softmax. `scale` is for powers of 2."""
    WIDTH: tl.constexpr = HEADS * DEPTH
    PARTS: tl.constexpr = (SIZE + QUERIES - 1) // QUERIES
    head, part = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS
    patch = patches + 3 * (part // PARTS)
    first_key, end = tl.load(patch), tl.load(patch + 2)
    first = tl.load(patch + 1) + part % PARTS * QUERIES
    if first < end:
        channel = tl.arange(0, CHANNELS)[None, :]
        own, held = qkv + head * DEPTH + channel, channel < DEPTH
        place = first + tl.arange(0, QUERIES)
        row = tl.load(order + tl.minimum(place, end - 1))[:, None]
        queries = tl.load(own + row * (3 * WIDTH), mask=held, other=0.0)
        top = tl.full((QUERIES,), float("-inf"), tl.float32)
        total = tl.zeros((QUERIES,), tl.float32)
        sums = tl.zeros((QUERIES, CHANNELS), tl.float32)
        length = (end - first_key).to(tl.int32)
        for start in range(0, length, KEYS):
            slot = start + tl.arange(0, KEYS)
            source = tl.load(order + first_key + tl.minimum(slot, length - 1))[:, None]
            keys = tl.load(own + source * (3 * WIDTH) + WIDTH, mask=held, other=0.0)
            values = tl.load(own + source * (3 * WIDTH) + 2 * WIDTH, mask=held, other=0.0)
            scores = tl.dot(queries, tl.trans(keys), input_precision=PRECISION) * scale
            scores += tl.where(slot < length, 0.0, float("-inf"))[None, :]
            raised = tl.maximum(top, tl.max(scores, axis=1))
            shares, kept = tl.exp2(scores - raised[:, None]), tl.exp2(top - raised)
            total, top = total * kept + tl.sum(shares, axis=1), raised
            sums *= kept[:, None]
            sums = tl.dot(shares.to(values.dtype), values, sums, input_precision=PRECISION)
        wanted = (place < end)[:, None] & held
        tl.store(out + row * WIDTH + head * DEPTH + channel, sums / total[:, None], mask=wanted)
