"""The threads that work away from the event loop, and the budget of CPU threads that they share."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Thread
from time import perf_counter
from typing import Any

import torch

from .devices import Device
from .tickets import Pass, Ticket

_log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Turn:
    """What a worker is given: one step of a ticket, or a batch with a pass of each ticket.

    Attributes:
        threads: its part of the CPU budget; 0 for a batch that runs elsewhere.
        spare: whether it runs beside long turns that have the whole budget.
    """

    tickets: list[Ticket[Any]]
    lane: str
    device: Device | None = None
    passes: list[Pass] = field(default_factory=list)
    threads: int = 0
    spare: bool = False
    began: float = field(default_factory=perf_counter)

    @property
    def points(self) -> int:
        return sum([each.points for each in self.passes])


class Worker:
    """One thread, which keeps its OpenMP team and its caches from one turn to the next."""

    def __init__(self, number: int, take: Callable[["Worker", Turn], None]) -> None:
        self.number = number
        self.turns: SimpleQueue[Turn] = SimpleQueue()
        self._take = take
        Thread(target=self._serve, name=f"worker-{number}", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._do(self.turns.get())

    def _do(self, turn: Turn) -> None:
        threads = max(turn.threads, 1)
        if torch.get_num_threads() != threads:  # The count belongs to the calling thread.
            torch.set_num_threads(threads)
        try:
            self._take(self, turn)
        except Exception:  # An owner's callback must not cost the server a worker.
            _log.exception("Finishing a piece of work failed")
