"""A piece of work in the scheduler's hands, and how its owner waits for it or cancels it."""

import asyncio
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from threading import Event, Lock
from time import perf_counter
from typing import Any

from torch import Tensor

from ..geometry.samples import Sample
from .devices import Served
from .trace import Abandoned, Trace


@dataclass(slots=True, eq=False)
class Pass:
    """Samples on their way through a network together; usually one."""

    served: Served
    samples: Sequence[Sample]
    logits: Sequence[Tensor] | None = None
    alone: bool = False  # after its batch has failed
    made: float = field(default_factory=perf_counter)
    points: int = field(init=False)

    def __post_init__(self) -> None:
        self.points = sum([len(sample.points) for sample in self.samples])


# Work, as a generator whose steps each run on any worker. It yields new passes, and is resumed
# with the logits of its oldest one. To yield none while none is out says that the work is large.
type Steps[T] = Generator[Sequence[Pass], Any, T]


class Ticket[T]:
    """Await it, or call `result` from a thread. Cancelling the awaiting task cancels the work.

    Attributes:
        cost: the seconds of the whole server's capacity that it has used.
    """

    def __init__(
        self, steps: Steps[T], trace: Trace, withdraw: Callable[["Ticket[T]"], None]
    ) -> None:
        self.trace = trace
        self.cost = 0.0
        self._withdraw = withdraw
        self._callbacks: list[Callable[[], Any]] | None = []
        self._lock = Lock()

        # The rest is the scheduler's.
        self.steps = steps
        self.lane = ""
        self.due = self.idle_since = perf_counter()
        self.started = self.stepping = self.ended = False
        self.running = 0  # its step and its passes, on workers now
        self.tiled = False  # whether it has had several passes out at once
        self.points = 0  # in all its samples so far
        self.out: deque[Pass] = deque()  # not yet given back
        self.queued: deque[Pass] = deque()  # those of them that no device has taken
        self.value: Any = None
        self.error: BaseException | None = None

    def cancel(self) -> None:
        """From any thread. A stage that is under way ends first; `result` raises `Abandoned`."""
        self._withdraw(self)

    def when_over(self, callback: Callable[[], Any]) -> None:
        """Call this, on any thread, once no worker has the work or its memory any longer."""
        with self._lock:
            if self._callbacks is not None:
                self._callbacks.append(callback)
                return
        callback()

    def result(self) -> T:
        over = Event()
        self.when_over(over.set)
        over.wait()
        return self._take()

    def __await__(self) -> Generator[Any, None, T]:
        loop = asyncio.get_running_loop()
        over = loop.create_future()
        self.when_over(lambda: loop.is_closed() or loop.call_soon_threadsafe(_wake, over))
        try:
            yield from over
        except asyncio.CancelledError:
            self.cancel()
            self.value = self.error = None
            raise
        return self._take()

    def _take(self) -> T:
        try:
            if self.error is not None:
                raise self.error
            if self.trace.over:
                raise Abandoned
            return self.value
        finally:  # An error's traceback would hold this ticket, and the upload, in a cycle.
            self.value = self.error = None

    def close(self) -> None:
        self.out.clear()
        self.queued.clear()
        try:
            self.steps.close()
        finally:
            with self._lock:
                callbacks, self._callbacks = self._callbacks or [], None
            for callback in callbacks:
                callback()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
