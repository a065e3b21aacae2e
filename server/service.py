"""A request's way through the server: checked, admitted, received, queued, labelled."""

import asyncio
import gc
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from time import perf_counter
from urllib.parse import parse_qsl

import torch
from starlette.requests import ClientDisconnect, Request

from ..geometry import InputError, Limits, Shape
from ..models.device import fatal_error
from ..models.inspection import encode_inspection, inspection_options
from ..models.networks import Task
from ..models.options import Options
from ..models.outputs import check_output
from .admission import BYTES_A_POINT, Admission, Place, overloaded
from .backlog import Backlog
from .body import declared_size, receive_body
from .devices import Device, local_devices
from .keys import Keys
from .lanes import BACKGROUND, lane_for
from .memory import divide_memory, free_memory
from .problems import Problem
from .registry import Registry
from .scheduler import Scheduler
from .settings import Settings
from .steps import call, label
from .tickets import Steps
from .trace import Abandoned, Trace
from .upload import Envelope

# Requests leave no cycles, and at Python's 700 a full queue is searched many times a second.
_YOUNG_OBJECTS = 50_000
_TIMEOUTS_OF_CREDIT = 4


class Service:
    """Args:
        devices: where samples run; by default, what `--device` names.

    Attributes:
        stopping: is set at the very start of a stop.
    """

    def __init__(
        self, settings: Settings, devices: Sequence[Device] | None = None, keys: Keys | None = None
    ) -> None:
        self.settings = settings
        self.keys = keys or Keys()
        threads = torch.get_num_threads()
        if devices is None:
            devices = local_devices(settings, threads)
            # The thread that feeds a GPU spins while it waits.
            threads = max(1, threads - sum(not device.on_cpu for device in devices))
        self.registry = Registry(settings, devices)
        self.scheduler = Scheduler(devices, threads, settings.workers)
        self.admission = Admission(settings)
        self.backlog = Backlog(settings.request_timeout)
        self.limits = Limits(settings.max_bytes, settings.max_points)
        self.ready = False
        self.stopping = asyncio.Event()

    async def warm_up(self) -> None:
        registry = self.registry
        for name, folder in registry.folders.items():
            loading = call(partial(registry.load, folder))
            served = await self.scheduler.submit(loading, background=True)
            registry.put(name, served, registry.stamps.get(name))
        # What is alive now stays so, and a full collection over it would stall a request.
        gc.collect()
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        if self.settings.max_memory:
            free = free_memory(self.settings.max_memory)
            share = partial(self._share_memory, free, registry.stored_bytes)
            registry.on_change.append(share)
            share()
        self.ready = True

    def _share_memory(self, free: int, stored_at_start: int) -> None:
        shares = divide_memory(free, self.registry.stored_bytes - stored_at_start)
        self.admission.max_memory = shares.files
        self.admission.network_memory = shares.networks
        self.scheduler.cpu_points = shares.network_points

    def check_alive(self) -> None:
        if fatal_error():
            raise Problem("device_failed", "the GPU has failed, and the server needs a restart")

    def check_ready(self) -> None:
        self.check_alive()
        if not self.ready:
            raise Problem("not_ready", "the server is warming up; /readyz says when it is done")

    def check_wanted(self) -> None:
        """What a balancer asks. Requests that still come during `--shutdown-delay` are served."""
        self.check_ready()
        if self.stopping.is_set():
            raise Problem("not_ready", "the server is stopping")

    async def predict(self, request: Request, task: Task) -> tuple[bytes, Options]:
        """The reply's body. All that the headers can show is refused before the body is read."""
        trace: Trace = request.scope["trace"]
        query = query_of(request)
        trace.model = name = self.registry.choose(query.pop("model", None), task)
        options = self.prediction_options(name, query)
        envelope = Envelope.of(request.headers)
        self.check_ready()
        served = self.registry.models[name]

        def work(pieces: list[bytes], place: Place) -> Steps[bytes]:
            shape = _read(envelope, pieces, options, place, trace)
            prediction = yield from label(served, shape, options, trace, place=place)
            with trace.stage("write"):
                return prediction.encode(options.output)

        return await self.answer(request, work), options

    async def inspect(self, request: Request) -> tuple[bytes, Options]:
        """What the file holds, and which of the served models can take it."""
        trace: Trace = request.scope["trace"]
        options = inspection_options(query_of(request))
        envelope = Envelope.of(request.headers)

        def describe(pieces: list[bytes], place: Place) -> bytes:
            return self.describe(_read(envelope, pieces, options, place, trace), options, trace)

        return await self.answer(request, lambda *given: call(lambda: describe(*given))), options

    def prediction_options(self, model: str, query: dict[str, str]) -> Options:
        options = _options(*query.items())
        check_output(self.registry.manifests[model], options)
        return options

    def describe(self, shape: Shape, options: Options, trace: Trace) -> bytes:
        with trace.stage("prepare"):
            return encode_inspection(shape, self.registry.manifests, options)

    async def answer[T](
        self, request: Request, work: Callable[[list[bytes], Place], Steps[T]]
    ) -> T:
        """Admit a request and receive its body, then run `work(pieces, place)` on the workers.

        The work must unpack and read within `place.limits`, then call `place.settle`. It stops at
        the request's deadline, and when its client has gone.
        """
        trace: Trace = request.scope["trace"]
        size = declared_size(request, self.limits.max_bytes)
        self.check_ready()
        place = self.admission.admit(self.limits)
        holding = trace.held.enter_context(ExitStack())
        holding.callback(place.release)
        place.expect(size)
        kind = trace.model, request.scope["route"].path
        queued = trace.held.enter_context(ExitStack())
        if size:
            self._join_queue(queued, kind, size)
        patience = self.settings.client_timeout
        credit_ends = perf_counter() + _TIMEOUTS_OF_CREDIT * patience

        def reserve(received: int) -> None:
            nonlocal size
            if perf_counter() < credit_ends:
                return place.expect(received)
            # It goes on as if it had declared no size, or slow uploads could hold all the room.
            size = 0
            queued.close()
            place.expect_only(received)

        with trace.stage("upload"):
            pieces = await receive_body(request, self.limits.max_bytes, patience, reserve)
        trace.size = received = sum(map(len, pieces))
        if not size:
            self._join_queue(queued, kind, received)

        steps = self._unless_late(work(pieces, place), kind, received)
        ticket = self.scheduler.submit(steps, trace, points=received // BYTES_A_POINT)

        async def watch_client() -> None:
            await request.receive()
            ticket.cancel()

        watcher = asyncio.create_task(watch_client())
        try:
            async with asyncio.timeout(self.settings.request_timeout):
                result = await ticket
        except Abandoned:
            raise ClientDisconnect from None
        except TimeoutError:
            if not ticket.started:
                raise self._queued_too_long() from None
            # Its last turn is not in its cost yet, and may be most of it.
            working = self.settings.request_timeout - trace.seconds.get("queue", 0)
            self.backlog.learn(kind, received, max(ticket.cost, working))
            raise Problem(
                "timeout",
                f"there was no result within {self.settings.request_timeout:g} s of the upload",
            ) from None
        finally:
            watcher.cancel()
            if ticket.running:  # A thread cannot be stopped, and it still has the file.
                ticket.when_over(holding.pop_all().close)
        self.backlog.learn(kind, received, ticket.cost)
        return result

    def _join_queue(self, held: ExitStack, kind: Hashable, size: int) -> None:
        lane, cost = lane_for(size // BYTES_A_POINT), self.backlog.expected(kind, size)
        self.backlog.join(lane, cost, beside_jobs=self.scheduler.has_work(BACKGROUND))
        held.callback(self.backlog.leave, lane, cost)

    def _unless_late[T](self, steps: Steps[T], kind: Hashable, size: int) -> Steps[T]:
        """By its turn, more is known of a request's cost. One that would be late is not begun."""
        queued, timeout = perf_counter(), self.settings.request_timeout

        def checked() -> Steps[T]:
            # However costly it is thought to be, one that has hardly waited gets its chance.
            if perf_counter() - queued > max(
                timeout - self.backlog.expected(kind, size), timeout / 10
            ):
                raise self._queued_too_long()
            return (yield from steps)

        return checked()

    def _queued_too_long(self) -> Problem:
        timeout = self.settings.request_timeout
        return overloaded(f"too much work for a result within {timeout:g} s")


@lru_cache(64)
def _options(*given: tuple[str, str]) -> Options:
    """A client sends the same query again and again."""
    return Options.parse(dict(given))


def query_of(request: Request) -> dict[str, str]:
    query: dict[str, str] = {}
    for key, value in parse_qsl(request.scope["query_string"].decode("latin-1"), True):
        if query.setdefault(key, value) != value:
            raise InputError("bad_parameter", f"{key[:80]!r} is given twice, with different values")
    return query


def _read(
    envelope: Envelope, pieces: list[bytes], options: Options, place: Place, trace: Trace
) -> Shape:
    with trace.stage("read"):
        shape = envelope.read(pieces, options, place.limits)
    place.settle(shape)
    trace.points = len(shape.points)
    return shape
