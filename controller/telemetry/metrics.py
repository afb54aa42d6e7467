"""The controller's counters and histograms. Those that start with `fission_` or `http_` are Fission's."""

import asyncio
import contextlib

import prometheus_client as prometheus
from aiohttp import web

from controller.records import Key

FUNCTION = ("function_name", "function_namespace")
POOL = ("environment_name", "environment_namespace")
LATENCIES = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = prometheus.CollectorRegistry()
        self._scraping = asyncio.Lock()
        prometheus.ProcessCollector(registry=registry)
        self.cold_starts = prometheus.Counter(
            "fission_function_cold_starts_total", "Pods loaded with the function", FUNCTION, registry=registry
        )
        self.errors = prometheus.Counter(
            "fission_function_cold_start_errors_total", "Cold starts that failed", FUNCTION, registry=registry
        )
        self.running = prometheus.Histogram(
            "fission_function_running_seconds",
            "How long a pod held the function",
            FUNCTION,
            buckets=[2**power for power in range(16)],
            registry=registry,
        )
        self.provisioning_loads = prometheus.Counter(
            "fission_provisioned_eager_specializations_total",
            "Loads of provisioned pods",
            (*FUNCTION, "outcome"),
            registry=registry,
        )
        self.window_transitions = prometheus.Counter(
            "fission_provisioned_window_transitions_total",
            "Changes of the provisioned target",
            FUNCTION,
            registry=registry,
        )
        self.phases = prometheus.Histogram(
            "warmpool_cold_start_seconds",
            "Time to get a pod (wait) and to load it (load)",
            ["phase"],
            buckets=LATENCIES,
            registry=registry,
        )
        self.loaded_ahead = prometheus.Counter(
            "warmpool_pods_loaded_ahead_total",
            "Pods loaded with no caller waiting",
            ["reason"],
            registry=registry,
        )
        self.retired = prometheus.Counter(
            "warmpool_pods_retired_total", "Pods taken out of service", ["reason"], registry=registry
        )
        self.pool_phases = prometheus.Histogram(
            "warmpool_pool_delay_seconds",
            "What calls waited for: an idle pod (wait), its load (load), or a lease on a busy pod (queue)",
            (*POOL, "phase"),
            buckets=LATENCIES,
            registry=registry,
        )
        self.pool_refusals = prometheus.Counter(
            "warmpool_pool_refusals_total", "Calls that were refused", (*POOL, "cause"), registry=registry
        )
        self.pool_retired = prometheus.Counter(
            "warmpool_pool_retired_pods_total",
            "Pods taken out of service",
            (*POOL, "reason"),
            registry=registry,
        )
        self.pool_crashes = prometheus.Counter(
            "warmpool_pool_crashes_total",
            "Runtimes that ended under a function",
            (*POOL, "cause"),
            registry=registry,
        )

    def forget_pool(self, environment: Key) -> None:
        for family in (self.pool_phases, self.pool_refusals, self.pool_retired, self.pool_crashes):
            family.remove_by_labels(dict(zip(POOL, (environment.name, environment.namespace), strict=True)))

    def forget(self, function: Key) -> None:
        for family in (self.cold_starts, self.errors, self.running, self.window_transitions):
            with contextlib.suppress(KeyError):
                family.remove(function.name, function.namespace)
        for outcome in ("success", "error"):
            with contextlib.suppress(KeyError):
                self.provisioning_loads.remove(function.name, function.namespace, outcome)

    async def scrape(self, request: web.Request) -> web.Response:
        async with self._scraping:  # in a thread, since thousands of functions take a while to print
            body = await asyncio.to_thread(prometheus.generate_latest, self.registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
