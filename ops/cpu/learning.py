"""Forward and backward kernels for training, which make as few (n, k, C) arrays as they can.

Each works on a neighbourhood: `features` (N, C), `rows` (n, k), `steps` (3, n, k) and `position`
(4, C), which stand for `features[rows] + position(steps)`. A thread takes whole clouds: no two
then add to one row, and sums, kept for each cloud, do not depend on the number of threads.
"""

from typing import Any

import numpy as np

from ..jit import kernel
from .simd import LANES, load, load_splat, maximum, multiply_add, splat, store, total, where_at_most
from .threads import Parallel


@kernel(_nrt=False, forceinline=True)
def _add(array: Any, at: int, value: Any) -> None:
    store(array, at, load(array, at) + value)


@kernel(_nrt=False, forceinline=True)
def _step(steps: Any, pair: int) -> Any:
    pairs = steps.size // 3
    x, y = load_splat(steps, pair), load_splat(steps, pairs + pair)
    return x, y, load_splat(steps, 2 * pairs + pair)


@kernel(_nrt=False, forceinline=True)
def _neighbour(features: Any, row: int, position: Any, channel: int, step: Any) -> Any:
    width = position.shape[1]
    value = load(position, 3 * width + channel)
    for axis in range(3):
        value = multiply_add(step[axis], load(position, axis * width + channel), value)
    return value + load(features, row * width + channel) if row >= 0 else value


@kernel(_nrt=False, forceinline=True)
def _relation(
    features: Any, row: int, position: Any, channel: int, step: Any, own: Any, point: int
) -> Any:
    neighbour = _neighbour(features, row, position, channel, step)
    return neighbour + load(own, point * own.shape[1] + channel)


@kernel(_nrt=False, forceinline=True)
def _pass_back(
    slope: Any, row: int, position: Any, channel: int, step: Any, pull: Any, slopes: Any
) -> Any:
    """Add the gradient of a `_neighbour` to `slopes`; return the step's running gradient."""
    of_features, of_position = slopes
    width = position.shape[1]
    if row >= 0:
        _add(of_features, row * width + channel, slope)
    _add(of_position, channel, slope * step[0])
    _add(of_position, width + channel, slope * step[1])
    _add(of_position, 2 * width + channel, slope * step[2])
    _add(of_position, 3 * width + channel, slope)
    return (
        multiply_add(slope, load(position, channel), pull[0]),
        multiply_add(slope, load(position, width + channel), pull[1]),
        multiply_add(slope, load(position, 2 * width + channel), pull[2]),
    )


@kernel(_nrt=False, forceinline=True)
def _store_pull(of_steps: Any, point: int, slot: int, pull: Any) -> None:
    of_steps[0, point, slot] = total(pull[0])
    of_steps[1, point, slot] = total(pull[1])
    of_steps[2, point, slot] = total(pull[2])


@Parallel
def relation_moments(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    own: Any,
    sums: Any,
) -> None:
    """Sum the relations, `neighbour + own`, and their squares into (B, 2, C)."""
    k, width = rows.shape[1], features.shape[1]
    for cloud in range(first, last):
        for point in range(offsets[cloud], offsets[cloud + 1]):
            for channel in range(0, width, LANES):
                plain, squares = splat(0), splat(0)
                for slot in range(k):
                    row, step = rows[point, slot], _step(steps, point * k + slot)
                    value = _relation(features, row, position, channel, step, own, point)
                    plain, squares = plain + value, multiply_add(value, value, squares)
                _add(sums, 2 * cloud * width + channel, plain)
                _add(sums, (2 * cloud + 1) * width + channel, squares)


@Parallel
def rectified_relations(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    own: Any,
    norm: Any,
    out: Any,
) -> None:
    """`relu(relation * norm[0] + norm[1])`, as (n, k, C)."""
    k, width = rows.shape[1], features.shape[1]
    for point in range(offsets[first], offsets[last]):
        for slot in range(k):
            row, step = rows[point, slot], _step(steps, point * k + slot)
            for channel in range(0, width, LANES):
                value = _relation(features, row, position, channel, step, own, point)
                value = multiply_add(value, load(norm, channel), load(norm, width + channel))
                store(out, (point * k + slot) * width + channel, maximum(splat(0), value))


@kernel(_nrt=False, forceinline=True)
def _rectified_slope(value: Any, norm: Any, channel: int, slope: Any) -> Any:
    normed = multiply_add(value, load(norm, channel), load(norm, norm.shape[1] + channel))
    return where_at_most(normed, splat(0), splat(0), slope)


