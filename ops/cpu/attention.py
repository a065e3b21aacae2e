"""Vector attention a few points at a time: their neighbours never leave the first-level cache."""

import math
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
from .quads import (
    each_x,
    each_y,
    each_z,
    eight_rows,
    even_quads,
    odd_quads,
    pack_quads,
    quad,
    shares,
)
from .raw import floats, integers
from .simd import maximum
from .wide import LOG2_E, NARROW, fill, load, multiply_add, store, zeros

CHUNK = 2 * NARROW  # Queries, keys and values are each padded to a multiple of this.
_BATCH = 8  # Points that take each stage together, so that the CPU can overlap them.
# The rows of the per-channel weights. RELATION and POSITION each have one for x, y and z.
_NOTHING, _SCALE, _SHIFT, _RELATION, _POSITION, _OUT_SCALE, _OUT_SHIFT, _ROWS = (
    0,
    2,
    3,
    4,
    7,
    10,
    11,
    12,
)


@kernel(_nrt=False, forceinline=True)
def _relate(query: Any, keys: Any, encoded: Any, channels: Any, width: int, out: Any) -> None:
    """The normed relations of eight neighbours, given their keys' addresses."""
    zero = zeros(CHUNK)
    for at in range(0, width, CHUNK):
        scale = load(zero, channels, _SCALE * width + at)
        own = load(zero, channels, _SHIFT * width + at) - load(zero, query, at) * scale
        x = load(zero, channels, _RELATION * width + at)
        y = load(zero, channels, (_RELATION + 1) * width + at)
        z = load(zero, channels, (_RELATION + 2) * width + at)
        for slot in range(8):
            value = multiply_add(load(zero, floats(keys[slot]), at), scale, own)
            value = project(encoded, 4 * slot, x, y, z, value)
            store(out, slot * width + at, maximum(zero, value))


@kernel(_nrt=False, forceinline=True)
def _gather(
    scores: Any,
    groups: int,
    period: int,
    keys: Any,
    encoded: Any,
    slots: int,
    channels: Any,
    width: int,
    spread: Any,
    out: Any,
) -> None:
    """One point's result. Channel c takes score c mod `groups`, so vectors repeat in `period`."""
    zero = zeros(NARROW)
    span, end, d = 4 * slots, groups * slots, -4 * slots
    for start in range(0, min(period, width), NARROW):
        a = d + span if d + span < end else 0
        b = a + span if a + span < end else 0
        c = b + span if b + span < end else 0
        d = c + span if c + span < end else 0
        for at in range(0, span, NARROW):  # From four slots of a quad to four quads of a slot.
            p, q = load(zero, scores, a + at), load(zero, scores, b + at)
            r, s = load(zero, scores, c + at), load(zero, scores, d + at)
            p, q, r, s = even_quads(p, q), even_quads(r, s), odd_quads(p, q), odd_quads(r, s)
            store(spread, 4 * at, even_quads(p, q))
            store(spread, 4 * at + NARROW, even_quads(r, s))
            store(spread, 4 * at + 2 * NARROW, odd_quads(p, q))
            store(spread, 4 * at + 3 * NARROW, odd_quads(r, s))
        # The position's last layer is linear, so it can follow the weighted sum.
        x = y = z = zero
        for slot in range(slots):
            weight = load(zero, spread, slot * NARROW)
            x = multiply_add(weight, fill(zero, encoded[4 * slot]), x)
            y = multiply_add(weight, fill(zero, encoded[4 * slot + 1]), y)
            z = multiply_add(weight, fill(zero, encoded[4 * slot + 2]), z)
        for at in range(start, width, period):
            even = odd = zero
            for slot in range(0, slots, 2):
                value = load(zero, floats(keys[slot]), width + at)
                even = multiply_add(load(zero, spread, slot * NARROW), value, even)
                value = load(zero, floats(keys[slot + 1]), width + at)
                odd = multiply_add(load(zero, spread, (slot + 1) * NARROW), value, odd)
            even = multiply_add(x, load(zero, channels, _POSITION * width + at), even)
            odd = multiply_add(y, load(zero, channels, (_POSITION + 1) * width + at), odd)
            even = multiply_add(z, load(zero, channels, (_POSITION + 2) * width + at), even)
            scale = load(zero, channels, _OUT_SCALE * width + at)
            shift = load(zero, channels, _OUT_SHIFT * width + at)
            store(out, at, maximum(zero, multiply_add(even + odd, scale, shift)))


