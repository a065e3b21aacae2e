"""The networks' peers on a GPU: the same weights in plain modules, and under `torch.compile`."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pointserve import ops
from pointserve.models.networks import Network
from pointserve.ops.cuda import runtime, tables
from pointserve.ops.patches import attend_in_patches
from pointserve.ops.sparse import sparse_convolution_dense

from ..regions import compile_layers
from . import baseline


def _attend(qkv: Tensor, order: Tensor, patches: Tensor, size: int, *rest: Any) -> Tensor:
    """PyTorch's fused attention. The patches of one cloud are equally long, so none is masked."""
    length: Any = torch.sym_min(qkv.shape[0], size)
    return attend_in_patches(qkv, order, patches, length, False, *rest)


@contextmanager
def _swapped(module: ModuleType, **values: Any) -> Iterator[None]:
    """`mock.patch` takes long enough to show in a small network's time."""
    before = {name: getattr(module, name) for name in values}
    vars(module).update(values)
    try:
        yield
    finally:
        vars(module).update(before)


@contextmanager
def _as_in_our_engine(device: torch.device) -> Iterator[None]:
    """Where the ops share their set-up, and skip the checks of arguments that wait for the GPU."""
    unchecked = _swapped(torch.jit, is_scripting=lambda: True)
    with runtime.current_device(device), tables.keeping({}), unchecked:
        yield


class Plain:
    """Samples and searches with the baseline kernels. Every other table is built as ours is."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        self._network = copy.deepcopy(network).eval().to(device, dtype)
        self._device, self._dtype = device, dtype

    def __call__(
        self,
        points: Tensor,
        features: Tensor,
        offsets: Tensor,
        cells: Tensor | None = None,
        *,
        exact_picks: bool = False,
    ) -> Tensor:
        """The baseline breaks near ties its own way, so compare answers with `exact_picks`."""
        theirs = _swapped(
            ops,
            farthest_point_sample=(ops if exact_picks else baseline).farthest_point_sample,
            knn=baseline.knn,
            sparse_convolution_naive=sparse_convolution_dense,
            patch_attention_naive=_attend,
        )
        there = partial(Tensor.to, device=self._device, non_blocking=True)
        with theirs, torch.inference_mode():
            cells = None if cells is None else there(cells)
            with _as_in_our_engine(self._device):
                levels = self._network.plan(there(points), offsets, cells)
            plan = [type(level)(*map(there, level)) for level in levels]
            return self._layers(there(features, dtype=self._dtype), plan).to(points.device)

    @cached_property
    def _layers(self) -> Callable[..., Tensor]:
        return self._network.layers


class Compiled(Plain):
    """A network of a fixed size is also replayed as a CUDA graph."""

    def __init__(
        self, network: Network, device: torch.device, dtype: torch.dtype, fixed_size: bool
    ) -> None:
        super().__init__(network, device, dtype)
        self._fixed_size = fixed_size

    @cached_property
    def _layers(self) -> Callable[..., Tensor]:
        mode = "reduce-overhead" if self._fixed_size else None
        compiler = partial(torch.compile, fullgraph=True, dynamic=False, mode=mode)
        return compile_layers(self._network, compiler, self._fixed_size)
