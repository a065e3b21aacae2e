"""The plain networks' layers under `torch.compile`, set up as its guides for CPUs advise.

Inductor keeps what it compiles in `TORCHINDUCTOR_CACHE_DIR`, so only a first run takes long.
"""

import os
from collections.abc import Callable
from functools import cache, cached_property
from itertools import takewhile
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from pointserve import ops
from pointserve.models.networks import Network

from .plain import Plain
from .regions import compile_layers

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
    """A `tuned` one has frozen, packed weights, and each product is timed against Inductor's own.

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
        return compile_layers(self._network, self._compile, self._fixed_size)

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
