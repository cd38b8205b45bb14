"""Prometheus metrics. No label holds a user's text, so the number of series is bounded."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import Scope

from kdrift_api.observer import Observer, route_of
from kdrift_store.monitoring.stats import server_stats
from kdrift_store.store import Store

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_METHODS = {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"}


def create_registry(store: Store) -> CollectorRegistry:
    """A registry with this process's memory and CPU use, and the server's statistics, read at each scrape."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_StatsCollector(store))
    return registry


class _StatsCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        stats = server_stats(self._store)
        jobs = GaugeMetricFamily("kdrift_jobs", "Jobs by state.", labels=["state"])
        for state, count in stats.jobs.items():
            jobs.add_metric([state], count)
        yield jobs
        yield GaugeMetricFamily("kdrift_runs", "Stored runs.", stats.runs)
        yield GaugeMetricFamily("kdrift_workers", "Workers with a heartbeat in the last lease period.", stats.workers)
        yield GaugeMetricFamily(
            "kdrift_oldest_ready_job_seconds", "The longest wait for a worker, or 0.", stats.oldest_ready_seconds
        )


def request_meter(registry: CollectorRegistry) -> Observer:
    """An observer that counts and times requests, by their method and the path template of their route."""
    labels = ["method", "route"]
    count = Counter("kdrift_requests", "Requests.", [*labels, "status"], registry=registry)
    times = Histogram("kdrift_request_seconds", "Time to the last byte.", labels, registry=registry, buckets=_BUCKETS)

    def measure(scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = route_of(scope) or "none"
        count.labels(method, route, status).inc()
        times.labels(method, route).observe(seconds)

    return measure
