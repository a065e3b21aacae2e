"""Half precision: wide matrix products, and the features that they give, in float16."""

from typing import Any

import torch
from torch import Tensor, nn

from .networks.layers import Affine
from .networks.ptv3_layers import FoldedConvolution

_NARROW = 16  # A layer with fewer inputs reads coordinates, colours or normals.


class _OwnType(nn.Module):
    """Hands a layer its input in the type of its weights, as `Affine` does for itself."""

    def __init__(self, layer: nn.Linear | nn.LayerNorm) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        return self.layer(features.to(self.layer.weight.dtype))


@torch.no_grad()
def halve(network: nn.Module) -> nn.Module:
    """Change a fused network in place. It still takes float32, and gives float32 logits.

    Everything else keeps float32: the plan, the layers that read geometry, the norms, the weights
    of fused attention, and the last layer, whose rounding would make ties between classes.
    """
    products = Affine | FoldedConvolution | nn.Linear
    layers: list[Any] = [layer for layer in network.modules() if isinstance(layer, products)]
    for layer in layers[:-1]:
        if min(layer.weight.shape[-2:]) >= _NARROW:
            layer.half()
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear | nn.LayerNorm) and child.weight is not None:
                parent.register_module(name, _OwnType(child).eval())
    return network
