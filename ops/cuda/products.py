"""Launches product_tiles.py. A tile's shape follows from the layer's, so a layer compiles once."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .launcher import launch
from .runtime import power_of_two
from .tables import upload

_SHORTEST = 16  # the shortest side that `tl.dot` takes
DEEPEST_HEAD = 64  # A deeper one's tiles outgrow shared memory.
LARGEST_PATCH = 1 << 16  # The grid covers whole patches, however few rows there are.


def _precision(dtype: torch.dtype, depth: int) -> str:
    """A float32 is split into two TF32 parts, whose three products keep 21 of its 24 bits."""
    return "tf32x3" if dtype == torch.float32 and depth >= _SHORTEST else "ieee"


@cache
def _product_tile(inputs: int, outputs: int, taps: int, dtype: torch.dtype) -> dict[str, Any]:
    longest = 64 if dtype == torch.float16 else 32
    step = math.gcd(inputs, longest)
    if step < _SHORTEST:
        step = min(max(power_of_two(taps * inputs), _SHORTEST), 32)
    return {
        "INPUTS": inputs,
        "OUTPUTS": outputs,
        "TAPS": taps,
        "PRECISION": _precision(dtype, taps * inputs),
        "ROWS": 64,
        "COLUMNS": min(max(power_of_two(outputs), _SHORTEST), 64),
        "STEP": step,
        "num_warps": 4,
        "num_stages": 3,
    }


def _multiply(
    features: Tensor,
    table: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    normalize: bool,
    activation: str,
    residual: Tensor | None,
) -> Tensor:
    (count, inputs), outputs = features.shape, weight.shape[-1]
    out = features.new_empty((count, outputs))
    if count and outputs:
        taps = 1 if table is None else table.shape[1]
        tile = _product_tile(inputs, outputs, taps, features.dtype)
        grid = -(-count // tile["ROWS"]) * -(-outputs // tile["COLUMNS"])
        launch(
            "product_tiles.multiply",
            (grid, 1),
            (features, table, weight, bias, residual, out),
            (count,),
            NORMALIZE=normalize,
            ACTIVATION=activation,
            **tile,
        )
    return out


def linear(features: Tensor, *rest: Any) -> Tensor:
    return _multiply(features, None, *rest)


def sparse_convolution(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor, activation: str
) -> Tensor:
    return _multiply(features, table, weight, bias, False, activation, None)


def add_layer_norm(base: Tensor, branch: Tensor, norm: Tensor) -> Tensor:
    count, width = base.shape
    out = torch.empty_like(base)
    if count and width:
        channels = power_of_two(width)
        rows = max(2048 // channels, 1)
        launch(
            "product_tiles.add_normalized",
            (-(-count // rows), 1),
            (base, branch, norm, out),
            (count,),
            WIDTH=width,
            ROWS=rows,
            CHANNELS=channels,
        )
    return out


@cache
def _attention_tile(depth: int, dtype: torch.dtype) -> dict[str, Any]:
    channels = max(power_of_two(depth), _SHORTEST)
    small = channels * dtype.itemsize <= 64
    return {
        "DEPTH": depth,
        "PRECISION": _precision(dtype, depth),
        "QUERIES": 128 if small else 64,
        "KEYS": 64 if small else 32,
        "CHANNELS": channels,
        "num_warps": 4,
        "num_stages": 3,
    }


def patch_attention(
    qkv: Tensor, order: Tensor, patches: Tensor, size: int, heads: int, scale: float, *_: Any
) -> Tensor:
    """With no position table, and within DEEPEST_HEAD and LARGEST_PATCH."""
    count, width = qkv.shape[0], qkv.shape[1] // 3
    out = qkv.new_empty((count, width))
    if count:
        tile = _attention_tile(width // heads, qkv.dtype)
        grid = patches.shape[0] * -(-size // tile["QUERIES"]) * heads
        patches = upload(patches, qkv.device) if patches.is_cpu else patches
        launch(
            "product_tiles.attend_patch",
            (grid, 1),
            (qkv, order, patches, out),
            (scale / math.log(2),),
            HEADS=heads,
            SIZE=size,
            **tile,
        )
    return out
