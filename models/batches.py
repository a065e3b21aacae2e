"""Labels many files in order: small ones in batches, a thread each, and large ones one by one."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch

from ..geometry import InputError, Limits, Shape, read
from ..geometry.samples import Prepared, Sample
from .options import Options
from .pipeline import Pipeline
from .prediction import Classification, Segmentation

Result = Classification | Segmentation
Outcome = Result | InputError | OSError | MemoryError
FILE_ERRORS = InputError, OSError, MemoryError

_MOST_WORKERS = 8  # More would only queue for the interpreter's lock.
_FILES_A_TURN = 16
_BATCH_POINTS = 8192
# These bound what the workers hold. A larger file has work enough for every thread.
_SMALL_FILE = Limits(max_bytes=4 << 20, max_points=50_000)
_SMALL_SAMPLES = 16_384  # points, in all


class _Ready(NamedTuple):
    place: int
    shape: Shape
    prepared: Prepared
    samples: list[Sample]


def predict_each(
    model: Pipeline, files: Sequence[Path], options: Options
) -> Generator[Outcome, None, None]:
    workers = min(torch.get_num_threads(), _MOST_WORKERS)
    size = min(_FILES_A_TURN, len(files) // workers)
    if size < 2:
        yield from (_alone(model, file, options) for file in files)
        return
    turns = (files[start : start + size] for start in range(0, len(files), size))
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, "pointserve-batches", _use_threads, (threads // workers,))
    started = ((turn, pool.submit(_together, model, turn, options)) for turn in turns)
    try:
        waiting = deque(islice(started, workers + 1))
        while waiting:
            turn, future = waiting.popleft()
            results = future.result()
            waiting.extend(islice(started, 1))
            for place, file in enumerate(turn):
                yield results.pop(place, None) or _alone(model, file, options)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # A worker's count is also the next new thread's default.


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call sets its count to that default.
    torch.set_num_threads(count)


def _alone(model: Pipeline, file: Path, options: Options) -> Outcome:
    try:
        return model.run(read(file, options.format, columns=options.columns), options)
    except FILE_ERRORS as error:
        return error


def _together(model: Pipeline, files: Sequence[Path], options: Options) -> dict[int, Result]:
    """Results by place. Whatever is large or fails is left out, to be run alone."""
    results: dict[int, Result] = {}
    for batch in _batches(model, files, options):
        with suppress(Exception):
            logits = iter(model.infer([sample for each in batch for sample in each.samples]))
            for place, shape, prepared, samples in batch:
                tally = model.tally(prepared)
                for sample in samples:
                    tally.add(sample, next(logits))
                results[place] = model.finish(shape, options, prepared, tally)
    return results


def _batches(model: Pipeline, files: Sequence[Path], options: Options) -> Iterator[list[_Ready]]:
    batch: list[_Ready] = []
    for place, file in enumerate(files):
        with suppress(*FILE_ERRORS):
            if file.is_file():  # A pipe could not be read a second time.
                shape = read(file, options.format, columns=options.columns, limits=_SMALL_FILE)
                prepared = model.prepare(shape, options)
                if samples := _few_samples(prepared):
                    batch.append(_Ready(place, shape, prepared, samples))
        if sum(_points(each.samples) for each in batch) >= _BATCH_POINTS:
            yield batch
            batch = []
    if batch:
        yield batch


def _few_samples(prepared: Prepared) -> list[Sample] | None:
    samples: list[Sample] = []
    for sample in prepared:
        samples.append(sample)
        if _points(samples) > _SMALL_SAMPLES:
            return None
    return samples


def _points(samples: list[Sample]) -> int:
    return sum(len(sample.points) for sample in samples)
