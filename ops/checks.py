"""Argument checks for the public ops. The kernels behind them trust what passes."""

import math

import torch
from torch import Tensor

MAX_ROWS = 2**31 - 1  # The spatial index keeps rows in 32 bits.


def check_tensor(
    name: str,
    tensor: Tensor,
    shape: tuple[int | None, ...],
    dtype: torch.dtype = torch.float32,
    device: torch.device | None = None,
) -> None:
    """Raise ValueError unless the tensor has this shape (None: any size), dtype and device."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    fits = tensor.dim() == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, tensor.shape, strict=True)
    )
    if not fits or tensor.dtype != dtype:
        wanted_shape = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(
            f"{name} must be {dtype} of shape ({wanted_shape}), "
            f"not {tensor.dtype} of shape {tuple(tensor.shape)}"
        )
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} must be on {device}, not {tensor.device}")


def check_features(name: str, features: Tensor, multiple_of: int = 1) -> None:
    """Features that a kernel reads: (N, C) float32 or float16 that need no gradient."""
    half = getattr(features, "dtype", None) == torch.float16
    check_tensor(name, features, (None, None), torch.float16 if half else torch.float32)
    if multiple_of > 1 and (features.shape[1] % multiple_of or not features.shape[1]):
        raise ValueError(
            f"{name} must have a multiple of {multiple_of} channels, not {features.shape[1]}"
        )
    if features.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} needs a gradient, which only the op's `_naive` twin gives")


def check_offsets(name: str, offsets: Tensor, clouds: int | None, total: int | None) -> list[int]:
    """Check a batch's boundaries, and return the size of each cloud."""
    check_tensor(name, offsets, (None if clouds is None else clouds + 1,), torch.int64)
    bounds: list[int] = offsets.tolist()
    if not bounds or bounds[0] or bounds != sorted(bounds) or total not in (None, bounds[-1]):
        end = "" if total is None else f" to {total}"
        raise ValueError(f"{name} must rise from 0{end}, not {offsets}")
    return [bounds[cloud + 1] - bounds[cloud] for cloud in range(len(bounds) - 1)]


def check_points(name: str, points: Tensor, device: torch.device | None = None) -> None:
    check_tensor(name, points, (None, 3), device=device)
    if len(points) > MAX_ROWS:
        raise ValueError(f"{name} has {len(points)} rows; the limit is {MAX_ROWS}")
    if len(points) and not all(math.isfinite(bound) for bound in points.detach().aminmax()):
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")


def check_rows(rows: Tensor, sources: Tensor, count: int | None = None) -> None:
    """A neighbour table: (count, k) rows of `sources`, or -1."""
    check_tensor("rows", rows, (count, None), torch.int64, sources.device)
    if rows.shape[1] < 1:
        raise ValueError("rows must list at least one neighbour")
    if len(rows):
        lowest, highest = (int(bound) for bound in rows.aminmax())
        if lowest < -1 or highest >= len(sources):
            raise ValueError(
                f"rows must lie from -1 to {len(sources) - 1}, not from {lowest} to {highest}"
            )
