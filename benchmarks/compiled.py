"""The plain networks' layers under `torch.compile`, set up as its guides for CPUs advise.

Inductor keeps what it compiles in `TORCHINDUCTOR_CACHE_DIR`, so only a first run takes long.
"""

import copy
import os
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import takewhile
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from pointserve import ops
from pointserve.models.networks import Network
from pointserve.models.networks.layers import RowNorm

from .plain import Plain

_convolve, _attend = ops.sparse_convolution_naive, ops.patch_attention_naive


@cache
def _patches(count: int, size: int) -> Tensor:
    return ops.cut_patches(torch.tensor([0, count]), size)


@cache
def _opaque_ops() -> dict[str, Any]:
    """PTv3's two steps that read sizes from data, as custom ops, so that its graph stays whole.

    Their time is in PyTorch's own matrix products and fused attention, which compiling keeps.
    """

    @torch.library.custom_op("peer::convolve", mutates_args=())
    def convolve(features: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return _convolve(features, table, weight, bias)

    @torch.library.custom_op("peer::attend", mutates_args=())
    def attend(qkv: Tensor, order: Tensor, size: int, heads: int, scale: float) -> Tensor:
        return _attend(qkv, order, _patches(len(qkv), size), size, heads, scale)

    convolve.register_fake(lambda rows, _, __, bias: rows.new_empty(rows.shape[0], len(bias)))
    attend.register_fake(lambda qkv, *_: qkv.new_empty(qkv.shape[0], qkv.shape[1] // 3))
    return {
        "sparse_convolution_naive": convolve,
        "patch_attention_naive": lambda qkv, order, _, *rest: attend(qkv, order, *rest[:3]),
    }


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


def _with_any_rows(compiled: Callable[..., Any], *arguments: Any) -> Any:
    for argument in arguments:
        for table in argument if isinstance(argument, tuple) else [argument]:
            torch._dynamo.maybe_mark_dynamic(table, 0)
    return compiled(*arguments)


def _outer_loops(nest: Any) -> Any:
    """The loops that Inductor may share among threads: here, always the outermost ones.

    Its own rule takes a loop shorter than a vector for no work, and then starts the threads anew
    for each point's 16 neighbours, which makes a PTv1 block three times slower.
    """
    from torch._inductor.codegen.cpp import ParallelDepth

    loops = nest.loops or []
    alike = takewhile(lambda loop: loop.is_reduction == loops[0].is_reduction, loops)
    return ParallelDepth(parallel_depth=len(list(alike)), start_depth=0)


class Compiled(Plain):
    """A network of a fixed size is one static graph. Others compile block by block, for any size.

    A `tuned` one has frozen, packed weights, and each product is timed against Inductor's own.
    That is slow, and only partly cached, so the others just have their norms' constants folded.
    """

    def __init__(self, network: Network, fixed_size: bool, tuned: bool) -> None:
        super().__init__(network)
        self._fixed_size, self._tuned = fixed_size, tuned

    @cached_property
    def _compiled_layers(self) -> Callable[..., Tensor]:
        """Made by the first call, since even importing the compiler takes seconds."""
        from torch._inductor import config
        from torch._inductor.codegen import cpp

        cpp.LoopNest.max_parallel_depth = _outer_loops
        config.freezing = self._tuned  # Dynamo reads it too, so it cannot be an option.
        # All modules of one class share these counts.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
        with torch.inference_mode(False), torch.no_grad():
            network = copy.deepcopy(self._network)
            _fold_norms(network)
        if self._fixed_size:
            return self._compile(network.layers)
        for region in list(_regions(network)):
            region.forward = partial(_with_any_rows, self._compile(region.forward))
        return network.layers

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        options: dict[str, Any] = {"cpp_wrapper": True, "max_autotune": self._tuned}
        if self._tuned:
            options["autotune_num_choices_displayed"] = 0
            options["max_autotune_report_choices_stats"] = False
        else:  # The same machine code then serves every thread count.
            options |= {"cpp.dynamic_threads": True, "cpp.threads": os.cpu_count()}
        return torch.compile(function, fullgraph=True, dynamic=False, options=options)

    def _layers(self, features: Tensor, plan: list[Any]) -> Tensor:
        with patch.multiple(ops, **_opaque_ops()):
            return self._compiled_layers(features, plan)
