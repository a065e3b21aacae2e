"""Readies a plain network for `torch.compile`, on any device."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pointserve.models.networks import Network
from pointserve.models.networks.layers import RowNorm

Function = Callable[..., Any]


def _fold_norms(parent: nn.Module) -> None:
    for name, child in parent.named_children():
        if isinstance(child, RowNorm):
            parent.register_module(name, child.fused())
        else:
            _fold_norms(child)


def _regions(module: nn.Module) -> Iterator[nn.Module]:
    """Each block, and each layer between blocks."""
    for child in module.children():
        inside = (type(each).__name__ for each in child.modules() if each is not child)
        if isinstance(child, nn.ModuleList) or "Block" in inside:
            yield from _regions(child)
        elif any(True for _ in child.parameters()):
            yield child


def _with_any_rows(compiled: Function, *arguments: Any) -> Any:
    for argument in arguments:
        for table in argument if isinstance(argument, tuple) else [argument]:
            torch._dynamo.maybe_mark_dynamic(table, 0)
    return compiled(*arguments)


def compile_layers(
    network: Network, compiler: Callable[[Function], Function], fixed_size: bool
) -> Callable[..., Tensor]:
    """A network of a fixed size is one static graph. Others go block by block, for any size."""
    # All modules of one class share these counts.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    with torch.inference_mode(False), torch.no_grad():
        network = copy.deepcopy(network)
        _fold_norms(network)
    if fixed_size:
        return compiler(network.layers)
    for region in list(_regions(network)):
        region.forward = partial(_with_any_rows, compiler(region.forward))
    return network.layers
