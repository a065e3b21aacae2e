"""What Prometheus is told of the jobs."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .desk import Desk
from .job import UNFINISHED, State


class JobMetrics(Collector):
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def collect(self) -> Iterator[Metric]:
        store = self._desk.store
        yield GaugeMetricFamily("pointserve_jobs_available", "1 while jobs are taken.", bool(store))
        if not store:
            return
        stored = GaugeMetricFamily("pointserve_jobs", "Jobs in the store.", labels=["state"])
        ended = CounterMetricFamily("pointserve_jobs_ended", "Jobs that ended.", labels=["state"])
        for state in get_args(State):
            stored.add_metric([state], store.counts[state])
            if state not in UNFINISHED:
                ended.add_metric([state], self._desk.ended[state])
        yield from (stored, ended)
        for name, meaning, value in (
            ("job_disk_bytes", "Disk that jobs hold or have been promised.", store.disk.used),
            ("job_disk_limit_bytes", "The most disk that jobs may hold.", store.disk.cap),
        ):
            yield GaugeMetricFamily(f"pointserve_{name}", meaning, value)
