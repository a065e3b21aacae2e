"""Offset attention, a strip of the square of weights at a time.

First each thread weighs some of the strip's sources against every token, with the sources across
the lanes so that a softmax needs no shuffles. Then each adds the strip to the sums of some tokens.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from ..jit import kernel
from .blocks import (
    ACTIVATIONS,
    PANEL,
    ROWS,
    TILE,
    activate,
    add_product,
    aligned,
    whole_vectors,
)
from .grouping import Floats, Rows
from .products import GRAIN
from .simd import maximum
from .threads import Parallel
from .wide import BROAD, LOG2_E, NARROW, exp2, fill, load, products, scratch, store, zeros

_STRIP = 512
_SPAN = _STRIP + NARROW  # Rows a power of two apart would crowd into a few sets of the cache.


@kernel(_nrt=False)
def _weigh(lanes: Any, mixed: Any, depth: int, weights: Any, column: int, shares: Any) -> None:
    """A vector of sources' weights, and the factors that make each source's sum to 1."""
    zero, (count, stride) = zeros(BROAD), mixed.shape
    peak, total = fill(zero, -np.inf), zero
    for a in range(0, count, 4):
        b, c, d = min(a + 1, count - 1), min(a + 2, count - 1), min(a + 3, count - 1)
        starts = a * stride, b * stride, c * stride, d * stride
        found = products((zero, zero, zero, zero), mixed, starts, 1, lanes, 0, BROAD, depth)
        peak = maximum(peak, maximum(maximum(found[0], found[1]), maximum(found[2], found[3])))
        store(weights, a * _SPAN + column, found[0])
        store(weights, b * _SPAN + column, found[1])
        store(weights, c * _SPAN + column, found[2])
        store(weights, d * _SPAN + column, found[3])
    for at in range(column, count * _SPAN, _SPAN):
        weight = exp2((load(zero, weights, at) - peak) * fill(zero, LOG2_E))
        store(weights, at, weight)
        total = total + weight
    store(shares, column, fill(zero, 1) / total)


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def _dot(weights: Any, token: int, shares: Any, count: int) -> Any:
    total = np.float32(0)
    for source in range(count):
        total += weights[np.uint64(token), source] * shares[source]
    return total


@kernel(_nrt=False)
def _finish(token: Any, features: Any, mixed: Any, total: Any, sums: Any, activation: int) -> None:
    width, step = features.shape[1], sums.shape[1]
    own, share = mixed.shape[1] - width, np.float32(1) / (total + np.float32(1e-9))
    for channel in range(width):
        sums[token, channel] = mixed[token, np.uint64(own + channel)] + sums[token, channel] * share
    activate(sums, np.int64(token) * step, step, 1, width, activation)
    for channel in range(width):
        sums[token, channel] += features[token, channel]


@Parallel
def _attend(
    start: int,
    stop: int,
    gathers: bool,
    first: int,
    features: Any,
    mixed: Any,
    weights: Any,
    shares: Any,
    values: Any,
    totals: Any,
    activation: int,
    sums: Any,
) -> None:
    """One of the two steps for the strip from source `first`. One kernel compiles sooner."""
    count, width = features.shape
    depth, step, sources = mixed.shape[1] - 2 * width, sums.shape[1], min(_STRIP, count - first)
    if not gathers:
        lanes = scratch(depth * BROAD)
        for column in range(start * BROAD, stop * BROAD, BROAD):
            block = mixed[first + column : first + min(column + BROAD, sources)]
            for lane in range(len(block)):
                for channel in range(depth):
                    lanes[np.uint64(channel * BROAD + lane)] = block[lane, channel]
            _weigh(lanes, mixed, depth, weights, column, shares)
            for lane in range(len(block)):
                share = shares[column + lane]
                for left in range(0, width, PANEL):
                    source, target = (
                        block[lane, depth + left :],
                        values[left // PANEL, column + lane],
                    )
                    for channel in range(min(PANEL, width - left)):
                        target[channel] = source[channel] * share
        return

    order, zero = np.arange(TILE), scratch(PANEL)
    flat_weights, flat_values, flat_sums = weights.reshape(-1), values.reshape(-1), sums.reshape(-1)
    for top in range(start * ROWS, min(stop * ROWS, count), TILE):
        rows = min(TILE, min(stop * ROWS, count) - top)
        for token in range(top, top + rows):
            totals[token] += _dot(weights, token, shares, sources)
        inputs, pairs = (flat_weights, top * _SPAN, _SPAN), (order, order, rows)
        for column in range(0, width, PANEL):
            out = flat_sums, top * step + column, step
            ends = out if first else (zero, 0, 0), (zero[:0], 0, 0), out, -np.inf
            panel = flat_values, column * _STRIP, PANEL
            add_product(inputs, pairs, panel, sources, min(PANEL, width - column), *ends)
        for token in range(top, top + rows if first + sources == count else top):
            _finish(np.uint64(token), features, mixed, totals[token], sums, activation)


def offset_attention(features: Floats, mixed: Floats, offsets: Rows, activation: str) -> Floats:
    width, bounds = features.shape[1], list(pairwise(offsets.tolist()))
    if not all(0 <= start <= end <= len(features) for start, end in bounds):
        raise IndexError("offsets must rise, and stay within the rows")
    out, totals = aligned(len(features), whole_vectors(width)), np.zeros(len(features), np.float32)
    weights = aligned(max((end - start for start, end in bounds), default=0), _SPAN)
    shares = np.empty(_STRIP, np.float32)
    values = aligned(-(-width // PANEL), _STRIP, PANEL)
    for start, end in bounds:
        count, own = end - start, slice(start, end)
        arrays = features[own], mixed[own], weights, shares, values, totals[own]
        for first in range(0, count, _STRIP):
            sources, rest = min(_STRIP, count - first), (*arrays, ACTIVATIONS[activation], out[own])
            grain = GRAIN // (BROAD * count * (mixed.shape[1] - 2 * width + 16))
            _attend(-(-sources // BROAD), False, first, *rest, grain=grain)
            _attend(-(-count // ROWS), True, first, *rest, grain=GRAIN // (ROWS * sources * width))
    return np.ascontiguousarray(out[:, :width])
