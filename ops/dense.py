"""A linear layer together with what comes before and after it, in one pass over memory."""

import torch
from torch import Tensor
from torch.nn import functional

from .checks import check_features, check_tensor
from .cpu import products
from .cpu.blocks import PANEL
from .everywhere import define


def activate(features: Tensor, activation: str) -> Tensor:
    """Apply `none`, `relu` or `gelu`."""
    if activation == "gelu":
        return functional.gelu(features)
    return features.relu() if activation == "relu" else features


def check_activation(activation: str) -> None:
    if activation not in ("none", "relu", "gelu"):
        raise ValueError(f"activation must be none, relu or gelu, not {activation!r}")


def to_panels(weight: Tensor) -> Tensor:
    """A (..., D) weight as (P, ..., PANEL) panels of columns, which this CPU reads in one sweep.

    `linear` and `sparse_convolution` take either form, and give the same bits.
    """
    panels = functional.pad(weight, (0, -weight.shape[-1] % PANEL)).unflatten(-1, (-1, PANEL))
    return panels.movedim(-2, 0).contiguous()


def from_panels(weight: Tensor, axes: int, width: int) -> Tensor:
    """The weight with this many axes and columns, whether it is in panels or not."""
    return (
        weight if weight.dim() == axes else weight.movedim(0, -2).flatten(-2).narrow(-1, 0, width)
    )


def check_weight(weight: Tensor, bias: Tensor, rows: tuple[int, ...], device: torch.device) -> None:
    """`rows` is the weight's shape, but for its columns."""
    in_panels = weight.dim() == len(rows) + 2
    dtype = torch.float16 if weight.dtype == torch.float16 else torch.float32
    check_tensor("bias", bias, (None,), dtype, device)
    shape = (-(-len(bias) // PANEL), *rows, PANEL) if in_panels else (*rows, len(bias))
    check_tensor("weight", weight, shape, dtype, device)


@torch.jit.unused
def _check_linear(
    features: Tensor, weight: Tensor, bias: Tensor, activation: str, residual: Tensor | None
) -> None:
    check_features("features", features)
    check_weight(weight, bias, (features.shape[1],), features.device)
    check_activation(activation)
    if residual is not None:
        shape = (len(features), len(bias))
        check_features("residual", residual)
        check_tensor("residual", residual, shape, residual.dtype, features.device)
        if activation == "gelu":
            raise ValueError("a residual cannot be joined with gelu")


def linear(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    normalize: bool = False,
    activation: str = "none",
    residual: Tensor | None = None,
) -> Tensor:
    """`activation(features @ weight + bias + residual)`.

    Args:
        features, weight, bias: (N, C), (C, D) and (D,) float32. See also `to_panels`.
        normalize: first give each row mean 0 and variance 1, as a layer norm does (eps 1e-5).
        activation: `none`, `relu` or, with no residual, `gelu`.
        residual: (N, D) float32.
    """
    if not torch.jit.is_scripting():
        _check_linear(features, weight, bias, activation, residual)
    return torch.ops.pointserve.linear(features, weight, bias, normalize, activation, residual)


def linear_naive(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    normalize: bool = False,
    activation: str = "none",
    residual: Tensor | None = None,
) -> Tensor:
    """The differentiable twin of `linear`."""
    if normalize:
        features = functional.layer_norm(features, features.shape[1:])
    features = torch.addmm(bias, features, from_panels(weight, 2, bias.shape[0]))
    return activate(features if residual is None else features.add_(residual), activation)


@torch.jit.unused
def _check_norm(base: Tensor, branch: Tensor, norm: Tensor) -> None:
    check_features("base", base)
    check_features("branch", branch)
    check_tensor("branch", branch, tuple(base.shape), branch.dtype, base.device)
    check_tensor("norm", norm, (2, base.shape[1]), device=base.device)


def add_layer_norm(base: Tensor, branch: Tensor, norm: Tensor) -> Tensor:
    """`base + LayerNorm(branch)` for two (N, C) tensors; `norm` is a scale over a shift, (2, C)."""
    if not torch.jit.is_scripting():
        _check_norm(base, branch, norm)
    return torch.ops.pointserve.add_layer_norm(base, branch, norm)


def add_layer_norm_naive(base: Tensor, branch: Tensor, norm: Tensor) -> Tensor:
    """The differentiable twin of `add_layer_norm`."""
    return base + functional.layer_norm(branch, branch.shape[1:], norm[0], norm[1])


define(
    "linear(Tensor features, Tensor weight, Tensor bias, bool normalize, str activation,"
    " Tensor? residual) -> Tensor",
    products.linear,
    linear_naive,
    suits_gpu=lambda features, weight, *_: weight.dim() == 2,
)
define(
    "add_layer_norm(Tensor base, Tensor branch, Tensor norm) -> Tensor",
    products.add_layer_norm,
    add_layer_norm_naive,
)
