"""Where samples run. The scheduler knows a device only by the protocol here."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch

from ..models.batches import CPU_BATCH_POINTS
from ..models.catalog import load
from ..models.device import DeviceError, choose_device
from ..models.folder import ModelError
from ..models.pipeline import Pipeline
from ..models.probes import probe
from .settings import Settings

_log = logging.getLogger(__name__)

GPU_BATCH_POINTS = 131_072


class Device(Protocol):
    """The CPU, a GPU, or anything else that can turn samples into logits."""

    name: str
    on_cpu: bool  # whether its batches take threads of this process's budget
    slots: int  # the batches that it takes at once; this may change at any time
    batch_points: int  # the budget of a batch, which holds one sample at least

    def load(self, folder: Path) -> Pipeline:
        """The folder's model, warm, with an `infer` that runs on this device. Both block.

        A version that has been replaced is let go of once its last request has ended.
        """
        ...


@dataclass(frozen=True, eq=False)
class Served:
    """One version of a model, on every device. A request keeps the version that it began with."""

    copies: Mapping[Device, Pipeline]
    stored_bytes: int = 0  # the size of its files, if a copy is in this process's memory

    @property
    def pipeline(self) -> Pipeline:
        """Any copy will do for the work before and after the network."""
        return next(iter(self.copies.values()))


class LocalDevice:
    def __init__(self, place: torch.device, settings: Settings, threads: int) -> None:
        self._place, self._settings, self._threads = place, settings, threads
        self.name = str(place)
        self.on_cpu = place.type == "cpu"
        self.slots = threads + 1 if self.on_cpu else 1  # The CPU is bounded by its threads.
        self.batch_points = settings.batch_points or (
            CPU_BATCH_POINTS if self.on_cpu else GPU_BATCH_POINTS
        )
        if settings.engine == "onnx":  # It takes one cloud at a time.
            self.batch_points = 0

    def load(self, folder: Path) -> Pipeline:
        settings = self._settings
        # With fewer, the warm-up would miss the threaded kernels and ONNX Runtime keep too few.
        torch.set_num_threads(self._threads)
        with nullcontext() if self.on_cpu else torch.cuda.device(self._place):
            model = load(
                folder, device=settings.device, engine=settings.engine, precision=settings.precision
            )
            model.warm_up()
            if not model.engine(*probe(model.manifest)).isfinite().all():
                raise ModelError(
                    f"{folder} gives logits that are not finite; its weights are broken"
                )
        return model


def local_devices(settings: Settings, threads: int) -> list[Device]:
    """Every GPU, unless `--device` names one, or else the CPU."""
    places = [choose_device(settings.device)]
    if places[0].type == "cuda" and ":" not in settings.device:
        places = [place for place in map(_usable_gpu, range(torch.cuda.device_count())) if place]
    return [LocalDevice(place, settings, threads) for place in places]


def _usable_gpu(index: int) -> torch.device | None:
    try:
        return choose_device(f"cuda:{index}")
    except DeviceError as error:
        _log.warning("%s", error)
        return None
