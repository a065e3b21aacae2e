"""Decides what runs next, where, and on how many threads.

Whichever thread changes the state also hands out the next turns, to itself first. So a request
that is alone goes from its read to its reply on one worker, and wakes no other.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter
from threading import Event, Lock, Thread
from time import perf_counter, sleep
from typing import Any

from torch import Tensor

from ..models.workers import MOST_WORKERS
from .devices import Device, Served
from .lanes import BACKGROUND, LARGE, SMALL, SMALL_SAMPLE_POINTS, Lane, Lanes, lane_for
from .tickets import Pass, Steps, Ticket
from .trace import Trace
from .workers import Turn, Worker

# A batch on the CPU that is not full lets requests that could join it be prepared first.
_GATHER_SECONDS = 0.02
# A thread cannot be paused, so turns older than this may have a request run beside them.
_LONG_SECONDS = 0.05
# For this long after a small request, no other turn takes every thread.
_WATCHFUL_SECONDS = 2.0
# Within its lane, a file lets smaller ones pass that come this much later.
_SECONDS_A_POINT = 1e-6

_has_queued = attrgetter("queued")


class Scheduler:
    """Runs work in steps, and its samples in batches. Any thread may use it.

    Args:
        threads: the CPU threads that all the turns share.
        workers: the most turns on the CPU at once.

    Attributes:
        on_batch: is told each batch's model, device, clouds and seconds.
        cpu_points: the points that networks may have in memory at once; one batch always may.
    """

    def __init__(self, devices: Sequence[Device], threads: int, workers: int | None = None) -> None:
        self.devices = devices
        self.threads = threads
        self.workers = min(threads, workers or MOST_WORKERS)
        self.on_batch: Callable[[str, str, int, float], None] = lambda *_: None
        self.cpu_points = math.inf
        self._networks_on_cpu = any(device.on_cpu for device in devices)
        self._lock = Lock()
        self._lanes = Lanes()
        self._on_cpu: list[Turn] = []
        self._batches: Counter[Device] = Counter()
        self._idle: list[Worker] = []
        self._hired = 0
        self._last_small = -math.inf
        self._held_up = Event()
        Thread(target=self._look_again, name="scheduler", daemon=True).start()

    def submit[T](
        self,
        steps: Steps[T],
        trace: Trace | None = None,
        *,
        points: int = 0,
        background: bool = False,
    ) -> Ticket[T]:
        """Start work on about so many points. `trace` gets its `queue` and `infer` times."""
        ticket = Ticket(steps, trace or Trace(""), self._withdraw)
        lane = BACKGROUND if background else lane_for(points)
        ticket.due += points * _SECONDS_A_POINT
        with self._lock:
            self._lanes.add(ticket, lane)
            self._hand_out()
        return ticket

    @property
    def busy(self) -> int:
        """The workers that have a turn."""
        return self._hired - len(self._idle)

    def has_work(self, lane: str) -> bool:
        return bool(self._lanes[lane].tickets)

    def waiting(self, lane: str) -> int:
        """The lane's tickets that no worker has."""
        with self._lock:
            return sum(not ticket.running for ticket in self._lanes[lane].tickets)

    def _withdraw(self, ticket: Ticket[Any]) -> None:
        with self._lock:
            ticket.trace.over, ticket.error = True, None
            if ticket.ended:
                return
            ticket.ended = True
            if ticket.running:
                return
            self._lanes.remove(ticket)
            ticket.trace.add("queue", perf_counter() - ticket.idle_since)
        ticket.close()

    def _look_again(self) -> None:
        """Long turns end no sooner for being waited on, so something else must notice them."""
        while self._held_up.wait():
            sleep(_LONG_SECONDS / 2)
            with self._lock:
                self._held_up.clear()
                self._hand_out()

    # Choosing, under the lock.

    def _hand_out(self) -> None:
        while turn := self._next_turn():
            self._begin(turn)
            if not self._idle:
                self._idle.append(Worker(self._hired, self._take))
                self._hired += 1
            self._idle.pop().turns.put(turn)  # The last to finish is the warmest.

    def _next_turn(self) -> Turn | None:
        now, running = perf_counter(), self._on_cpu
        free = self.threads - sum([turn.threads for turn in running])
        has_room = free > 0 and len(running) < self.workers
        open_devices = [each for each in self.devices if self._batches[each] < each.slots]
        elsewhere = [device for device in open_devices if not device.on_cpu]
        for lane in self._lanes.in_turn():
            spare = not has_room and self._has_spare(lane, now)
            on_cpu = has_room or spare
            if not (on_cpu or elsewhere):
                continue
            turn = self._turn_in(lane, open_devices if on_cpu else elsewhere, on_cpu, spare, now)
            if turn is None:
                continue
            if turn.device is None or turn.device.on_cpu:
                turn.threads, turn.spare = (1 if spare else self._share(turn, free, now)), spare
            return turn
        return None

    def _has_spare(self, lane: Lane, now: float) -> bool:
        """Whether the lane may go one thread over the budget, rather than wait for long turns."""
        if lane.name == BACKGROUND or all(ticket.running for ticket in lane.tickets):
            return False
        own = [turn for turn in self._on_cpu if turn.lane == lane.name]
        if any(turn.spare or lane.name == LARGE for turn in own):
            return False
        if now - self._on_cpu[-1].began >= _LONG_SECONDS:
            return True
        if not self._held_up.is_set():
            self._held_up.set()
        return False

    def _turn_in(
        self, lane: Lane, devices: list[Device], may_step: bool, spare: bool, now: float
    ) -> Turn | None:
        device = min(devices, key=self._batches.__getitem__, default=None)
        unfilled = None
        for ticket in lane.tickets:
            if ticket.ended or (spare and ticket.running):
                continue
            if ticket.queued and device and not unfilled:
                batch, full = self._gather(lane, ticket, device)
                if device.on_cpu and lane.name != SMALL and not self._fits(batch):
                    return None
                waited = now - batch.passes[0].made
                if full or waited > _GATHER_SECONDS or lane.name != SMALL or not device.on_cpu:
                    return batch
                unfilled = batch
            elif may_step and not ticket.stepping and _can_step(ticket):
                return Turn([ticket], lane.name)
        return unfilled

    def _fits(self, batch: Turn) -> bool:
        others = sum([turn.points for turn in self._on_cpu if turn.lane != SMALL])
        return not others or others + batch.points <= self.cpu_points

    def _gather(self, lane: Lane, first: Ticket[Any], device: Device) -> tuple[Turn, bool]:
        """A batch, and whether it is full.

        It has one pass of each ticket at most, so a request that is alone repeats bit for bit.
        """
        head = first.queued[0]
        batch = Turn([first], lane.name, device, [head])
        size = head.points
        room = 0 if head.alone else device.batch_points - size
        for ticket in filter(_has_queued, lane.tickets):
            if room <= 0:
                break
            if ticket is first or ticket.ended:
                continue
            mate = ticket.queued[0]
            if mate.served is head.served and not mate.alone and mate.points <= room:
                batch.tickets.append(ticket)
                batch.passes.append(mate)
                room -= mate.points
        return batch, room < size

    def _share(self, turn: Turn, free: int, now: float) -> int:
        """Work that is alone gets every thread. Under load, shares do more in all than turns."""
        threads = self.threads
        if turn.lane != SMALL and now - self._last_small < _WATCHFUL_SECONDS:
            threads -= 1
        first = turn.tickets[0]
        if first.tiled and (turn.device or (len(first.out) > 1 and self._networks_on_cpu)):
            threads //= 2  # One tile is made, or run, beside another.
        share = max(threads * len(turn.tickets) // len(self._lanes), self.threads // self.workers)
        return max(1, min(share, free))

    def _begin(self, turn: Turn) -> None:
        if turn.threads:
            self._on_cpu.append(turn)
        if turn.device:
            self._batches[turn.device] += 1
        for ticket in turn.tickets:
            if not ticket.running:
                ticket.trace.add("queue", max(turn.began - ticket.idle_since, 0))
            ticket.running += 1
            if turn.device:
                ticket.queued.popleft()
            else:
                ticket.started = ticket.stepping = True

    # Working, on a worker.

    def _take(self, worker: Worker, turn: Turn) -> None:
        settle = self._infer(turn, turn.device) if turn.device else self._step(turn.tickets[0])
        now = perf_counter()
        seconds = now - turn.began
        if turn.device and not turn.threads:
            cost = seconds / max(1, sum(device.slots for device in self.devices))
        else:
            cost = seconds * turn.threads / self.threads
        over = []
        with self._lock:
            if turn.threads:
                self._on_cpu.remove(turn)
            if turn.device:
                self._batches[turn.device] -= 1
            self._lanes.charge(turn.lane, cost)
            settle()
            for ticket in turn.tickets:
                ticket.cost += cost / len(turn.tickets)
                ticket.running -= 1
                ticket.idle_since = now
                if turn.device:
                    ticket.trace.add("infer", seconds)
                if ticket.ended and not ticket.running:
                    self._lanes.remove(ticket)
                    over.append(ticket)
                    if ticket.lane == SMALL:
                        self._last_small = now
            self._idle.append(worker)
            self._hand_out()
        for ticket in over:
            ticket.close()

    def _step(self, ticket: Ticket[Any]) -> Callable[[], None]:
        """Run a ticket up to its next `yield`. Gives what is left to do under the lock."""
        passes: Sequence[Pass] = ()
        try:
            passes = ticket.steps.send(ticket.out.popleft().logits if ticket.out else None)
        except StopIteration as stop:
            self._end(ticket, stop.value, None)
        except BaseException as error:  # A panic in an extension is no `Exception`.
            self._end(ticket, None, error)

        def settle() -> None:
            ticket.stepping = False
            if ticket.ended:
                return
            ticket.out += passes
            ticket.queued += passes
            ticket.tiled |= len(ticket.out) > 1
            ticket.points += sum([each.points for each in passes])
            if ticket.lane == SMALL and (not ticket.out or ticket.points > SMALL_SAMPLE_POINTS):
                self._lanes.remove(ticket)
                self._lanes.add(ticket, LARGE)

        return settle

    def _infer(self, batch: Turn, device: Device) -> Callable[[], None]:
        """Run a batch. If it fails, each pass is run again alone, to find whose fault it is."""
        served: Served = batch.passes[0].served
        logits: list[Tensor] = []
        try:
            samples = [sample for each in batch.passes for sample in each.samples]
            logits = served.copies[device].infer(samples)
            self.on_batch(
                served.pipeline.name, device.name, len(logits), perf_counter() - batch.began
            )
        except BaseException as error:
            if len(batch.passes) == 1:
                self._end(batch.tickets[0], None, error)

        def settle() -> None:
            results = iter(logits)
            for ticket, each in zip(batch.tickets, batch.passes, strict=True):
                if logits:
                    each.logits = [next(results) for _ in each.samples]
                elif not ticket.ended:
                    each.alone = True
                    ticket.queued.appendleft(each)

        return settle

    def _end(self, ticket: Ticket[Any], value: Any, error: BaseException | None) -> None:
        with self._lock:
            if not ticket.ended:
                ticket.ended, ticket.value, ticket.error = True, value, error


def _can_step(ticket: Ticket[Any]) -> bool:
    return not ticket.out or ticket.out[0].logits is not None
