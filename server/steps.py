"""Work in the form that the scheduler takes. Join these with `yield from`."""

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from torch import Tensor

from ..geometry import Shape
from ..geometry.samples import Sample
from ..models.options import Options
from ..models.prediction import Classification, Segmentation
from .admission import Place
from .devices import Served
from .lanes import SMALL_POINTS
from .memory import pass_memory
from .tickets import Pass, Steps
from .trace import Trace

T = TypeVar("T")

# The most samples made in one step, so that idle devices do not wait for a whole window of them.
_SAMPLES_A_STEP = 4


def label(
    served: Served,
    shape: Shape,
    options: Options,
    trace: Trace,
    progress: Callable[[int, int], None] | None = None,
    place: Place | None = None,
) -> Steps[Classification | Segmentation]:
    """`Pipeline.run`, with the next samples being made while the devices have the last ones.

    `progress(done, total)` counts samples, and is called on a worker. `place` grows to hold each
    pass before it runs.
    """
    model = served.pipeline
    trace.points = len(shape.points)
    if trace.points > SMALL_POINTS:
        yield ()
    with trace.stage("prepare"):
        prepared = model.prepare(shape, options)
        tally, samples = model.tally(prepared), iter(prepared)
        total = prepared.count if progress else 0
    out: deque[Sample] = deque()
    done = 0
    while True:
        if progress:
            progress(done, total)
        window = 1 + sum([1 if device.on_cpu else 2 * device.slots for device in served.copies])
        with trace.stage("prepare"):
            fresh = list(islice(samples, max(0, min(window - len(out), _SAMPLES_A_STEP))))
        if place and fresh and any(device.on_cpu for device in served.copies):
            place.expect_pass(pass_memory(model.manifest, max([len(s.points) for s in fresh])))
        out += fresh
        if not out:
            break
        logits = yield [Pass(served, sample) for sample in fresh]
        with trace.stage("carry"):
            tally.add(out.popleft(), logits)  # In the order made, so that the sums repeat.
        done += 1
    with trace.stage("carry"):
        return model.finish(shape, options, prepared, tally)


def infer(served: Served, sample: Sample) -> Steps[Tensor]:
    """The logits of a sample that was prepared elsewhere."""
    return (yield [Pass(served, sample)])


def call(work: Callable[[], T]) -> Steps[T]:
    """Any blocking work, as one step."""
    yield from ()
    return work()