@Parallel
def norm_gradients(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    own: Any,
    norm: Any,
    of_out: Any,
    sums: Any,
) -> None:
    """The gradients of the scale and shift in `rectified_relations`, summed into (B, 2, C)."""
    k, width = rows.shape[1], features.shape[1]
    for cloud in range(first, last):
        for point in range(offsets[cloud], offsets[cloud + 1]):
            for channel in range(0, width, LANES):
                of_scale, of_shift = splat(0), splat(0)
                for slot in range(k):
                    row, step = rows[point, slot], _step(steps, point * k + slot)
                    value = _relation(features, row, position, channel, step, own, point)
                    slope = load(of_out, (point * k + slot) * width + channel)
                    slope = _rectified_slope(value, norm, channel, slope)
                    of_scale, of_shift = multiply_add(slope, value, of_scale), of_shift + slope
                _add(sums, 2 * cloud * width + channel, of_scale)
                _add(sums, (2 * cloud + 1) * width + channel, of_shift)


@Parallel
def relation_gradients(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    own: Any,
    norm: Any,
    of_out: Any,
    through_moments: Any,
    *gradients: Any,
) -> None:
    """The rest of the backward pass of `rectified_relations`.

    `through_moments` (2, C) is what the batch's moments add, as a line in the relation.
    """
    of_features, of_steps, of_position, of_own = gradients
    k, width = rows.shape[1], features.shape[1]
    for cloud in range(first, last):
        slopes = of_features, of_position[cloud]
        for point in range(offsets[cloud], offsets[cloud + 1]):
            for slot in range(k):
                row, step = rows[point, slot], _step(steps, point * k + slot)
                pull = splat(0), splat(0), splat(0)
                for group in range(width // LANES):
                    channel = group * LANES
                    value = _relation(features, row, position, channel, step, own, point)
                    slope = load(of_out, (point * k + slot) * width + channel)
                    slope = _rectified_slope(value, norm, channel, slope) * load(norm, channel)
                    slope = slope + load(through_moments, width + channel)
                    slope = multiply_add(value, load(through_moments, channel), slope)
                    _add(of_own, point * width + channel, slope)
                    pull = _pass_back(slope, row, position, channel, step, pull, slopes)
                _store_pull(of_steps, point, slot, pull)


@Parallel
def largest_neighbours(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    out: Any,
    slots: Any,
) -> None:
    """Each channel's largest value over k, and the first slot that has it, both (n, C) floats."""
    k, width = rows.shape[1], features.shape[1]
    for point in range(offsets[first], offsets[last]):
        for channel in range(0, width, LANES):
            best, best_slot = splat(-np.inf), splat(0)
            for slot in range(k):
                step = _step(steps, point * k + slot)
                value = _neighbour(features, rows[point, slot], position, channel, step)
                best_slot = where_at_most(value, best, best_slot, splat(slot))
                best = maximum(best, value)
            store(out, point * width + channel, best)
            store(slots, point * width + channel, best_slot)


@Parallel
def largest_neighbour_gradients(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    slots: Any,
    of_out: Any,
    of_features: Any,
    of_position: Any,
) -> None:
    """The backward pass of `largest_neighbours`, for steps that are not learnt."""
    for cloud in range(first, last):
        for point in range(offsets[cloud], offsets[cloud + 1]):
            for channel in range(features.shape[1]):
                slot, slope = np.uint64(slots[point, channel]), of_out[point, channel]
                if rows[point, slot] >= 0:
                    of_features[np.uint64(rows[point, slot]), channel] += slope
                for axis in range(3):
                    of_position[cloud, axis, channel] += slope * steps[axis, point, slot]
                of_position[cloud, 3, channel] += slope


@Parallel
def weighted_sums(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    weights: Any,
    out: Any,
) -> None:
    """Sum each point's neighbours. Each run of eight channels has its (C/8, n, k) weights."""
    k, width = rows.shape[1], features.shape[1]
    for point in range(offsets[first], offsets[last]):
        for channel in range(0, width, LANES):
            result = splat(0)
            for slot in range(k):
                step = _step(steps, point * k + slot)
                value = _neighbour(features, rows[point, slot], position, channel, step)
                weight = load_splat(weights, channel // LANES * rows.size + point * k + slot)
                result = multiply_add(value, weight, result)
            store(out, point * width + channel, result)


@Parallel
def weighted_sum_gradients(
    first: int,
    last: int,
    offsets: Any,
    features: Any,
    rows: Any,
    steps: Any,
    position: Any,
    weights: Any,
    of_out: Any,
    *gradients: Any,
) -> None:
    """The backward pass of `weighted_sums`."""
    of_features, of_steps, of_position, of_weights = gradients
    k, width = rows.shape[1], features.shape[1]
    for cloud in range(first, last):
        slopes = of_features, of_position[cloud]
        for point in range(offsets[cloud], offsets[cloud + 1]):
            for slot in range(k):
                row, step = rows[point, slot], _step(steps, point * k + slot)
                pull = splat(0), splat(0), splat(0)
                for group in range(width // LANES):
                    channel = group * LANES
                    slope = load(of_out, point * width + channel)
                    value = _neighbour(features, row, position, channel, step)
                    of_weights[group, point, slot] = total(slope * value)
                    slope = slope * splat(weights[group, point, slot])
                    pull = _pass_back(slope, row, position, channel, step, pull, slopes)
                _store_pull(of_steps, point, slot, pull)
