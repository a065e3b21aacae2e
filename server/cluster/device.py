"""A Ray Serve deployment, as one device of the server's scheduler."""

import itertools
import logging
import os
import secrets
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from time import sleep
from typing import Any

import torch
from torch import Tensor

from ...geometry.samples import Sample
from ...models.batches import CPU_BATCH_POINTS
from ...models.device import DeviceError, first_line
from ...models.folder import read_manifest
from ...models.manifest import Manifest
from ...models.pipeline import Pipeline
from ..devices import GPU_BATCH_POINTS
from ..problems import Problem
from ..settings import Settings
from .joining import join
from .library import ray, serve
from .replica import Replica
from .shelf import ModelFiles, Shelf
from .sizing import Sizing

_log = logging.getLogger(__name__)

# One batch to work on, and one on its way. Serve adds replicas while they average more than one.
_BATCHES_A_REPLICA = 2
_ATTEMPTS = 4  # A sample that kills its replica must not go on to kill them all, for ever.
_WATCH_SECONDS = 2
_BROADCAST_SECONDS = 300


@contextmanager
def ray_devices(settings: Settings, address: str) -> Iterator[list["RayDevice"]]:
    join(address)
    device = RayDevice(settings)
    try:
        yield [device]
    finally:
        device.close()


class RayDevice:
    name = "ray"
    on_cpu = False

    def __init__(self, settings: Settings) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._sizing = sizing = Sizing.of(settings, nodes)
        self.slots = _BATCHES_A_REPLICA
        self.batch_points = settings.batch_points or (
            GPU_BATCH_POINTS if sizing.gpus else CPU_BATCH_POINTS
        )
        self._settings = replace(settings, device="cuda" if sizing.gpus else "cpu")
        # Servers that share a cluster each have their own, with their own models.
        self._application = f"pointserve-{secrets.token_hex(4)}"
        self._numbers = itertools.count()
        self._unused: SimpleQueue[int] = SimpleQueue()
        self._replicas: Any = None
        self._closed = False
        here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            ray.get_runtime_context().get_node_id(), soft=False
        )
        self._shelf = ray.remote(num_cpus=0, scheduling_strategy=here)(Shelf).remote()

    def load(self, folder: Path) -> Pipeline:
        self._replicas = self._replicas or self._deploy()
        number = next(self._numbers)
        model = _RemoteModel(folder.name, read_manifest(folder), self, number)
        ray.get(self._shelf.put.remote(number, ModelFiles.read(folder)))
        # A finalizer may run anywhere, even under one of Ray's locks.
        weakref.finalize(model, self._unused.put, number)
        self.call("load", number)
        ray.get(self._shelf.approve.remote(number))
        with suppress(TimeoutError):  # A replica that misses this loads it on its own.
            everywhere = self._replicas.broadcast("load", number)
            everywhere.results(timeout_s=_BROADCAST_SECONDS, return_exceptions=True)
        model.warm_up()
        return model

    def call(self, method: str, *arguments: Any) -> Any:
        """On any replica, and on another if that one is lost. Waits while there is none."""
        for attempt in range(_ATTEMPTS):
            try:
                result = getattr(self._replicas, method).remote(*arguments).result()
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except (ray.exceptions.RayError, serve.exceptions.RayServeException) as error:
                _log.warning("A Ray replica was lost with a batch: %s", first_line(error))
                sleep(2**attempt - 1)  # until the router has heard of it
                continue
            if isinstance(result, Exception):
                raise result
            return result
        raise Problem("device_failed", f"{_ATTEMPTS} Ray replicas in turn were lost with this work")

    def close(self) -> None:
        self._closed = True
        if self._replicas is not None:
            serve.delete(self._application, _blocking=False)

    def _deploy(self) -> Any:
        sizing = self._sizing
        _log.log(
            logging.INFO if sizing.fit >= sizing.least else logging.WARNING,
            "Starting %d to %d Ray replicas as %s, each with %d CPUs and %d GPUs; %d fit now",
            *(sizing.least, sizing.most, self._application, sizing.cpus, sizing.gpus, sizing.fit),
        )
        deployment = serve.deployment(
            Replica,
            ray_actor_options={"num_cpus": sizing.cpus, "num_gpus": sizing.gpus},
            max_ongoing_requests=_BATCHES_A_REPLICA + 1,
            autoscaling_config={
                "min_replicas": sizing.least,
                "max_replicas": sizing.most,
                "target_ongoing_requests": 1,
                "look_back_period_s": 15,
                "upscale_delay_s": 5,
                "downscale_delay_s": 300,
            },
            logging_config={"enable_access_log": False},
        )
        replica = deployment.bind(self._shelf, self._settings, sizing.cpus, version("pointserve"))
        # Serve's proxy would open a port on every node, with none of the server's keys or limits.
        serve.start(proxy_location="Disabled")
        try:
            replicas = serve.run(replica, name=self._application, route_prefix=None)
        except RuntimeError as error:
            serve.delete(self._application, _blocking=False)
            reason = str(error).strip().splitlines()[-1]
            raise DeviceError(f"the Ray replicas cannot start: {reason}") from None
        Thread(target=self._watch, name="ray", daemon=True).start()
        return replicas

    def _watch(self) -> None:
        """Keeps `slots` in step with the replicas, and clears the shelf of unused versions."""
        known = None
        while not self._closed:
            with suppress(ray.exceptions.RayError, serve.exceptions.RayServeException):
                if (running := self._running()) != known:
                    known, self.slots = running, _BATCHES_A_REPLICA * max(running, 1)
                    level = logging.INFO if running else logging.WARNING
                    fields = {"fields": {"replicas": running}}
                    _log.log(level, "Ray replicas running: %d", running, extra=fields)
            with suppress(Empty):
                self._shelf.discard.remote(self._unused.get(timeout=_WATCH_SECONDS))

    def _running(self) -> int:
        applications = serve.status().applications
        if self._application not in applications and not self._closed:
            # As Ray does when the cluster itself has gone. Jobs resume after a restart.
            _log.critical("The Ray application %s has gone; exiting", self._application)
            os._exit(1)
        found = applications.get(self._application)
        deployments = found.deployments.values() if found else ()
        return sum(each.replica_states.get("RUNNING", 0) for each in deployments)


class _RemoteModel(Pipeline):
    def __init__(self, name: str, manifest: Manifest, device: RayDevice, number: int) -> None:
        super().__init__(name, manifest)
        self._device, self._number = device, number

    def infer(self, samples: Sequence[Sample]) -> list[Tensor]:
        bare = [replace(sample, slots=sample.slots[:0]) for sample in samples]  # The tally is here.
        return [torch.tensor(logits) for logits in self._device.call("infer", self._number, bare)]
