"""Lays a fused network's wide weights out for the CPU's products."""

from torch import nn

from ...ops.cpu.blocks import PANEL
from ...ops.dense import to_panels
from .layers import Affine
from .ptv3_layers import FoldedConvolution


def pack_weights(network: nn.Module) -> None:
    """In place. A small cloud mostly waits for weights, which then come three times as fast."""
    for layer in network.modules():
        if isinstance(layer, Affine | FoldedConvolution) and len(layer.bias) > PANEL:
            layer.register_buffer("weight", to_panels(layer.weight))
