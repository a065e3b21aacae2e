"""The order, the batches, the devices and the threads, with samples that the tests can hold up."""

import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pointserve.geometry import read
from pointserve.geometry.samples import Sample
from pointserve.models import load
from pointserve.models.options import Options
from pointserve.server import scheduler as scheduling
from pointserve.server.devices import Served, local_devices
from pointserve.server.lanes import SMALL_SAMPLE_POINTS
from pointserve.server.scheduler import Scheduler
from pointserve.server.settings import Settings
from pointserve.server.steps import call, infer, label
from pointserve.server.trace import Abandoned, Trace
from tests.server.harness import cloud_ply, wait_for

PATIENCE = 60
TILE = SMALL_SAMPLE_POINTS + 1
BAD = -1


@pytest.fixture(autouse=True)
def keep_thread_count():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)  # New threads start from the last count that any thread set.


def sample(mark, size=100):
    points = np.full((size, 3), mark, np.float32)
    return Sample(points, points, None, np.arange(size))


@dataclass(eq=False)
class Gated:
    """A device, and a model on it, that answers each sample with its mark once it is let through.

    A shape is a list of samples, and its prediction is the marks in the order that they were added.
    """

    name: str = "gated"
    on_cpu: bool = False
    slots: int = 1
    batch_points: int = 300
    ungated: int | None = None
    gate: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    batches: list = field(default_factory=list)

    def infer(self, samples):
        marks = [int(each.points[0, 0]) for each in samples]
        self.batches.append(marks)
        assert marks == [self.ungated] or self.gate.acquire(timeout=PATIENCE)
        if BAD in marks:
            raise ValueError("a bad sample")
        return [torch.tensor(mark) for mark in marks]

    def prepare(self, shape, options):
        return shape.prepared

    def tally(self, prepared):
        marks = []
        return SimpleNamespace(marks=marks, add_all=lambda _, each: marks.extend(map(int, each)))

    def finish(self, shape, options, prepared, tally):
        return tally.marks

    def has_begun(self, count):
        wait_for(lambda: len(self.batches) >= count, f"batch {count}", PATIENCE)

    def open(self):
        self.gate.release(1000)


class Tiles:
    def __init__(self, marks):
        self.marks, self.count, self.made = marks, len(marks), 0

    def groups(self):
        for mark in self.marks:
            self.made += 1
            yield [sample(mark, TILE)]


class Bench:
    def __init__(self, *devices, threads=1):
        self.scheduler = Scheduler(devices, threads)
        self.served = Served({device: device for device in devices})

    def one(self, mark, size=100, served=None):
        return self.scheduler.submit(infer(served or self.served, sample(mark, size)))

    def scene(self, tiles, progress=None, **how):
        shape, trace = SimpleNamespace(points=[], prepared=tiles), Trace("")
        steps = label(self.served, shape, Options(), trace, progress)
        return self.scheduler.submit(steps, trace, **how)


def until_queued(*tickets):
    wait_for(lambda: all(ticket.queued for ticket in tickets), "the samples", PATIENCE)


def test_an_idle_device_starts_at_once_and_the_waiting_are_batched_by_points():
    bench = Bench(device := Gated())
    first = bench.one(0)
    device.has_begun(1)
    rest = [bench.one(mark, size) for mark, size in enumerate([100, 250, 100, 100, 100, 400], 1)]
    until_queued(*rest)  # They are prepared while the device is at work.
    device.open()
    assert [int(ticket.result()) for ticket in (first, *rest)] == list(range(7))
    assert device.batches == [[0], [1, 3, 4], [2], [5], [6]]


def test_two_versions_of_a_model_share_no_batch():
    bench, newer = Bench(device := Gated()), Gated()
    first = bench.one(0)
    device.has_begun(1)
    rest = [bench.one(1), bench.one(2, served=Served({device: newer})), bench.one(3)]
    until_queued(*rest)
    device.open(), newer.open()
    assert [int(ticket.result()) for ticket in (first, *rest)] == [0, 1, 2, 3]
    assert (device.batches, newer.batches) == ([[0], [1, 3]], [[2]])


def test_a_bad_sample_fails_only_its_own_request():
    bench = Bench(device := Gated())
    bench.one(0)
    device.has_begun(1)
    before, bad, after = tickets = [bench.one(mark) for mark in (1, BAD, 2)]
    until_queued(*tickets)
    device.open()
    assert (int(before.result()), int(after.result())) == (1, 2)
    with pytest.raises(ValueError, match="a bad sample"):
        bad.result()
    assert device.batches[1] == [1, BAD, 2]


@pytest.mark.parametrize("background", [False, True])
def test_a_small_request_passes_between_the_tiles_of_a_large_one(background):
    bench, told = Bench(device := Gated()), []
    tiles = Tiles(range(10))
    large = bench.scene(tiles, lambda *counts: told.append(counts), background=background)
    device.has_begun(1)
    until_queued(small := bench.one(99))
    assert 1 < tiles.made < 5  # The next are ready, but not all are in memory.
    device.open()
    assert (int(small.result()), large.result()) == (99, list(range(10)))
    assert device.batches[:3] == [[0], [99], [1]]
    assert told == [(done, 10) for done in range(11)]


