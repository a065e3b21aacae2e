"""The record of one request, which its headers, its metrics and its log line are made from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import Lock
from time import perf_counter

_adding = Lock()  # A request's samples may be on several workers.


class Abandoned(Exception):
    """Stops work whose result nobody is waiting for."""


@dataclass(slots=True)
class Trace:
    """What is known of a request so far.

    Attributes:
        route, model: a route's pattern and a served model's name, never a client's text.
        caller: stands for the request's API key, across restarts; empty on a keyless server.
        status: stays 499, as nginx has it, if the client leaves before the reply.
        seconds: the time spent in each stage.
        held: what is released once the reply has left.
    """

    id: str
    route: str = "unknown"
    model: str = ""
    caller: str = ""
    status: int = 499
    code: str | None = None
    size: int | None = None
    points: int | None = None
    started: float = field(default_factory=perf_counter)
    seconds: dict[str, float] = field(default_factory=dict)
    held: ExitStack = field(default_factory=ExitStack)
    over: bool = False

    @property
    def elapsed(self) -> float:
        return perf_counter() - self.started

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a step. A thread cannot be stopped, so it is here that late work gives up."""
        if self.over:
            raise Abandoned
        start = perf_counter()
        try:
            yield
        finally:
            self.add(name, perf_counter() - start)

    def add(self, stage: str, seconds: float) -> None:
        with _adding:
            # A new dict: after a timeout, the event loop reads this while a worker writes.
            self.seconds = {**self.seconds, stage: self.seconds.get(stage, 0) + seconds}

    def server_timing(self) -> bytes:
        stages = {**self.seconds, "total": self.elapsed}
        return ", ".join([f"{name};dur={1e3 * s:.2f}" for name, s in stages.items()]).encode()
