"""Runs pieces of work side by side, on threads that divide the caller's budget."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import torch

MOST_WORKERS = 8  # More would only queue for the interpreter's lock.


def worker_count(pieces: int) -> int:
    """Each worker gets two pieces or more, so that one long piece idles few threads."""
    return max(min(torch.get_num_threads(), MOST_WORKERS, pieces // 2), 1)


def side_by_side[T, R](
    work: Callable[[T], R], pieces: Iterable[T], workers: int, over: threading.Event | None = None
) -> Generator[R]:
    """`map`, in order, with one more piece under way than there are workers.

    Its end waits for those pieces, so long ones should give up once `over` is set.
    """
    if workers == 1:
        yield from map(work, pieces)
        return
    pool = _start_pool(workers)
    started = (pool.submit(work, piece) for piece in pieces)
    try:
        waiting = deque(islice(started, workers + 1))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(islice(started, 1))
            yield result
    finally:
        if over:
            over.set()
        pool.shutdown(cancel_futures=True)


def _start_pool(workers: int) -> ThreadPoolExecutor:
    threads, all_there = torch.get_num_threads(), threading.Barrier(workers, timeout=60)

    def take_share(number: int) -> None:
        torch.get_num_threads()  # A thread's first call sets its count to the default.
        torch.set_num_threads((threads + number) // workers)
        all_there.wait()

    pool = ThreadPoolExecutor(workers, "pointserve-workers")
    try:
        list(pool.map(take_share, range(workers)))
    finally:
        torch.set_num_threads(threads)  # The last count set is also a new thread's default.
    return pool
