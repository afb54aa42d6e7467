"""The controller's counters and histograms. Those that start with `fission_` or `http_` are Fission's."""

import asyncio
import functools

import prometheus_client as prometheus
from aiohttp import web

from controller.records import Key

FUNCTION = ("function_name", "function_namespace")
POOL = ("environment_name", "environment_namespace")
ROUTE = ("path", "method")
LIVES = [2**power for power in range(16)]
LATENCIES = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = prometheus.CollectorRegistry()
        self._scraping = asyncio.Lock()
        prometheus.ProcessCollector(registry=registry)
        counter = functools.partial(prometheus.Counter, registry=registry)
        histogram = functools.partial(prometheus.Histogram, registry=registry, buckets=LATENCIES)
        self.requests = counter("http_requests_total", "Requests answered", (*ROUTE, "code"))
        self.request_seconds = histogram("http_requests_duration_seconds", "Time to answer", ROUTE)
        self.in_flight = prometheus.Gauge(
            "http_requests_in_flight", "Requests being answered", ROUTE, registry=registry
        )
        self.cold_starts = counter(
            "fission_function_cold_starts_total", "Loads that a caller waited for", FUNCTION
        )
        self.errors = counter("fission_function_cold_start_errors_total", "Cold starts that failed", FUNCTION)
        self.running = histogram(
            "fission_function_running_seconds", "How long a pod held the function", FUNCTION, buckets=LIVES
        )
        self.provisioning_loads = counter(
            "fission_provisioned_eager_specializations_total",
            "Loads of provisioned pods",
            (*FUNCTION, "outcome"),
        )
        self.window_transitions = counter(
            "fission_provisioned_window_transitions_total", "Changes of the provisioned target", FUNCTION
        )
        self.rollbacks = counter(
            "warmpool_function_rollbacks_total",
            "Revisions that failed, so that the last good one serves",
            (*FUNCTION, "cause"),
        )
        self.crashes = counter(
            "warmpool_function_crashes_total", "Runtimes that ended or hung under it", (*FUNCTION, "cause")
        )
        self.waited = counter(
            "warmpool_function_waited_seconds_total", "Time for which its callers had no pod", FUNCTION
        )
        self.phases = histogram(
            "warmpool_cold_start_seconds", "Time to get a pod (wait) and to load it (load)", ["phase"]
        )
        self.loaded_ahead = counter(
            "warmpool_pods_loaded_ahead_total", "Pods loaded with no caller waiting", ["reason"]
        )
        self.retired = counter("warmpool_pods_retired_total", "Pods taken out of service", ["reason"])
        self.pool_phases = histogram(
            "warmpool_pool_delay_seconds",
            "What calls waited for: an idle pod (wait), its load (load), or a lease on a busy pod (queue)",
            (*POOL, "phase"),
        )
        self.pool_refusals = counter(
            "warmpool_pool_refusals_total", "Calls that were refused", (*POOL, "cause")
        )
        self.pool_retired = counter(
            "warmpool_pool_retired_pods_total", "Pods taken out of service", (*POOL, "reason")
        )
        self.pool_crashes = counter(
            "warmpool_pool_crashes_total", "Runtimes that ended or hung under a function", (*POOL, "cause")
        )

    def forget_pool(self, environment: Key) -> None:
        for family in (self.pool_phases, self.pool_refusals, self.pool_retired, self.pool_crashes):
            family.remove_by_labels(dict(zip(POOL, (environment.name, environment.namespace), strict=True)))

    def forget(self, function: Key) -> None:
        for family in (self.cold_starts, self.errors, self.running, self.window_transitions, self.waited):
            family.remove(function.name, function.namespace)
        for labelled in (self.provisioning_loads, self.rollbacks, self.crashes):
            labelled.remove_by_labels(dict(zip(FUNCTION, (function.name, function.namespace), strict=True)))

    async def scrape(self, request: web.Request) -> web.Response:
        async with self._scraping:  # in a thread, since thousands of functions take a while to print
            body = await asyncio.to_thread(prometheus.generate_latest, self.registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
