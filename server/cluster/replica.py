"""What runs on the cluster: every model, behind the same scheduler as in a server."""

import asyncio
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...geometry import InputError
from ...geometry.samples import Sample
from ...models.allocator import keep_freed_memory
from ...models.device import DeviceError, fatal_error
from ...models.folder import ModelError
from .. import steps
from ..devices import Served, local_devices
from ..scheduler import Scheduler
from ..settings import Settings
from .library import ray, serve
from .shelf import ModelFiles

_log = logging.getLogger("ray.serve")  # the replica's own log

_FOLLOW_SECONDS = 2
# These are returned, not raised: Ray would log them, and put a traceback into their message.
_EXPECTED = (InputError, ModelError, DeviceError)


class Replica:
    async def __init__(self, shelf: Any, settings: Settings, threads: int, wanted: str) -> None:  # pyright: ignore
        """Serve awaits this, and sends no work before it is done."""
        if (own := version("pointserve")) != wanted:
            raise DeviceError(f"a node has pointserve {own}, and the server has {wanted}")
        keep_freed_memory()
        self._shelf = shelf
        self._application = serve.get_replica_context().app_name
        self._devices = local_devices(settings, threads)
        self._scheduler = Scheduler(self._devices, threads)
        self._models: dict[int, asyncio.Task[Served]] = {}
        await self._match_shelf()
        await asyncio.gather(*self._models.values())
        self._follower = asyncio.create_task(self._follow_shelf())

    async def load(self, number: int) -> Exception | None:
        try:
            await self._model(number)
        except _EXPECTED as error:
            return error

    async def infer(
        self, number: int, samples: Sequence[Sample]
    ) -> list[NDArray[np.float32]] | Exception:
        try:
            served = await self._model(number)
            tickets = [
                self._scheduler.submit(steps.infer(served, _own(each)), points=len(each.points))
                for each in samples
            ]
            return [logits.numpy() for logits in await asyncio.gather(*tickets)]
        except _EXPECTED as error:
            if fatal_error():  # Serve starts another, and the server sends the batch again.
                _log.error("%s", fatal_error())
                os._exit(1)
            return error

    async def _model(self, number: int) -> Served:
        try:
            return await asyncio.shield(self._loading(number))
        except Exception:
            self._models.pop(number, None)  # The cause may pass, as a full GPU does.
            raise

    def _loading(self, number: int) -> asyncio.Task[Served]:
        if number not in self._models:
            self._models[number] = asyncio.create_task(self._fetch(number))
        return self._models[number]

    async def _fetch(self, number: int) -> Served:
        files = await self._shelf.get.remote(number)
        return await self._scheduler.submit(steps.call(lambda: self._open(files)), background=True)

    def _open(self, files: ModelFiles) -> Served:
        with TemporaryDirectory(prefix="pointserve-") as scratch:
            folder = files.write(Path(scratch))
            try:
                return Served({device: device.load(folder) for device in self._devices})
            except ModelError as error:
                raise ModelError(str(error).replace(f"{scratch}{os.sep}", "")) from None

    async def _follow_shelf(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            await self._match_shelf()

    async def _match_shelf(self) -> None:
        held = set(self._models)  # Those that come while the shelf answers are not in its answer.
        try:
            listing = await self._shelf.listing.remote()
        except ray.exceptions.ActorDiedError:
            # The server was killed. Serve would keep its replicas, and their GPUs, for ever.
            await asyncio.to_thread(serve.delete, self._application, _blocking=False)
            return
        except ray.exceptions.RayError:  # out of reach for now
            return
        for number in held - listing.keys():
            self._models.pop(number, None)
        for number, proven in listing.items():
            if proven:
                self._loading(number)


def _own(sample: Sample) -> Sample:
    """Ray's arrays are read-only, which PyTorch's tensors cannot be."""
    cells = None if sample.cells is None else sample.cells.copy()
    points, features = sample.points.copy(), sample.features.copy()
    return replace(sample, points=points, features=features, cells=cells)
