"""Work in the form that the scheduler takes. Join these with `yield from`."""

from collections import deque
from collections.abc import Callable
from itertools import islice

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

# The most passes made in one step, so that idle devices do not wait for a whole window of them.
_PASSES_A_STEP = 4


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
        tally, groups = model.tally(prepared), prepared.groups()
        total = prepared.count if progress else 0
    out: deque[Pass] = deque()
    done = 0
    while True:
        if progress:
            progress(done, total)
        window = 1 + sum([1 if device.on_cpu else 2 * device.slots for device in served.copies])
        with trace.stage("prepare"):
            wanted = max(0, min(window - len(out), _PASSES_A_STEP))
            fresh = [Pass(served, group) for group in islice(groups, wanted)]
        if place and fresh and any(device.on_cpu for device in served.copies):
            place.expect_pass(pass_memory(model.manifest, max([each.points for each in fresh])))
        out += fresh
        if not out:
            break
        results = yield fresh
        with trace.stage("carry"):  # In the order made, so that the sums repeat.
            tally.add_all(out.popleft().samples, results)
        done += len(results)
    with trace.stage("carry"):
        return model.finish(shape, options, prepared, tally)


def infer(served: Served, sample: Sample) -> Steps[Tensor]:
    """The logits of a sample that was prepared elsewhere."""
    return (yield [Pass(served, [sample])])[0]


def call[T](work: Callable[[], T]) -> Steps[T]:
    """Any blocking work, as one step."""
    yield from ()
    return work()
