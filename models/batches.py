"""Labels many files in order: small ones in batches, a thread each, and large ones one by one."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from itertools import islice
from math import ceil
from pathlib import Path
from typing import NamedTuple

from ..geometry import Limits, Shape, read
from ..geometry.samples import Prepared, Sample, in_runs
from ..geometry.specs import ScenePreparation
from .device import DeviceError
from .options import Options
from .pipeline import Pipeline
from .prediction import Classification, Segmentation
from .workers import side_by_side, worker_count

Result = Classification | Segmentation
Outcome = Result | Exception

_FILES_A_GROUP, _BYTES_A_GROUP = 16, 1 << 20
# On the CPU a batch saves only each op's fixed cost, and a larger one falls out of the caches.
CPU_BATCH_POINTS = 8192
# These bound what the workers hold. A larger file has work enough for every thread.
_SMALL_FILE = Limits(max_bytes=16 << 20, max_points=250_000)
_SMALL_SCENE = Limits(max_bytes=4 << 20, max_points=50_000)  # for a network that sees it whole
_TINY_BYTES = 128 << 10

_tiny_work = threading.Lock()


class _Ready(NamedTuple):
    place: int
    shape: Shape
    prepared: Prepared
    first: Sequence[Sample]
    later: Iterator[Sequence[Sample]]

    def points(self) -> int:
        return sum(len(sample.points) for sample in self.first)


def predict_each(
    model: Pipeline, files: Sequence[Path], options: Options
) -> Generator[Outcome, None, None]:
    workers = worker_count(len(files))
    size = min(_FILES_A_GROUP, len(files) // workers)
    if size < 2:
        yield from (_alone(model, file, options) for file in files)
        return
    least = ceil(_BYTES_A_GROUP / size)  # what a file counts for, so that `size` fill a group
    groups = in_runs(files, lambda file: max(_size(file), least), _BYTES_A_GROUP)
    over = threading.Event()

    def label(group: list[Path]) -> tuple[list[Path], dict[int, Result]]:
        return group, _together(model, group, options, over)

    with closing(side_by_side(label, groups, workers, over)) as done:
        for group, results in done:
            for place, file in enumerate(group):
                yield results.pop(place, None) or _alone(model, file, options)


def _alone(model: Pipeline, file: Path, options: Options) -> Outcome:
    try:
        return model.run(read(file, options.format, columns=options.columns), options)
    except DeviceError:  # It would fail every later file too.
        raise
    except Exception as error:
        return error


def _together(
    model: Pipeline, files: Sequence[Path], options: Options, over: threading.Event
) -> dict[int, Result]:
    """Results by place. Whatever is large or fails is left out, to be run alone."""
    results: dict[int, Result] = {}
    # A tiny object takes many short calls, over which threads would only trade the GIL. So they
    # take turns at those: one prepares and finishes files while the others are in the network.
    tiny = model.manifest.preprocessing.frame == "object" and max(map(_size, files)) <= _TINY_BYTES
    turn = _tiny_work if tiny else nullcontext()
    batches = in_runs(_prepared(model, files, options), _Ready.points, CPU_BATCH_POINTS)
    while True:
        with turn:
            batch = next(batches, None)
        if not batch or over.is_set():
            return results
        with suppress(Exception):
            logits = iter(model.infer([sample for each in batch for sample in each.first]))
            with turn:
                for place, shape, prepared, first, later in batch:
                    tally = model.tally(prepared)
                    tally.add_all(first, islice(logits, len(first)))
                    for samples in later:
                        if over.is_set():
                            return results
                        tally.add_all(samples, model.infer(samples))
                    results[place] = model.finish(shape, options, prepared, tally)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:  # Reading it will say why.
        return 0


def _prepared(model: Pipeline, files: Sequence[Path], options: Options) -> Iterator[_Ready]:
    spec = model.manifest.preprocessing
    whole = isinstance(spec, ScenePreparation) and spec.tile_size is None
    limits = _SMALL_SCENE if whole else _SMALL_FILE
    for place, file in enumerate(files):
        with suppress(Exception):
            if file.is_file():  # A pipe could not be read a second time.
                shape = read(file, options.format, columns=options.columns, limits=limits)
                prepared = model.prepare(shape, options)
                samples = prepared.groups()
                yield _Ready(place, shape, prepared, next(samples), samples)
