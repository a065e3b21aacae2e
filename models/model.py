"""A loaded model: a pipeline whose network runs in this process."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..geometry import InputError
from ..geometry.samples import Prepared, Sample, Tally
from ..ops.checks import check_offsets, check_points, check_tensor
from .batches import Outcome, predict_each
from .engine import start_engine, warming_up
from .manifest import Manifest
from .networks import Network
from .options import Options
from .own import OwnFile
from .packing import pack
from .pipeline import Pipeline
from .probes import graph_of, start_own
from .workers import MOST_WORKERS, side_by_side, worker_count


class Model(Pipeline):
    """A network with its preprocessing and classes. Several threads may use it at once."""

    def __init__(
        self,
        name: str,
        manifest: Manifest,
        network: Network | OwnFile,
        *,
        device: str = "auto",
        engine: str = "torchscript",
        precision: str = "fp32",
    ) -> None:
        super().__init__(name, manifest)
        if isinstance(network, OwnFile):
            self.engine = start_own(network, manifest, engine, device, precision)
        else:
            self.engine = start_engine(
                network, engine, device, precision, lambda: graph_of(network, manifest), lazy=True
            )

    def predict_each(
        self, files: Iterable[str | os.PathLike[str]], **options: Any
    ) -> Generator[Outcome, None, None]:
        """`predict` for many files, of which small ones share batches and run side by side.

        Yields, in order, each file's result or the exception that it met; only a `DeviceError` is
        raised. It reads a few files ahead.
        """
        return predict_each(self, [Path(file) for file in files], Options.parse(options))

    def logits(
        self, points: Tensor, features: Tensor | None, offsets: Tensor, cells: Tensor | None = None
    ) -> Tensor:
        """Run the bare network on a packed batch, with no preprocessing.

        Args:
            points: (N, 3) float32.
            features: (N, C) float32. None, or no columns, stands for the points themselves.
            offsets: (B+1,) int64, rising from 0 to N.
            cells: (N, 3) integers: voxel coordinates for Point Transformer v3, each face's
                neighbours within its mesh for TriTransNet. Other networks ignore them.

        Returns:
            (B, classes) for a classifier, (N, classes) for a segmenter, on the points' device.
        """
        settings = self.manifest.network
        check_points("points", points)
        if features is None or (features.shape[1:] == (0,) and settings.in_channels):
            features = points
        check_tensor("features", features, (len(points), settings.in_channels))
        smallest = min(check_offsets("offsets", offsets, None, len(points)), default=0)
        if smallest < settings.min_points:
            raise InputError(
                "too_few_points",
                f"the network needs {settings.min_points} points a cloud, but one has {smallest}",
            )
        if not settings.needs_cells:
            return self.engine(points, features, offsets)
        if cells is None:
            raise ValueError(f"the network {settings.name} needs cells")
        cells = cells if cells.is_floating_point() else cells.long()
        check_tensor("cells", cells, (len(points), 3), torch.int64)
        settings.check_cells(cells, offsets)
        return self.engine(points, features, offsets, cells)

    def infer(self, samples: Sequence[Sample]) -> list[Tensor]:
        points, features, offsets, cells = pack(samples, self.manifest.network.needs_cells)
        if cells is not None:
            try:
                self.manifest.network.check_cells(cells, offsets)
            except ValueError as error:
                raise InputError(
                    "too_large",
                    f"the scan is too wide for the network, or has a stray point: {error}",
                ) from None
        logits = self.engine(points, features, offsets, cells)
        sizes = [len(sample.points) for sample in samples]
        return list(logits.split(1 if self.task == "classification" else sizes))

    def full_tally(self, prepared: Prepared) -> Tally:
        """Tiles run side by side, as much of their making takes one thread.

        A program that calls from threads of its own has already chosen how to use the cores.
        """
        main = threading.main_thread()  # Once it has ended, Python starts no pool.
        if threading.current_thread() is not main or not main.is_alive():
            return super().full_tally(prepared)
        workers = worker_count(sum(1 for _ in islice(prepared.makers(), 2 * MOST_WORKERS)))
        if workers == 1:
            return super().full_tally(prepared)

        def answer(make: Callable[[], Sequence[Sample]]) -> tuple[Sequence[Sample], list[Tensor]]:
            return (samples := make()), self.infer(samples)

        tally = self.tally(prepared)
        with closing(side_by_side(answer, prepared.makers(), workers)) as answers:
            for samples, logits in answers:
                tally.add_all(samples, logits)
        return tally

    def warm_up(self) -> None:
        with warming_up(self.engine):
            super().warm_up()
