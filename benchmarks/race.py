"""Times pointserve and its peers in turn, so that a change in the machine's speed hits all."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

OURS = "pointserve"
_HOPELESS = 5  # A peer this many times slower than another, twice over, is timed no further.
_SHORT, _SHORT_AFTER_A_PAUSE = 0.02, 0.5  # seconds
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 200
_LONG_ROUND = 5  # seconds; calls that long vary little, so two rounds are enough
AT_THE_LIMIT = 0.7  # of the machine's matrix-product rate


@dataclass(frozen=True)
class Arithmetic:
    """The multiplications and additions of one call, and the most the machine does a second."""

    operations: int
    best_rate: float


@dataclass(frozen=True)
class Race:
    """One job on one input.

    Attributes:
        check: given what each runner returned, by name, raises unless the answers agree.
        target: how many times faster than the fastest peer we mean to be.
        peer_targets: the same, for peers by name.
        memory_targets: the most that we mean to use, as a share of a named peer's peak.
        shows_every_peer: and not only the fastest; targets by name need it.
        checked: stand-ins that give a peer's answer to `check`, and warm that peer up.
        costly: the peers that a quick run leaves out.
        arithmetic: counts our matrix products, for work that is bound by them.
        note: is called after the timing, for a remark beside the figures.
        awake: for a runner by name, what must be open while it runs. That is not timed.
        in_process: whether the work is done here, where its memory can be seen.
    """

    work: str
    input: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    check: Callable[[dict[str, Any]], None]
    target: float | None = None
    peer_targets: dict[str, float] = field(default_factory=dict)
    memory_targets: dict[str, float] = field(default_factory=dict)
    shows_every_peer: bool = False
    checked: dict[str, Callable[[], Any]] = field(default_factory=dict)
    costly: tuple[str, ...] = ()
    arithmetic: Callable[[], Arithmetic] | None = None
    note: Callable[[], str] | None = None
    awake: dict[str, Callable[[], AbstractContextManager[Any]]] = field(default_factory=dict)
    in_process: bool = True

    def quick(self) -> "Race":
        peers = {name: peer for name, peer in self.peers.items() if name not in self.costly}
        return replace(self, peers=peers)


@dataclass(frozen=True)
class Result:
    """Median seconds of every runner, and peak bytes of ours and of the peers that are shown."""

    work: str
    input: str
    target: float | None
    seconds: dict[str, float]
    fastest_peer: str
    peak_bytes: dict[str, int | None]
    peer_targets: dict[str, float] = field(default_factory=dict)
    memory_targets: dict[str, float] = field(default_factory=dict)
    arithmetic: Arithmetic | None = None
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds[OURS]

    @property
    def shown_peers(self) -> list[str]:
        return [peer for peer in self.peak_bytes if peer != OURS]

    @property
    def share_of_best_rate(self) -> float | None:
        work = self.arithmetic
        return work and work.operations / self.seconds[OURS] / work.best_rate

    @property
    def verdicts(self) -> dict[str, str]:
        """Each target in words, with `met`, `missed` or `at the limit` of the machine."""
        at_limit = (self.share_of_best_rate or 0) >= AT_THE_LIMIT
        short = "at the limit" if at_limit else "missed"
        verdicts = {}
        if self.target:
            verdicts[f"{self.target:g}x"] = "met" if self.ratio >= self.target else short
        for peer, target in self.peer_targets.items():
            if peer in self.seconds:
                met = self.seconds[peer] >= target * self.seconds[OURS]
                verdicts[f"{target:g}x {peer}"] = "met" if met else short
        for peer, share in self.memory_targets.items():
            ours, theirs = self.peak_bytes[OURS], self.peak_bytes[peer]
            if ours is not None and theirs is not None:
                words = f"{share:.0%} of {peer}'s memory" if share < 1 else f"{share:g}x the memory"
                verdicts[words] = "met" if ours <= share * theirs else "missed"
        return verdicts

    def to_json(self) -> dict[str, Any]:
        derived = "ratio", "share_of_best_rate", "verdicts"
        return asdict(self) | {name: getattr(self, name) for name in derived}


def _resident(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def peak_bytes(runner: Callable[[], Any]) -> int | None:
    """How far one call raises the resident memory. None where Linux and glibc cannot tell us."""
    gc.collect()
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError):
        return None
    before = _resident("VmRSS")
    runner()
    return max(_resident("VmHWM") - before, 0)


def _timed(runner: Callable[[], Any]) -> float:
    gc.collect(1)  # What one runner left in cycles would push the next onto fresh pages.
    start = time.perf_counter()
    runner()
    return time.perf_counter() - start


def run(race: Race, budget: float) -> Result:
    """Warm up, check the answers, then time rounds for about `budget` seconds."""
    runners = {OURS: race.ours, **race.peers}
    answers = {}
    for name, runner in runners.items():
        with race.awake.get(name, nullcontext)():
            answers[name] = race.checked.get(name, runner)()
    race.check(answers)
    del answers
    times: dict[str, list[float]] = {name: [] for name in runners}
    racing = list(runners)
    end = time.perf_counter() + budget
    for done in range(1, _MOST_ROUNDS + 1):
        for name in racing:
            with race.awake.get(name, nullcontext)():
                taken = _timed(runners[name])
                # A short call mostly measures what the runner before it left in the caches.
                short = taken < (_SHORT_AFTER_A_PAUSE if race.awake else _SHORT)
                times[name].append(_timed(runners[name]) if short else taken)
        long = sum(times[name][-1] for name in racing) > _LONG_ROUND
        if done >= _FEWEST_ROUNDS - long and time.perf_counter() > end:
            break
        if done == 2:
            best = min(min(times[name]) for name in race.peers)
            racing = [n for n in racing if n == OURS or min(times[n]) < _HOPELESS * best]
    seconds = {name: statistics.median(taken) for name, taken in times.items()}
    fastest = min(race.peers, key=seconds.__getitem__)
    arithmetic = race.arithmetic and race.arithmetic()
    note = race.note() if race.note else ""
    measured = OURS, *(race.peers if race.shows_every_peer else [fastest])
    peaks = {name: peak_bytes(runners[name]) if race.in_process else None for name in measured}
    rest = race.peer_targets, race.memory_targets, arithmetic, note
    return Result(race.work, race.input, race.target, seconds, fastest, peaks, *rest)
