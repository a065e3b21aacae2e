"""Launches tiles.py. Each kernel is compiled once for a layer's shape, whatever the count."""

from torch import Tensor

from ..attention import AttentionWeights, vector_attention_naive
from .runtime import power_of_two, triton_kernels

_TILE = 64  # The most neighbours, and the most groups, that the attention kernel holds at once.
_POOLED_CENTRES = 32


def pool_neighbours(
    features: Tensor, points: Tensor, centres: Tensor, rows: Tensor, position: Tensor
) -> Tensor:
    (count, k), (sources, width) = rows.shape, features.shape
    out = features.new_empty((count, width))
    if count:
        channels = min(power_of_two(width), 64)
        triton_kernels("tiles").pool[-(-count // _POOLED_CENTRES), -(-width // channels)](
            *(features, points, centres, rows, position, out, count, sources),
            WIDTH=width,
            K=k,
            CENTRES=_POOLED_CENTRES,
            CHANNELS=channels,
        )
    return out


def vector_attention(qkv: Tensor, points: Tensor, rows: Tensor, *maps: Tensor) -> Tensor:
    weights = AttentionWeights(*maps)
    (count, k), width, groups = rows.shape, qkv.shape[1] // 3, weights.score_in.shape[1]
    if max(k, groups) > _TILE:  # four times the published k, or wider than any published layer
        return vector_attention_naive(qkv.float(), points, rows, weights).to(qkv.dtype)
    out = qkv.new_empty((count, width))
    if count:
        slots = power_of_two(k)
        together = max((_TILE if groups <= 32 else _TILE // 2) // slots, 1)  # to fit in registers
        triton_kernels("tiles").attend[(-(-count // together),)](
            *(qkv, points, rows, *weights, out, count),
            WIDTH=width,
            GROUPS=groups,
            K=k,
            POINTS=together,
            SLOTS=slots,
            HIDDEN=max(power_of_two(groups), 16),  # the shortest side that `tl.dot` takes
            CHANNELS=32,
            COLUMNS=max(power_of_two(groups), 32),
            num_warps=4 if groups <= 32 else 8,
            num_stages=1,
        )
    return out
