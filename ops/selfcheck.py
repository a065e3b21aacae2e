"""Runs each op on a device and compares the result with its plain twin's on the CPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .attention import AttentionWeights, vector_attention, vector_attention_naive
from .dense import add_layer_norm, add_layer_norm_naive, linear, linear_naive
from .grouped import GroupedWeights, grouped_attention, grouped_attention_naive
from .grouping import (
    group,
    group_naive,
    interpolate,
    interpolate_naive,
    pool_neighbours,
    pool_neighbours_naive,
)
from .neighbours import knn, knn_naive
from .orders import curve_orders, curve_orders_naive, hilbert_steps
from .patches import cut_patches, patch_attention, patch_attention_naive
from .sampling import farthest_point_sample, farthest_point_sample_naive
from .sparse import (
    adjacent_cells,
    adjacent_cells_naive,
    cell_keys,
    sparse_convolution,
    sparse_convolution_naive,
)

Check = Callable[[], str | None]  # Gives what is wrong, or None.

# The GPU's sampling takes its deepest path only above 131,072 points.
_LARGEST = 140_000
_FLOAT32_TOLERANCE = 1e-4  # Sums in another order are off by 1e-6, and TF32 by 1e-3.
_FLOAT16_TOLERANCE = 1e-3  # A result is rounded by up to 5e-4.
_ROUND_FACTORS = linear, sparse_convolution, patch_attention  # in half, so they get twice that


def difference(result: Tensor, expected: Tensor, tolerance: float) -> str | None:
    """How two results differ, if by more than `tolerance` times the largest value expected."""
    if result.shape != expected.shape:
        return f"its result has the shape {tuple(result.shape)}, not {tuple(expected.shape)}"
    result = result.cpu().to(expected.dtype)
    wrong = result != expected
    if tolerance:
        wrong &= ~((result - expected).abs() <= tolerance * expected.abs().max())  # NaN too
    if not wrong.any():
        return None
    first = f"{result[wrong][0].item():.9g} in place of {expected[wrong][0].item():.9g}"
    return f"{int(wrong.sum())} of {wrong.numel()} values are wrong, such as {first}"


def _compare(
    op: Callable[..., Any], twin: Callable[..., Any], device: torch.device, *arguments: Any
) -> str | None:
    def moved(value: Any) -> Any:
        if isinstance(value, AttentionWeights | GroupedWeights):
            return type(value)(*map(moved, value))
        if not isinstance(value, Tensor):
            return value
        is_offsets = op in (farthest_point_sample, knn) and value.dim() == 1
        return value if is_offsets else value.to(device)

    first, *rest = arguments
    half = first.dtype == torch.float16
    results, expected = op(*map(moved, arguments)), twin(first.float() if half else first, *rest)
    if op is knn:
        return difference(results[0], expected[0], 0) or difference(results[1], expected[1], 0)
    if op is group or not expected.is_floating_point():
        return difference(results, expected, 0)
    if not half:
        return difference(results, expected, _FLOAT32_TOLERANCE)
    return difference(results, expected, _FLOAT16_TOLERANCE * (2 if op in _ROUND_FACTORS else 1))


def op_checks(device: torch.device, half: bool = False) -> Iterator[tuple[str, Check]]:
    """Each op's name, with its check. Clouds are uneven, and full of ties and spare slots."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    def bounds(*sizes: int) -> Tensor:
        return torch.tensor([0, *sizes]).cumsum(0)

    def trial(op: Any, twin: Any, *arguments: Any) -> tuple[str, Check]:
        return op.__name__, partial(_compare, op, twin, device, *arguments)

    lattice = random(300, 3).round()
    points = torch.cat([random(5, 3), lattice, random(_LARGEST, 3)])
    offsets = bounds(5, 300, _LARGEST)
    picks = bounds(5, 300, 40)
    yield trial(farthest_point_sample, farthest_point_sample_naive, points, offsets, picks)
    yield trial(knn, knn_naive, points, offsets, points[:313], bounds(5, 300, 8), 40)

    points, offsets = points[:45], bounds(5, 40)
    rows, distances = knn_naive(points, offsets, points, offsets, 12)
    qkv = random(45, 96).to(torch.float16 if half else torch.float32)
    features = qkv[:, :32]
    shapes = (4, 3), (4, 32), (2, 32), (33, 4), (5, 4), (2, 32)
    weights = AttentionWeights(*(random(*shape) / shape[0] ** 0.5 for shape in shapes))
    yield trial(group, group_naive, features, rows)
    yield trial(interpolate, interpolate_naive, features, rows, distances)
    pooling = features, points, points, rows, weights.position_out
    yield trial(pool_neighbours, pool_neighbours_naive, *pooling)
    yield trial(vector_attention, vector_attention_naive, qkv, points, rows, weights)
    shapes = (4, 64), (65, 16), (9, 16), (65, 64), (2, 64)
    grouped = GroupedWeights(*(random(*shape) / shape[0] ** 0.5 for shape in shapes))
    yield trial(grouped_attention, grouped_attention_naive, qkv, points, rows, grouped)

    cells = (lattice.long() + 8).unique(dim=0)[:45]
    clouds = torch.repeat_interleave(offsets.diff())
    keys, depths = cell_keys(cells, clouds), clouds + 4
    curves = hilbert_steps(), [0, 1, 2, 3]
    yield trial(curve_orders, curve_orders_naive, cells, clouds, depths, *curves)
    yield trial(adjacent_cells, adjacent_cells_naive, keys, 3)
    convolution = adjacent_cells_naive(keys, 3), random(27, 32, 24) / 16, random(24)
    yield trial(sparse_convolution, sparse_convolution_naive, features, *convolution)
    yield trial(linear, linear_naive, features, random(32, 24) / 6, random(24), True, "gelu")
    yield trial(add_layer_norm, add_layer_norm_naive, features, random(45, 32), random(2, 32))
    patching = torch.randperm(45, generator=generator), cut_patches(offsets, 32), 32
    yield trial(patch_attention, patch_attention_naive, qkv, *patching, 2, 0.25)
