"""Shares a reader's or a writer's work among the threads that it may use."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch

_GRAIN_BYTES = 1 << 18  # of text to parse; less is not worth waking a thread
_COPY_GRAINS = 8  # bytes that are only moved go this many times faster
_PARTS_A_THREAD = 4  # so that a thread that starts late, or is slow, takes fewer


def thread_budget() -> int:
    """PyTorch's, which `--threads` sets for the whole process."""
    return torch.get_num_threads()


def part_count(size: int, a_thread: int = _PARTS_A_THREAD) -> int:
    """How many parts to make of `size` bytes of text."""
    if size < 2 * _GRAIN_BYTES or (threads := thread_budget()) == 1:
        return 1
    most = min(size // _GRAIN_BYTES, threads * a_thread)
    return most - most % threads if most > threads else most


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "pointserve-files")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads[T](
    work: Callable[[Any], T], items: Sequence[Any], copied: int | None = None
) -> list[T]:
    """`work` on each item. It must release the GIL to gain.

    This thread takes items too, and waits for no helper that has not started, so a busy pool or
    machine costs little. `copied` is the bytes in all, if the work is as quick as copying them.
    """
    if len(items) == 1 or (copied is not None and part_count(copied // _COPY_GRAINS) == 1):
        return [work(item) for item in items]
    # A helper that never started still holds `drain`, which by then must hold none of the arrays.
    jobs = deque(enumerate(partial(work, item) for item in items))
    results: dict[int, T] = {}

    def drain() -> None:
        while True:
            try:
                place, job = jobs.popleft()
            except IndexError:
                return
            results[place] = job()

    helpers = []
    try:
        with suppress(RuntimeError):  # no thread can be had, as when Python is shutting down
            for _ in range(min(thread_budget(), len(items)) - 1):
                helpers.append(_pool().submit(drain))
        drain()
    finally:
        jobs.clear()
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    if error := next(filter(None, errors), None):
        raise error
    return [results.pop(place) for place in range(len(items))]


def in_ranges[T](work: Callable[[int, int], T], rows: int, row_size: int) -> list[T]:
    """`work(first, stop)` over rows of `row_size` bytes that need little more than copying."""
    parts = min(part_count(rows * row_size // _COPY_GRAINS), rows)
    if parts <= 1:
        return [work(0, rows)]
    return in_threads(lambda i: work(rows * i // parts, rows * (i + 1) // parts), range(parts))
