"""Spreads a kernel over the cores, within PyTorch's thread budget."""

import os
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import FunctionType
from typing import Any

import numba
import torch

from ..jit import kernel

prange: Any = numba.prange
_body: Any = None  # Each copy of `_spread` sees its own kernel under this name.
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True
    if _start_pool.cache_info().currsize:  # PyTorch's own ops would wait for ever for its threads.
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and Numba ends a child that asks for them.
    os.register_at_fork(after_in_child=_note_fork)


def _spread(parts: int, count: int, arguments: tuple[Any, ...]) -> None:
    for part in prange(parts):
        share = numba.int64(part)
        _body(count * share // parts, count * (share + 1) // parts, *arguments)


_workqueue_lock = threading.Lock()


@cache
def _start_pool() -> tuple[int, AbstractContextManager[Any]]:
    """The size of Numba's pool, and what a parallel call must hold while it runs."""
    budget = torch.get_num_threads()
    with warnings.catch_warnings():
        # Open3D brings a TBB too old for Numba, which then takes another layer, as it would anyway.
        warnings.filterwarnings("ignore", message="The TBB threading layer requires")
        size = numba.get_num_threads()
    torch.set_num_threads(budget)  # Starting the pool overwrites OpenMP's count, which we share.
    # The workqueue layer aborts the process when two threads enter it at once.
    guard = _workqueue_lock if numba.threading_layer() == "workqueue" else nullcontext()
    return size, guard


class Parallel:
    """A kernel `body(start, stop, *arguments)` over independent items, run on all threads."""

    def __init__(self, body: Callable[..., None]) -> None:
        self._serial = kernel()(body)
        # A closure would miss Numba's cache on every start; a renamed copy does not.
        name = f"{body.__name__}_spread"
        code = _spread.__code__.replace(co_name=name, co_qualname=name)
        self._parallel = kernel(parallel=True)(
            FunctionType(code, {**globals(), "_body": self._serial})
        )

    def __call__(self, count: int, *arguments: Any, grain: int) -> None:
        """Run items `0..count`, giving each thread at least `grain` of them."""
        parts = 1 if _forked else min(torch.get_num_threads(), count // max(grain, 1))
        if parts <= 1:
            self._serial(0, count, *arguments)
            return
        pool_size, guard = _start_pool()
        with guard:
            # The whole budget, however few the parts: OpenMP ends the threads a team leaves out.
            numba.set_num_threads(min(torch.get_num_threads(), pool_size))
            self._parallel(parts, count, arguments)
