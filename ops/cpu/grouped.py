"""Grouped vector attention, a few points at a time, with no C by C product for any neighbour."""

from typing import Any

import numpy as np

from ..jit import kernel
from .blocks import whole
from .nearby import fetch_ahead, locate, project
from .program import (
    OPERANDS,
    SCRATCH,
    SOURCES,
    WEIGHTS,
    Floats,
    Rows,
    Step,
    padded,
    run_step,
    step_kernel,
)
from .quads import eight_rows, four_quads, pack_quads, quad, shares, shuffle, store_quads
from .raw import floats, integers
from .simd import maximum
from .wide import BROAD, LOG2_E, NARROW, load, multiply_add, products, store, zeros

_BATCH = 8  # Points that share one pass over the output weights.
_HALF = min(2 * NARROW, BROAD)
_POSITION_BIAS, _OUT_SCALE, _OUT_SHIFT, _ROWS = range(4, 8)  # Rows after `position_in`'s four.
_two_groups = shuffle(lane // 8 for lane in range(NARROW))


@kernel(_nrt=False, forceinline=True)
def _pool_columns(
    like: Any, scores: Any, encoded: Any, column: int, width: int, k: int, out: Any
) -> None:
    """Four groups' weighted sums of the encoded offsets."""
    sums = products((like, like, like, like), scores, (0, 1, 2, 3), 4, encoded, column, width, k)
    store(out, column, sums[0])
    store(out, width + column, sums[1])
    store(out, 2 * width + column, sums[2])
    store(out, 3 * width + column, sums[3])


@kernel(_nrt=False, forceinline=True)
def _sum_values(scores: Any, near: Any, values: Any, channels: Any, sizes: Any, out: Any) -> None:
    """Each group's weighted sum of its own values, and of the position's bias."""
    width, k, slots, groups, size, pitch = (
        sizes[0],
        sizes[1],
        sizes[2],
        sizes[3],
        sizes[4],
        sizes[5],
    )
    zero = zeros(NARROW)
    done = groups & -2 if size == 8 else 0  # Every published model's groups have 8 channels.
    for group in range(0, done, 2):
        at, total, weights = (group & -4) * slots + (group & 3), zero, zero
        for slot in range(k):
            weight = quad(scores, at + 4 * slot)
            weight = _two_groups(weight, weight)
            total = multiply_add(weight, load(zero, values, near[slot] * pitch + 8 * group), total)
            weights = weights + weight
        bias = load(zero, channels, _POSITION_BIAS * width + 8 * group)
        store(out, 8 * group, multiply_add(weights, bias, total))
    for group in range(done, groups):
        at = (group & -4) * slots + (group & 3)
        for column in range(group * size, (group + 1) * size):
            bias, value = channels[_POSITION_BIAS * width + column], np.float32(0)
            for slot in range(k):
                value += scores[at + 4 * slot] * (values[near[slot] * pitch + column] + bias)
            out[column] = value


@step_kernel
def _attend(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    width, k, slots, groups, size = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    key_pitch, row_pitch, depth = sizes[6], sizes[7], (groups + 3) & -4
    out, values = floats(frame[OPERANDS]), floats(frame[OPERANDS + 1])
    keys, points = floats(frame[OPERANDS + 2]), floats(frame[OPERANDS + 3])
    queries, rows = floats(frame[OPERANDS + 4]), frame[OPERANDS + 5]
    channels, score_in = floats(frame[WEIGHTS]), frame[WEIGHTS] + 4 * _ROWS * width
    score_out = score_in + 4 * width * depth
    position_out = score_out + 4 * depth * depth
    score_bias = floats(position_out + 4 * width * groups * ((size + 3) & -4))
    line, pitch = width + NARROW, depth * width + NARROW  # Off a power of two, for the cache.
    near, offsets = integers(frame[SCRATCH]), frame[SCRATCH] + 8 * slots
    encoded = offsets + 16 * slots
    hidden = encoded + 4 * slots * width
    scores = hidden + 4 * slots * depth
    sums = scores + 4 * slots * depth
    totals = sums + 4 * _BATCH * line
    pooled = totals + 4 * _BATCH * line
    far, zero = integers(pooled + 4 * _BATCH * pitch), zeros(NARROW)
    for at in range(0, 2 * _BATCH * line, NARROW):  # Padding must not hold stray NaNs.
        store(floats(sums), at, zero)

    for batch in range(first, stop, _BATCH):
        members = min(_BATCH, stop - batch)
        for member in range(members):
            point, ways, lines = batch + member, floats(offsets), floats(encoded)
            table, pitches = integers(rows), (4 * sizes[5], 0)
            fetch_ahead(point, frame[SOURCES], table, row_pitch, frame[OPERANDS + 1], *pitches, far)
            listed = integers(rows + 8 * row_pitch * point)
            locate(point, points, points, frame[SOURCES], listed, k, slots, near, ways)
            for at in range(0, width, NARROW):
                x, y = load(zero, channels, at), load(zero, channels, width + at)
                z, bias = load(zero, channels, 2 * width + at), load(zero, channels, 3 * width + at)
                for slot in range(slots):
                    value = project(ways, 4 * slot, x, y, z, bias)
                    store(lines, slot * width + at, maximum(zero, value))

            for column in range(0, depth, 4):
                own = quad(score_bias, column) - quad(queries, point * key_pitch + column)
                for slot in range(0, slots, 4):
                    a, b, c, d = near[slot], near[slot + 1], near[slot + 2], near[slot + 3]
                    to, key = column * slots + 4 * slot, floats(frame[OPERANDS + 2] + 4 * column)
                    if a | b | c | d >= 0:
                        a, b, c, d = a * key_pitch, b * key_pitch, c * key_pitch, d * key_pitch
                        store(floats(hidden), to, own + four_quads(key, a, b, c, d))
                        continue
                    store(floats(hidden), to, own)
                    for lane in range(NARROW):
                        row = near[slot + (lane >> 2)]
                        if row >= 0:
                            floats(hidden)[to + lane] += keys[row * key_pitch + column + (lane & 3)]
                for slot in range(0, slots, 8):
                    weights = floats(score_in), column * width, width
                    low, high = eight_rows(lines, slot * width, width, 4, *weights)
                    to = floats(hidden + 4 * (column * slots + 4 * slot))
                    store(to, 0, maximum(zero, low + load(zero, to, 0)))
                    store(to, NARROW, maximum(zero, high + load(zero, to, NARROW)))
            shares(1, k, slots, floats(hidden), depth, floats(score_out), depth, floats(scores))
            for slot in range(k):
                if near[slot] < 0:  # It counted in the softmax, and now loses its weight.
                    near[slot] = point
                    for group in range(depth):
                        floats(scores)[(group & -4) * slots + 4 * slot + (group & 3)] = 0

            for group in range(0, depth, 4):
                four = floats(scores + 4 * group * slots)
                into = floats(pooled + 4 * (member * pitch + group * width))
                broad = width // _HALF * _HALF
                for column in range(0, broad, _HALF):
                    _pool_columns(zeros(_HALF), four, lines, column, width, k, into)
                for column in range(broad, width, NARROW):
                    _pool_columns(zero, four, lines, column, width, k, into)
            _sum_values(
                floats(scores), near, values, channels, sizes, floats(sums + 4 * member * line)
            )

        for at in range(members * pitch, _BATCH * pitch, NARROW):  # Stray subnormals are slow.
            store(floats(pooled), at, zero)
        packed = 0
        for group in range(groups):
            # A quad may run past its group, into columns that the next group then overwrites.
            for column in range(group * size, (group + 1) * size, 4):
                weights = floats(position_out), packed, width
                low, high = eight_rows(floats(pooled), group * width, pitch, 4, *weights)
                store_quads(floats(totals), column, line, low)
                store_quads(floats(totals), 4 * line + column, line, high)
                packed += 4 * width
        for member in range(members):
            for at in range(0, width, NARROW):
                to = member * line + at
                value = load(zero, floats(sums), to) + load(zero, floats(totals), to)
                scale = load(zero, channels, _OUT_SCALE * width + at)
                value = multiply_add(value, scale, load(zero, channels, _OUT_SHIFT * width + at))
                store(out, (batch + member) * width + at, maximum(zero, value))


def grouped_step(
    k: int,
    pitches: tuple[int, int, int],
    position_in: Floats,
    score_in: Floats,
    score_out: Floats,
    position_out: Floats,
    output_norm: Floats,
) -> Step:
    """Gathers from values, keys and points of 4 columns; then reads queries and a table of rows.

    `pitches` are the columns of the values, of the keys and queries, and of the table.
    """
    used, groups = output_norm.shape[1], len(score_out) - 1
    width, slots, depth, size = whole(used), whole(k, 8), whole(groups, 4), used // groups
    by_group = padded(position_out[:-1].reshape(-1, size), whole(size, 4)).reshape(used, -1)
    weights = (
        padded(np.concatenate([position_in, position_out[-1:], output_norm]), width, _ROWS),
        pack_quads(score_in[:-1, :groups], width),
        pack_quads(score_out[:-1, :groups] * np.float32(LOG2_E), depth),
        pack_quads(by_group, width),
        padded(score_in[-1:, :groups], depth),
    )
    scratch = slots * (6 + width + 2 * depth) + _BATCH * (depth + 2) * (width + NARROW)
    scratch += 2 * pitches[2]
    cost = width * (width + slots * (2 * depth + 8))
    return Step(_attend, (width, k, slots, groups, size, *pitches), width, cost, weights, scratch)


def grouped_attention(vkq: Floats, points: Floats, rows: Rows, *weights: Floats) -> Floats:
    (count, k), pitch, width = rows.shape, vkq.shape[1], weights[-1].shape[1]
    step = grouped_step(k, (pitch, pitch, k), *weights)
    keys, queries = vkq[:, width:], vkq[:, (width + pitch) // 2 :]
    return run_step(step, count, count, width, vkq, keys, padded(points, 4), queries, rows)
