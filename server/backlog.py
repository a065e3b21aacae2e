"""Refuses a request at once where the work ahead of it would take it past its deadline."""

import math
from collections import Counter
from collections.abc import Hashable

from .lanes import BACKGROUND, SHARES
from .problems import Problem

# Estimates are rough, and a refusal now costs a client far less than a timeout later.
_MARGIN = 0.75
_NEWEST_WEIGHT = 0.25
_LONGEST_RETRY = 60


class Backlog:
    """Learns what each kind and size of upload costs, in seconds of the whole server.

    Used from the event loop only, but for `expected`.
    """

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._costs: dict[tuple[Hashable, int], float] = {}
        self._milliseconds: Counter[str] = Counter()  # Whole numbers return to exactly zero.

    def expected(self, kind: Hashable, size: int) -> float:
        """What a file of about this size cost, or else the next smaller; 0 before any."""
        for bits in range(size.bit_length(), -1, -1):
            if cost := self._costs.get((kind, bits)):
                return cost
        return 0.0

    def learn(self, kind: Hashable, size: int, cost: float) -> None:
        before = self._costs.get((kind, size.bit_length()), cost)
        self._costs[kind, size.bit_length()] = before + _NEWEST_WEIGHT * (cost - before)

    def seconds(self, lane: str) -> float:
        return self._milliseconds[lane] / 1e3

    def join(self, lane: str, cost: float, beside_jobs: bool) -> None:
        """A request with nothing ahead of it is always tried."""
        if ahead := self.seconds(lane):
            own = ahead + cost
            others = {name: self.seconds(name) for name in SHARES if name != lane}
            others[BACKGROUND] = math.inf if beside_jobs else 0
            # Another lane takes its share of that time, or less if it runs out of work.
            finish = own + sum(
                min(work, own * SHARES[name] / SHARES[lane]) for name, work in others.items()
            )
            if (late := finish - _MARGIN * self._deadline) > 0:
                raise Problem(
                    "overloaded",
                    f"the queue holds about {ahead:.1f} s of work, too much for a result within "
                    f"{self._deadline:g} s; try again later",
                    retry_after=min(math.ceil(late), _LONGEST_RETRY),
                )
        self._milliseconds[lane] += round(1e3 * cost)

    def leave(self, lane: str, cost: float) -> None:
        self._milliseconds[lane] -= round(1e3 * cost)
