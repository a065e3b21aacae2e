"""The Triton kernel of Point Transformer v2's grouped attention."""

# pyright: basic, reportArgumentType=false, reportMissingImports=false
import triton
import triton.language as tl

from .tiles import gather, matrix_row, neighbour_pairs, project, relu, slot_softmax, store_rows


@triton.jit
def _through_encoding(
    total: tl.tensor,
    position_in: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    matrix: tl.tensor,
    column: tl.tensor,
    PITCH: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    """Adds each pair's position encoding times some columns of a (WIDTH, PITCH) matrix."""
    for start in range(0, WIDTH, CHANNELS):
        channel = start + tl.arange(0, CHANNELS)
        encoded = relu(project(position_in, x, y, z, channel, WIDTH))
        weights = gather(matrix, channel * PITCH, channel < WIDTH, column, PITCH)
        total = tl.dot(encoded, weights, total, input_precision="tf32x3")
    return total


@triton.jit(do_not_specialize=["count"], do_not_specialize_on_alignment=["points", "rows"])
def attend_in_groups(
    vkq: tl.tensor,
    points: tl.tensor,
    rows: tl.tensor,
    position_in: tl.tensor,
    score_in: tl.tensor,
    score_out: tl.tensor,
    position_out: tl.tensor,
    output_norm: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    SPAN: tl.constexpr,
    K: tl.constexpr,
    POINTS: tl.constexpr,
    SLOTS: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Tiles are as in `attend`. SPAN is the count of score columns."""
    PITCH: tl.constexpr = WIDTH + 2 * SPAN
    point, row, present, x, y, z = neighbour_pairs(points, rows, count, K, POINTS, SLOTS)
    unit = tl.arange(0, HIDDEN)
    hidden = gather(vkq, row * PITCH + WIDTH, present, unit, SPAN)
    hidden -= gather(vkq, point * PITCH + WIDTH + SPAN, point < count, unit, SPAN)
    hidden += matrix_row(score_in, WIDTH, unit, SPAN)
    hidden = _through_encoding(hidden, position_in, x, y, z, score_in, unit, SPAN, WIDTH, CHANNELS)
    hidden = tl.where((unit < GROUPS)[None, :], relu(hidden), 0.0)

    for begin in range(0, WIDTH, COLUMNS):
        column = begin + tl.arange(0, COLUMNS)
        group = column // (WIDTH // GROUPS)
        weights = gather(score_out, unit * SPAN, unit < GROUPS, group, GROUPS)
        scores = tl.dot(hidden, weights, input_precision="tf32x3")  # A bias cancels in the softmax.
        values = gather(vkq, row * PITCH, present, column, WIDTH)
        values += matrix_row(position_out, WIDTH, column, WIDTH)
        values = _through_encoding(
            values, position_in, x, y, z, position_out, column, WIDTH, WIDTH, CHANNELS
        )
        values = tl.where(present[:, None], values, 0.0)
        shares = slot_softmax(scores, K, POINTS, SLOTS, COLUMNS)
        total = tl.sum(shares * tl.reshape(values, (POINTS, SLOTS, COLUMNS)), axis=1)
        store_rows(out, total, output_norm, column, column < WIDTH, count, WIDTH, POINTS)