@step_kernel
def _attend(first: int, stop: int, frame_at: int, sizes_at: int) -> None:
    frame, sizes = integers(frame_at), integers(sizes_at)
    width, k, slots, depth, groups, period = (
        sizes[0],
        sizes[1],
        sizes[2],
        sizes[3],
        sizes[4],
        sizes[5],
    )
    out, qkv, rows = frame[OPERANDS], frame[OPERANDS + 1], frame[OPERANDS + 3]
    points, channels = floats(frame[OPERANDS + 2]), floats(frame[WEIGHTS])
    encoder = frame[WEIGHTS] + 4 * _ROWS * width
    score_in = encoder + 4 * NARROW
    score_out = score_in + 4 * width * depth
    score_bias = floats(score_out + 4 * depth * groups)
    keys = frame[SCRATCH]
    encoded = keys + 8 * _BATCH * slots
    hidden = encoded + 16 * _BATCH * slots
    scores = hidden + 4 * _BATCH * slots * depth
    relations = scores + 4 * _BATCH * slots * groups
    spread = relations + 4 * 8 * width
    zero = zeros(NARROW)

    for batch in range(first, stop, _BATCH):
        members = min(_BATCH, stop - batch)
        for member in range(members):
            point, at = batch + member, member * slots
            near, offsets = integers(keys + 8 * at), floats(encoded + 16 * at)
            listed = integers(rows + 8 * k * point)
            locate(point, points, points, frame[SOURCES], listed, k, slots, near, offsets)
        for slot in range(members * slots):
            row = integers(keys)[slot]
            integers(keys)[slot] = qkv + 4 * (3 * row + 1) * width if row >= 0 else frame[WEIGHTS]
        for at in range(0, 4 * members * slots, NARROW):
            way, layer = load(zero, floats(encoded), at), floats(encoder)
            value = multiply_add(each_x(way, way), quad(layer, 0), quad(layer, 12))
            value = multiply_add(each_y(way, way), quad(layer, 4), value)
            value = multiply_add(each_z(way, way), quad(layer, 8), value)
            store(floats(encoded), at, maximum(zero, value))

        for member in range(members):
            point, far = batch + member, integers(spread)
            fetch_ahead(point, frame[SOURCES], integers(rows), k, qkv, 12 * width, 4 * width, far)
            query = floats(qkv + 12 * width * point)
            for slot in range(0, slots, 8):
                at, related = member * slots + slot, floats(relations)
                eight = integers(keys + 8 * at), floats(encoded + 16 * at)
                _relate(query, *eight, channels, width, related)
                for column in range(0, depth, 4):
                    weights = floats(score_in), column * width, width
                    low, high = eight_rows(related, 0, width, 4, *weights)
                    to, bias = (
                        (member * depth + column) * slots + 4 * slot,
                        quad(score_bias, column),
                    )
                    store(floats(hidden), to, maximum(zero, low + bias))
                    store(floats(hidden), to + NARROW, maximum(zero, high + bias))
        shares(members, k, slots, floats(hidden), depth, floats(score_out), groups, floats(scores))

        for member in range(members):
            at, result = member * slots, floats(out + 4 * width * (batch + member))
            own = floats(scores + 4 * at * groups), groups, period
            neighbours = integers(keys + 8 * at), floats(encoded + 16 * at), slots
            _gather(*own, *neighbours, channels, width, floats(spread), result)


def attention_step(
    k: int,
    position_in: Floats,
    position_out: Floats,
    relation_norm: Floats,
    score_in: Floats,
    score_out: Floats,
    output_norm: Floats,
) -> Step:
    """Gathers from qkv, as `spaced` lays it out, and from points of 4 columns, by (N, k) rows."""
    width, slots, depth = (
        whole(output_norm.shape[1], CHUNK),
        whole(k, 8),
        whole(len(score_out) - 1, 4),
    )
    groups = math.lcm(len(score_out) - 1, 4)  # Repeated, to fill whole quads.
    channels = np.zeros((_ROWS, width), np.float32)
    used = channels[:, : output_norm.shape[1]]
    used[_SCALE], used[_SHIFT] = (
        relation_norm[0],
        relation_norm[1] + position_out[3] * relation_norm[0],
    )
    used[_RELATION:_POSITION] = position_out[:3] * relation_norm[0]
    used[_POSITION:_OUT_SCALE] = position_out[:3]
    used[_OUT_SCALE] = output_norm[0]
    used[_OUT_SHIFT] = output_norm[1] + position_out[3] * output_norm[0]
    last = score_out[:-1].take(np.arange(groups), axis=1, mode="wrap") * np.float32(LOG2_E)
    weights = (
        channels,
        padded(position_in, 4),
        pack_quads(score_in[:-1], width),
        pack_quads(last, depth),
        padded(score_in[-1:], depth),
    )
    sizes = width, k, slots, depth, groups, math.lcm(groups, NARROW)
    scratch = _BATCH * slots * (6 + depth + groups) + 8 * width + NARROW * slots
    return Step(_attend, sizes, width, slots * width * (depth + 12), weights, scratch)


def spaced(qkv: Floats) -> Floats:
    """With each third of the columns padded to whole chunks."""
    width = qkv.shape[1] // 3
    return padded(qkv.reshape(-1, width), whole(width, CHUNK)).reshape(-1, 3 * whole(width, CHUNK))


def vector_attention(qkv: Floats, points: Floats, rows: Rows, *weights: Floats) -> Floats:
    step, count = attention_step(rows.shape[1], *weights), len(qkv)
    return run_step(step, count, count, qkv.shape[1] // 3, spaced(qkv), padded(points, 4), rows)
