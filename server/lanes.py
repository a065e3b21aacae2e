"""The order of work: small requests, large ones and jobs each have a lane and a share of time."""

from bisect import insort
from dataclasses import dataclass, field
from typing import Any

from .tickets import Ticket

SMALL, LARGE, BACKGROUND = "small", "large", "background"
# When all three are busy. None is ever shut out, and one that is alone gets everything.
SHARES = {SMALL: 4, LARGE: 2, BACKGROUND: 1}

# The most in a small request: points in its file, and in all the samples that a network sees.
SMALL_POINTS, SMALL_SAMPLE_POINTS = 100_000, 16_384


def lane_for(points: int) -> str:
    return SMALL if points <= SMALL_POINTS else LARGE


@dataclass(slots=True)
class Lane:
    name: str
    tickets: list[Ticket[Any]] = field(default_factory=list)
    served: float = 0.0  # the time that it has had, over its share


class Lanes:
    """Used under the scheduler's lock."""

    def __init__(self) -> None:
        self._lanes = {name: Lane(name) for name in SHARES}

    def __getitem__(self, name: str) -> Lane:
        return self._lanes[name]

    def __len__(self) -> int:
        return sum([len(lane.tickets) for lane in self._lanes.values()])

    def in_turn(self) -> list[Lane]:
        """Those that have work, from the one that is furthest behind its share."""
        busy = [lane for lane in self._lanes.values() if lane.tickets]
        return busy if len(busy) < 2 else sorted(busy, key=lambda lane: lane.served)

    def add(self, ticket: Ticket[Any], name: str) -> None:
        lane = self._lanes[name]
        if not lane.tickets:  # An empty lane neither saves up time nor remembers a debt.
            lane.served = min([other.served for other in self.in_turn()], default=0.0)
        ticket.lane = name
        insort(lane.tickets, ticket, key=lambda each: each.due)

    def remove(self, ticket: Ticket[Any]) -> None:
        self._lanes[ticket.lane].tickets.remove(ticket)

    def charge(self, name: str, seconds: float) -> None:
        self._lanes[name].served += seconds / SHARES[name]
