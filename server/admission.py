"""Bounds the work in flight: its requests, its bytes, its points and the memory that they need."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import NamedTuple

from ..geometry import Limits, Shape
from .lanes import SMALL_POINTS
from .problems import Problem
from .settings import Settings

# Work up to this size has memory kept for it, so that large files cannot shut it out.
SMALL_UPLOAD = 1 << 20
_KEPT_FOR_SMALL = 0.1

# Until a file is read it is taken to hold bare float32 points, the densest plain format.
BYTES_A_POINT = 12
# Peak memory from read to reply: for each byte unpacked, each point and each face.
_BYTE_COST, _POINT_COST, _FACE_COST = 3, 160, 160
# A job's upload is on the disk. A survey, at 38 bytes a point, peaks at 130 to 200 by its output.
_JOB_BYTE_COST, _JOB_POINT_COST = 2, 120


class Load(NamedTuple):
    size: int = 0
    points: int = 0
    faces: int = 0
    network: int = 0  # the bytes that its largest pass needs beyond the networks' own part

    def memory(self, job: bool) -> int:
        byte, point = (_JOB_BYTE_COST, _JOB_POINT_COST) if job else (_BYTE_COST, _POINT_COST)
        return byte * self.size + point * self.points + _FACE_COST * self.faces + self.network

    @property
    def small(self) -> bool:
        few = max(self.points, self.faces) <= SMALL_POINTS
        return few and self.size <= SMALL_UPLOAD and not self.network


class Admission:
    """Any thread may use it.

    Attributes:
        requests, bytes, points: what direct requests hold.
        memory, max_memory: the estimated need of all work, jobs included, and the room for it.
        network_memory: what the networks on the CPU have besides.
    """

    def __init__(self, settings: Settings) -> None:
        self.max_requests = settings.max_requests
        self.max_bytes, self.max_points = settings.max_buffered_bytes, settings.max_buffered_points
        self.max_memory = self.network_memory = math.inf
        self.requests = self.bytes = self.points = self.memory = 0
        self._large_memory = self._job_memory = 0
        self._next: Place | None = None  # a job that only direct requests keep waiting
        self._lock = Lock()

    def admit(self, limits: Limits, *, background: bool = False) -> "Place":
        """A place for one file within those limits. A job's counts only towards memory."""
        with self._lock:
            if not background:
                if self.requests >= self.max_requests:
                    raise overloaded(f"{self.requests} requests")
                self.requests += 1
        return Place(self, limits, background)

    def _move(self, place: "Place", load: Load, known: Load) -> None:
        """Change what a place holds to `load`, of which `known` is no guess."""
        most = self.max_memory * (1 - _KEPT_FOR_SMALL)
        if (need := known.memory(place.background)) > most:
            raise Problem(
                "too_large",
                f"the file needs about {need >> 20:,} MiB of memory, and this server has "
                f"{int(most) >> 20:,} MiB for one file; send it in parts",
            )
        memory = int(min(load.memory(place.background), most))
        with self._lock:
            if place.released:
                return
            before = place.load
            self._count(place, -1)
            try:
                if memory > place.memory and (
                    self.memory + memory > self.max_memory
                    or (not load.small and self._large_memory + memory > most)
                ):
                    if place.background and self._next in (None, place):
                        self._next = place if self._job_memory + memory <= most else None
                    raise overloaded(f"files that need {self.memory >> 20:,} MiB of memory")
                if self._next and not place.background and memory > place.memory:
                    # Small files keep to their own part, or a stream of them could fill the job's.
                    spills = self.memory - self._large_memory + memory > self.max_memory - most
                    if spills if load.small else before.small:
                        raise overloaded("a job that is waiting for memory")
                if not (load.small or place.background):
                    if _passes(self.bytes, before.size, load.size, self.max_bytes):
                        raise overloaded(f"{self.bytes:,} bytes of other uploads")
                    if _passes(self.points, before.points, load.points, self.max_points):
                        raise overloaded(f"{self.points:,} points of other files")
                place.load, place.memory = load, memory
                if memory and place is self._next:
                    self._next = None
            finally:
                self._count(place, 1)

    def _release(self, place: "Place") -> None:
        with self._lock:
            if not place.released:
                place.released = True
                self._count(place, -1)
                self.requests -= not place.background
                if place is self._next:
                    self._next = None

    def _count(self, place: "Place", sign: int) -> None:
        self.memory += sign * place.memory
        if not place.load.small:
            self._large_memory += sign * place.memory
        if place.background:
            self._job_memory += sign * place.memory
        else:
            self.bytes += sign * place.load.size
            self.points += sign * place.load.points


def _passes(others: int, before: int, after: int, limit: int) -> bool:
    """A file that is alone is bounded only by the limits on one file."""
    return after > before and others > 0 and others + after > limit


class Place:
    """One file's room. What would grow it raises `overloaded`, or `too_large` if it never fits.

    Attributes:
        limits: read within these, and the place grows as the file unpacks, before any allocation.
    """

    def __init__(self, admission: Admission, limits: Limits, background: bool) -> None:
        self._admission, self._most = admission, limits
        self.background, self.released = background, False
        self.load = self._known = Load()
        self.memory = 0

    @property
    def limits(self) -> Limits:
        return _Metered(self._most.max_bytes, self._most.max_points, grow=self._grow)

    def expect(self, size: int) -> None:
        """Make room for a file of this size, and for the points that it may hold."""
        self._grow(Load(size), guess=self._guess_points(size))

    def expect_only(self, size: int) -> None:
        """`expect`, giving up any more room than that."""
        self._known = Load(size)
        self._admission._move(self, Load(size, self._guess_points(size)), self._known)

    def settle(self, shape: Shape) -> None:
        """Replace the guess, once the file has been read."""
        self._known = self._known._replace(points=len(shape.points), faces=shape.face_count)
        self._admission._move(self, self._known, self._known)

    def expect_pass(self, need: int) -> None:
        """Make room for a network that will take this many bytes over one of the file's samples."""
        if (beyond := need - self._admission.network_memory) > 0:
            self._grow(Load(network=int(beyond)))

    async def wait(self, size: int) -> None:
        """`expect`, when there is room: also for all that an earlier read was refused."""
        while True:
            try:
                return self.expect(size)
            except Problem as problem:
                if problem.code != "overloaded":
                    raise
            self._admission._move(self, Load(), Load())  # Two that wait must not block each other.
            await asyncio.sleep(0.25)

    def release(self) -> None:
        self._admission._release(self)

    def _guess_points(self, size: int) -> int:
        return min(size // BYTES_A_POINT, self._most.max_points)

    def _grow(self, asked: Load, guess: int = 0) -> None:
        self._known = Load(*map(max, self._known, asked))
        load = Load(*map(max, self.load, self._known, Load(points=guess)))
        if load != self.load:
            self._admission._move(self, load, self._known)


@dataclass(frozen=True)
class _Metered(Limits):
    """Readers check each count against their limits before they set memory aside for it."""

    grow: Callable[[Load], None] = field(kw_only=True)

    def check(self, *, size: int = 0, points: int = 0, faces: int = 0, corners: int = 0) -> None:
        super().check(size=size, points=points, faces=faces, corners=corners)
        self.grow(Load(size, points, max(faces, corners // 4)))


def overloaded(load: str) -> Problem:
    return Problem("overloaded", f"the server is busy with {load}; try again shortly")
