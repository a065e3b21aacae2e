"""The server's life: listen, warm up, serve, and finish what was accepted."""

import asyncio
import logging
import math
import os
import resource
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from time import monotonic
from types import FrameType

import uvicorn

from ..models.device import DeviceError, fatal_error
from ..ops.jit import cache_root
from .app import create_app
from .connection import connection_class
from .devices import Device
from .jobs.desk import Desk
from .keys import Keys
from .listener import url_of
from .reloading import Reloader
from .service import Service
from .settings import Settings
from .shedding import Shedder

_log = logging.getLogger(__name__)

# libuv accepts one connection a turn from each socket, which a flood of them would outrun.
_ACCEPTS = 16
_FILES = 65_536
# A thread that waits for the GIL demands it after this long, but starts its count again whenever
# the holder lets go for a moment. At Python's 5 ms, a busy worker could shut out the event loop.
_SWITCH_SECONDS = 0.001
_PROGRESS_SECONDS = 10
_FAILED_SECONDS = 20  # for probes and a scrape to see a failed GPU before the exit


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """As uvicorn's, which would also end the process by the signal: a clean stop exits 0."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        _log.info("Stopping, once the requests in flight are answered")
        self._service.stopping.set()
        await super().shutdown(sockets)


def serve(settings: Settings, listener: socket.socket, keys: Keys) -> None:
    """Serve until SIGTERM or SIGINT. Raises what kept a model from loading, or ended the GPU."""
    _allow_many_connections()
    sys.setswitchinterval(_SWITCH_SECONDS)
    with _devices(settings) as devices:
        _run(Service(settings, devices, keys=keys), listener)


def _devices(settings: Settings) -> AbstractContextManager[Sequence[Device] | None]:
    if not settings.ray:
        return nullcontext()
    from .cluster.device import ray_devices

    return ray_devices(settings, settings.ray)


def _run(service: Service, listener: socket.socket) -> None:
    settings = service.settings
    desk = Desk(service)
    app = create_app(service, desk)
    shedder = Shedder(service, app.state.metrics)
    config = uvicorn.Config(
        app,
        http=connection_class(settings.client_timeout, shedder),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=math.ceil(settings.keep_alive),
        timeout_lame_duck=math.ceil(settings.shutdown_delay),
        timeout_graceful_shutdown=math.ceil(settings.shutdown_timeout),
    )
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)  # It asks for its own level.
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_serve(_Server(config, service), service, desk, listener))


def _allow_many_connections() -> None:
    """A shell often allows 1024 files. Past that no probe could connect, nor a model be read."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (hard if 0 <= hard < _FILES else _FILES, hard)
            )


async def _serve(server: _Server, service: Service, desk: Desk, listener: socket.socket) -> None:
    async def supervise() -> None:
        try:
            await _warm_up(service, url_of(listener))
            await asyncio.gather(_watch_device(), _follow_models(service))
        finally:
            server.should_exit = True

    supervisor = asyncio.create_task(supervise())
    jobs = asyncio.create_task(desk.run())
    await server.serve([listener, *(listener.dup() for _ in range(_ACCEPTS - 1))])
    service.stopping.set()
    await jobs
    if supervisor.done():
        supervisor.result()
    _log.info("Stopped")
    if service.scheduler.busy:
        # A compilation, or work that nobody waits for. Its thread cannot be ended cleanly.
        logging.shutdown()
        os._exit(0)


async def _follow_models(service: Service) -> None:
    if folder := service.settings.models_dir:
        reloader = Reloader(service.registry, service.scheduler, folder)
        await reloader.follow(service.settings.models_poll)


async def _watch_device() -> None:
    """Raises after a fatal GPU error: Docker restarts a container that exits, not a sick one."""
    while not (error := fatal_error()):
        await asyncio.sleep(1)
    _log.error("The GPU has failed, and the server will exit: %s", error)
    await asyncio.sleep(_FAILED_SECONDS)
    raise DeviceError(error)


async def _warm_up(service: Service, url: str) -> None:
    _log.info(
        "Listening on %s and warming up. A first start compiles kernels, which takes about two "
        "minutes; they are kept in %s",
        url,
        cache_root(),
        extra={"fields": {"url": url, "pid": os.getpid()}},
    )
    started = monotonic()
    loading = asyncio.create_task(service.warm_up())
    while not (await asyncio.wait([loading], timeout=_PROGRESS_SECONDS))[0]:
        _log.info("Still warming up after %.0f s", monotonic() - started)
    loading.result()
    scheduler = service.scheduler
    _log.info(
        "Ready on %s with %s; that is the viewer, and the API is described at %s/docs",
        url,
        ", ".join(service.registry.models),
        url,
        extra={"fields": {"workers": scheduler.workers, "threads": scheduler.threads}},
    )
