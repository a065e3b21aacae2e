"""Attention within patches. Queries lie across the lanes, so a softmax needs no shuffles.

Keys come in chunks whose scores stay in the first-level cache; a running maximum keeps the sums
exact. Only the queries whose results are kept are computed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .blocks import aligned, copy_row
from .grouping import Floats, Rows
from .simd import maximum
from .threads import Parallel
from .wide import BROAD, LOG2_E, exp2, fill, load, products, scratch, store, zeros

_CHUNK = 64
_GRAIN = 50_000  # Scores that make a thread worth waking.
_NO_TABLE = np.empty((0, 0), np.float32)
_NO_CELLS = np.empty((0, 3), np.int64)


@kernel(_nrt=False)
def _number_coordinates(cells: Any, rows: Any, coordinates: Any, places: Any) -> int:
    """List a patch's distinct (axis, coordinate) pairs, and where each key's three lie."""
    count = 0
    for axis in range(3):
        first = count
        for key in range(len(rows)):
            value, found = cells[rows[key], axis], count - 1
            while found >= first and coordinates[found, 1] != value:
                found -= 1
            if found < first:
                found = count
                coordinates[found, 0], coordinates[found, 1] = axis, value
                count += 1
            places[key, axis] = found * BROAD
    return count


@kernel(_nrt=False)
def _look_up(table: Any, head: int, cells: Any, rows: Any, coordinates: Any, terms: Any) -> None:
    """The position term of these queries against each distinct coordinate."""
    bound = (len(table) // 3 - 1) // 2
    for at in range(len(coordinates)):
        axis, value = coordinates[at, 0], coordinates[at, 1]
        for lane in range(len(rows)):
            step = min(max(cells[rows[lane], axis] - value, -bound), bound)
            entry = np.uint64(axis * (2 * bound + 1) + bound + step)
            terms[at * BROAD + lane] = table[entry, head] * np.float32(LOG2_E)


@kernel(_nrt=False, forceinline=True)
def _term(like: Any, terms: Any, places: Any, key: int) -> Any:
    x, y = load(like, terms, places[key, 0]), load(like, terms, places[key, 1])
    return x + y + load(like, terms, places[key, 2])


@kernel(_nrt=False)
def _attend_block(
    queries: Any,
    keys: Any,
    values: Any,
    count: int,
    depth: int,
    terms: Any,
    places: Any,
    scores: Any,
    sums: Any,
) -> None:
    """Leaves the (depth, lanes) results in `sums`. The depth is padded to a multiple of 4."""
    zero = zeros(BROAD)
    peak, total = fill(zero, -np.inf), zero
    for channel in range(depth):
        store(sums, channel * BROAD, zero)
    for first in range(0, count, _CHUNK):
        chunk = min(_CHUNK, count - first)
        before = peak
        for slot in range(0, chunk, 4):
            key = first + slot
            a = b = c = d = zero
            if len(places):
                a, b = _term(zero, terms, places, key), _term(zero, terms, places, key + 1)
                c, d = _term(zero, terms, places, key + 2), _term(zero, terms, places, key + 3)
            at = key * depth
            starts = (at, at + depth, at + 2 * depth, at + 3 * depth)
            a, b, c, d = products((a, b, c, d), keys, starts, 1, queries, 0, BROAD, depth)
            peak = maximum(peak, maximum(maximum(a, b), maximum(c, d)))
            store(scores, slot * BROAD, a)
            store(scores, (slot + 1) * BROAD, b)
            store(scores, (slot + 2) * BROAD, c)
            store(scores, (slot + 3) * BROAD, d)
        fade = exp2(before - peak)
        added = zero
        for at in range(0, chunk * BROAD, BROAD):
            weight = exp2(load(zero, scores, at) - peak)
            store(scores, at, weight)
            added = added + weight
        total = total * fade + added
        for channel in range(0, depth, 4):
            at, to = first * depth + channel, channel * BROAD
            starts = (at, at + 1, at + 2, at + 3)
            parts = products(
                (zero, zero, zero, zero), values, starts, depth, scores, 0, BROAD, chunk
            )
            store(sums, to, load(zero, sums, to) * fade + parts[0])
            store(sums, to + BROAD, load(zero, sums, to + BROAD) * fade + parts[1])
            store(sums, to + 2 * BROAD, load(zero, sums, to + 2 * BROAD) * fade + parts[2])
            store(sums, to + 3 * BROAD, load(zero, sums, to + 3 * BROAD) * fade + parts[3])
    share = fill(zero, 1) / total
    for channel in range(depth):
        store(sums, channel * BROAD, load(zero, sums, channel * BROAD) * share)


@Parallel
def _attend(
    start: int,
    stop: int,
    qkv: Any,
    order: Any,
    patches: Any,
    size: int,
    heads: int,
    scale: float,
    table: Any,
    cells: Any,
    out: Any,
) -> None:
    width = out.shape[1]
    depth = width // heads
    padded, room = (depth + 3) // 4 * 4, size + 3
    keys, values, own = scratch(room * padded), scratch(room * padded), scratch(room * padded)
    queries, sums = scratch(padded * BROAD), scratch(padded * BROAD)
    scores, flat_qkv, flat_out = scratch(_CHUNK * BROAD), qkv.reshape(-1), out.reshape(-1)
    places = np.zeros((room if len(table) else 0, 3), np.int64)
    coordinates = np.empty((3 * len(places), 2), np.int64)
    terms = scratch(len(coordinates) * BROAD)
    factor = np.float32(scale * LOG2_E)
    distinct = 0

    for task in range(start, stop):
        patch, head = divmod(task, heads)
        rows = order[patches[patch, 0] : patches[patch, 2]]
        count, column = len(rows), head * depth
        for key in range(count):
            at = rows[key] * 3 * width + column
            copy_row(flat_qkv, at, depth, own, key * padded)
            copy_row(flat_qkv, at + width, depth, keys, key * padded)
            copy_row(flat_qkv, at + 2 * width, depth, values, key * padded)
        if len(table) and (task == start or head == 0):
            distinct = _number_coordinates(cells, rows, coordinates, places)
        for spare in range(count, count + 3):  # Copies of a real key leave the maximum alone.
            copy_row(keys, 0, depth, keys, spare * padded)
            for axis in range(3 if len(table) else 0):
                places[spare, axis] = places[0, axis]

        # Each query's row in `own` makes way for its result.
        kept = patches[patch, 1] - patches[patch, 0]
        for first in range(kept, count, BROAD):
            block = rows[first : first + BROAD]
            for lane in range(len(block)):
                row = own[(first + lane) * padded :]
                for channel in range(depth):
                    queries[channel * BROAD + lane] = row[channel] * factor
            _look_up(table, head, cells, block, coordinates[:distinct], terms)
            _attend_block(queries, keys, values, count, padded, terms, places, scores, sums)
            for lane in range(len(block)):
                row = own[(first + lane) * padded :]
                for channel in range(depth):
                    row[channel] = sums[channel * BROAD + lane]
        for query in range(kept, count):
            copy_row(own, query * padded, depth, flat_out, rows[query] * width + column)


def patch_attention(
    qkv: Floats,
    order: Rows,
    patches: Rows,
    size: int,
    heads: int,
    scale: float,
    table: Floats | None,
    cells: NDArray[np.int64] | None,
) -> Floats:
    out = aligned(len(qkv), qkv.shape[1] // 3)
    size = max(min(size, len(qkv)), 1)
    position = (_NO_TABLE, _NO_CELLS) if table is None else (table, cells)
    arguments = (qkv, order, patches, size, heads, scale, *position, out)
    _attend(len(patches) * heads, *arguments, grain=_GRAIN // size**2)
    return out
