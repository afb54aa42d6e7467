"""Fission's `http_requests_*` metrics. Plain counters, since the library's locks would slow the warm path."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.telemetry.metrics import LATENCIES

_BOUNDS = [*(str(float(bound)) for bound in LATENCIES), "+Inf"]


@dataclass(slots=True)
class Route:
    in_flight: int = 0
    statuses: Counter[int] = field(default_factory=Counter)
    buckets: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    seconds: float = 0

    def answered(self, status: int, seconds: float) -> None:
        self.statuses[status] += 1
        self.buckets[bisect_left(LATENCIES, seconds)] += 1
        self.seconds += seconds


class Traffic(Collector):
    def __init__(self) -> None:
        self.routes: dict[tuple[str, str], Route] = {}  # by path and method; fixed at start

    def collect(self) -> Iterator[Metric]:
        names = ["path", "method"]
        total = CounterMetricFamily("http_requests", "Requests answered", labels=[*names, "code"])
        duration = HistogramMetricFamily("http_requests_duration_seconds", "Time to answer", labels=names)
        in_flight = GaugeMetricFamily("http_requests_in_flight", "Requests being answered", labels=names)
        for key, route in self.routes.items():
            for status, count in list(route.statuses.items()):
                total.add_metric([*key, str(status)], count)
            duration.add_metric(
                key, list(zip(_BOUNDS, accumulate(route.buckets), strict=True)), route.seconds
            )
            in_flight.add_metric(key, route.in_flight)
        yield from (total, duration, in_flight)
