"""What Prometheus scrapes. Label values come from the server's own tables, never from a client."""

import platform
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version

import prometheus_client as prometheus
import torch
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from ..models.device import fatal_error, gpu_memory
from .lanes import LARGE, SHARES, SMALL
from .registry import ROUTES
from .service import Service
from .trace import Trace

MEDIA_TYPE = prometheus.CONTENT_TYPE_PLAIN_0_0_4

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_POINTS = (1e2, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7)
_CLOUDS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    def __init__(self, service: Service, jobs: Collector) -> None:
        prometheus.disable_created_metrics()
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        registry.register(_State(service))
        registry.register(jobs)

        def histogram(
            name: str, meaning: str, labels: list[str], buckets: tuple[float, ...]
        ) -> Callable[..., prometheus.Histogram]:
            metric = prometheus.Histogram(
                name, meaning, labels, "pointserve", registry=registry, buckets=buckets
            )
            return cache(metric.labels)  # `labels` checks its arguments and takes a lock.

        requests = prometheus.Counter(
            "pointserve_requests",
            "Requests that have ended.",
            ["model", "route", "status"],
            registry=registry,
        )
        self._requests = cache(requests.labels)
        self._duration = histogram(
            "request_duration_seconds",
            "Time from the headers to the end of the reply, for requests that succeeded.",
            ["model", "route"],
            _SECONDS,
        )
        self._stages = histogram(
            "stage_duration_seconds",
            "A request's time in each stage.",
            ["model", "stage"],
            _SECONDS,
        )
        self._points = histogram("request_points", "Points in each file read.", ["model"], _POINTS)
        self._batches = histogram("batch_size", "Clouds in each forward pass.", ["model"], _CLOUDS)
        busy = prometheus.Counter(
            "pointserve_device_busy_seconds",
            "The time that each device has spent on batches.",
            ["device"],
            registry=registry,
        )
        self._busy = {device.name: busy.labels(device.name) for device in service.scheduler.devices}
        service.scheduler.on_batch = self._observe_batch
        self._models = service.registry
        self._models.on_change.append(self._start_series)
        self._start_series()

    def _start_series(self) -> None:
        """`rate` cannot see the step by which a series appears, and the alerts need that step."""
        for name, manifest in self._models.manifests.items():
            self._duration(name, ROUTES[manifest.task])
            self._requests("", ROUTES[manifest.task], 429)
            for status in (200, 429, 500, 504):
                self._requests(name, ROUTES[manifest.task], status)

    def count(self, model: str, route: str, status: int) -> None:
        self._requests(model, route, status).inc()

    def observe(self, trace: Trace) -> None:
        self.count(trace.model, trace.route, trace.status)
        # Quick refusals would make an overloaded server look fast.
        if trace.status < 400:
            self._duration(trace.model, trace.route).observe(trace.elapsed)
        for stage, seconds in trace.seconds.items():
            self._stages(trace.model, stage).observe(seconds)
        if trace.points is not None:
            self._points(trace.model).observe(trace.points)

    def _observe_batch(self, model: str, device: str, clouds: int, seconds: float) -> None:
        self._batches(model).observe(clouds)
        self._busy[device].inc(seconds)

    def exposition(self) -> bytes:
        return prometheus.generate_latest(self._registry)


class _State(Collector):
    """What is read at each scrape, and so costs a request nothing."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._build = {
            "version": version("pointserve"),
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        }

    def collect(self) -> Iterator[Metric]:
        service = self._service
        admission, scheduler = service.admission, service.scheduler
        ready = service.ready and not fatal_error() and not service.stopping.is_set()
        for name, meaning, value in (
            ("ready", "1 while requests are taken.", ready),
            ("requests_in_flight", "Requests admitted and not yet answered.", admission.requests),
            ("requests_in_flight_limit", "The most requests admitted.", admission.max_requests),
            ("buffered_bytes", "Room held for the uploads in flight.", admission.bytes),
            ("buffered_limit_bytes", "The most room held for uploads.", admission.max_bytes),
            ("buffered_points", "Room held for the points of those files.", admission.points),
            ("buffered_points_limit", "The most room held for points.", admission.max_points),
            ("reserved_memory_bytes", "What the files in flight may need.", admission.memory),
            ("reserved_memory_limit_bytes", "The memory for files.", admission.max_memory),
            ("workers", "The most turns on the CPU at once.", scheduler.workers),
            ("workers_busy", "Workers that have a turn, on any device.", scheduler.busy),
        ):
            yield GaugeMetricFamily(f"pointserve_{name}", meaning, value)

        for name, meaning, measure, lanes in (
            ("queue_depth", "Work that waits for a worker.", scheduler.waiting, SHARES),
            ("backlog_seconds", "Expected work.", service.backlog.seconds, (SMALL, LARGE)),
        ):
            gauge = GaugeMetricFamily(f"pointserve_{name}", meaning, labels=["lane"])
            for lane in lanes:
                gauge.add_metric([lane], measure(lane))
            yield gauge

        failing = GaugeMetricFamily(
            "pointserve_model_load_failed",
            "1 while the version in the models folder cannot be loaded.",
            labels=["model"],
        )
        for name in {*service.registry.manifests, *service.registry.failures}:
            failing.add_metric([name], name in service.registry.failures)
        yield failing

        memory = GaugeMetricFamily(
            "pointserve_gpu_memory_bytes", "Memory held on each GPU.", labels=["device"]
        )
        for device, size in gpu_memory().items():
            memory.add_metric([device], size)
        yield memory

        yield InfoMetricFamily("pointserve_build", "The versions that are running.", self._build)
        models = InfoMetricFamily("pointserve_model", "The models that are loaded.")
        for name, served in service.registry.models.items():
            model = served.pipeline
            facts = {
                "model": name,
                "task": model.task,
                "network": model.manifest.network.name,
                "weights": (model.manifest.weights_sha256 or "")[:12],
                "device": ",".join(device.name for device in served.copies),
                "engine": service.settings.engine,
                "precision": service.settings.precision,
            }
            models.add_metric([], facts)
        yield models