def test_a_stream_of_small_requests_does_not_shut_out_a_job():
    bench = Bench(device := Gated(batch_points=0))
    stream = [bench.one(99) for _ in range(300)]
    job = bench.scene(Tiles([1]), background=True)
    until_queued(*stream[1:], job)
    device.open()
    assert job.result() == [1]
    assert device.batches.index([1]) < 100


def test_every_device_is_used_and_tiles_are_tallied_in_order():
    slow, *quick = devices = [Gated(f"cuda:{number}") for number in range(3)]
    scene = Bench(*devices).scene(Tiles(range(20)))
    for device in devices:
        device.has_begun(1)
    for device in quick:
        device.open()
    wait_for(lambda: sum(len(each.batches) for each in quick) > 2, "later tiles", PATIENCE)
    slow.open()
    assert scene.result() == list(range(20))


def test_cancelled_work_stops_after_the_tile_that_is_under_way():
    bench = Bench(device := Gated())
    scene = bench.scene(Tiles(range(10)))
    device.has_begun(1)
    until_queued(waiting := bench.one(99))
    scene.cancel(), waiting.cancel()
    scene.when_over((over := threading.Event()).set)
    assert not over.is_set()
    device.open()
    for ticket in (scene, waiting):
        with pytest.raises(Abandoned):
            ticket.result()
    assert int(bench.one(7).result()) == 7
    assert device.batches == [[0], [7]]


def test_work_that_is_alone_gets_every_thread_and_a_crowd_stays_within_the_budget(monkeypatch):
    monkeypatch.setattr(scheduling, "_LONG_SECONDS", 1e3)
    scheduler, gate, held, totals = Scheduler([], 4), threading.Event(), {}, []

    def work():
        held[threading.get_ident()] = threads = torch.get_num_threads()
        assert gate.wait(PATIENCE)
        totals.append(sum(held.copy().values()))
        del held[threading.get_ident()]
        return threads

    crowd = [scheduler.submit(call(work)) for _ in range(20)]
    gate.set()
    assert [ticket.result() for ticket in crowd][:5] == [4, 1, 1, 1, 1]
    assert max(totals) == 4
    assert scheduler.submit(call(work)).result() == 4


def test_a_request_runs_beside_a_long_step_and_later_steps_leave_it_a_thread(monkeypatch):
    monkeypatch.setattr(scheduling, "_WATCHFUL_SECONDS", 1e3)
    scheduler, gate = Scheduler([], 4), threading.Event()

    def job():
        first = torch.get_num_threads()
        assert gate.wait(PATIENCE)
        yield ()
        return first, torch.get_num_threads()

    long = scheduler.submit(job(), background=True)
    assert scheduler.submit(call(torch.get_num_threads)).result() == 1
    gate.set()
    assert long.result() == (4, 3)


def test_on_the_cpu_a_tile_is_made_while_another_is_in_the_network():
    device, tiles = Gated(on_cpu=True, slots=9, ungated=0), Tiles(range(5))
    scene = Bench(device, threads=2).scene(tiles)
    wait_for(lambda: [1] in device.batches and tiles.made == 3, "the third tile", PATIENCE)
    device.open()
    assert scene.result() == list(range(5))


def test_tiles_on_the_cpu_stay_within_the_networks_memory():
    bench = Bench(device := Gated(on_cpu=True, slots=9), threads=2)
    bench.scheduler.cpu_points = TILE
    scene = bench.scene(Tiles(range(3)))
    device.has_begun(1)
    small = bench.one(99)
    device.has_begun(2)
    device.open()
    assert (int(small.result()), scene.result()) == (99, [0, 1, 2])
    assert device.batches[:2] == [[0], [99]]


@pytest.mark.parametrize(
    ("asked", "names"),
    [("auto", ["cuda:0", "cuda:2"]), ("cuda", ["cuda:0", "cuda:2"]), ("cuda:2", ["cuda:2"])],
)
def test_every_usable_gpu_is_a_device_unless_one_is_named(monkeypatch, asked, names):
    monkeypatch.setattr("pointserve.models.device._obstacle", lambda n: "old" if n == 1 else None)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.cuda.current_device", lambda: 0)
    devices = local_devices(Settings(device=asked), threads=4)
    assert [(each.name, each.on_cpu, each.slots) for each in devices] == [
        (name, False, 1) for name in names
    ]


def test_a_real_batch_gives_each_file_the_result_that_it_gets_alone(model_folders, monkeypatch):
    monkeypatch.setattr(scheduling, "_GATHER_SECONDS", 1e3)
    monkeypatch.setattr(scheduling, "_LONG_SECONDS", 1e3)
    model, device = load(model_folders["parts"], device="cpu"), Gated("cpu", True, 2, 8192)
    scheduler, sizes, gate = Scheduler([device], 1), [], threading.Event()
    scheduler.on_batch = lambda model, device, clouds, seconds: sizes.append(clouds)
    shapes = [read(cloud_ply(300 + 50 * seed, seed)) for seed in range(6)]
    served = Served({device: model})
    scheduler.submit(call(lambda: gate.wait(PATIENCE)))
    tickets = [scheduler.submit(label(served, each, Options(), Trace(""))) for each in shapes]
    gate.set()
    for ticket, shape in zip(tickets, shapes, strict=True):
        batched, alone = ticket.result(), model.predict(shape)
        np.testing.assert_array_equal(batched.labels, alone.labels)
        np.testing.assert_allclose(batched.confidence, alone.confidence, atol=1e-5)  # fp32 sums
    assert sizes == [6]
