"""Launches tiles.py and grouped_tiles.py. Each compiles once for a layer, whatever the count."""

from torch import Tensor

from ..attention import AttentionWeights, vector_attention_naive
from .launcher import launch
from .runtime import power_of_two

TILE = 64  # The most neighbours, and the most groups, that an attention kernel holds at once.
_POOLED_CENTRES = 32


def pool_neighbours(
    features: Tensor, points: Tensor, centres: Tensor, rows: Tensor, position: Tensor
) -> Tensor:
    (count, k), (sources, width) = rows.shape, features.shape
    out = features.new_empty((count, width))
    if count:
        channels = min(power_of_two(width), 64)
        launch(
            "tiles.pool",
            (-(-count // _POOLED_CENTRES), -(-width // channels)),
            (features, points, centres, rows, position, out),
            (count, sources),
            WIDTH=width,
            K=k,
            CENTRES=_POOLED_CENTRES,
            CHANNELS=channels,
        )
    return out


def _attend(
    name: str, tensors: tuple[Tensor, ...], width: int, groups: int, pairs: int, **constants: int
) -> Tensor:
    """`tensors` start with features, points and rows. A tile has about `pairs` lines."""
    count, k = tensors[2].shape
    out = tensors[0].new_empty((count, width))
    if count:
        slots = power_of_two(k)
        together = max(pairs // slots, 1)
        launch(
            name,
            (-(-count // together), 1),
            (*tensors, out),
            (count,),
            WIDTH=width,
            GROUPS=groups,
            K=k,
            POINTS=together,
            SLOTS=slots,
            HIDDEN=max(power_of_two(groups), 16),  # the shortest side that `tl.dot` takes
            CHANNELS=32,
            num_stages=1,
            **constants,
        )
    return out


def vector_attention(qkv: Tensor, points: Tensor, rows: Tensor, *maps: Tensor) -> Tensor:
    weights = AttentionWeights(*maps)
    width, groups = qkv.shape[1] // 3, weights.score_in.shape[1]
    if max(rows.shape[1], groups) > TILE:  # four times the published k, or wider than any layer
        return vector_attention_naive(qkv.float(), points, rows, weights).to(qkv.dtype)
    pairs, warps = (TILE, 4) if groups <= 32 else (TILE // 2, 8)  # to fit in registers
    tensors, columns = (qkv, points, rows, *maps), max(power_of_two(groups), 32)
    return _attend("tiles.attend", tensors, width, groups, pairs, COLUMNS=columns, num_warps=warps)


def grouped_attention(*tensors: Tensor) -> Tensor:
    """With neighbours and groups up to TILE."""
    (groups, span), width = tensors[5].shape, tensors[-1].shape[1]
    name = "grouped_tiles.attend_in_groups"
    return _attend(name, tensors, width, groups - 1, TILE, SPAN=span, COLUMNS=64, num_warps=4)
