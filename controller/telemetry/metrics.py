"""The controller's Prometheus metrics. Those that start with `fission_` or `http_` are Fission's."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import prometheus_client as prometheus
from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.caches import Caches
from controller.core import readiness
from controller.core.function_state import FunctionState
from controller.core.state import LeaderState
from controller.kube import workqueue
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


class State(Collector):
    """Gauges that are read from copies of the caches and the leader's state, at the time of the scrape."""

    def __init__(self, caches: Caches, state: Callable[[], LeaderState | None]) -> None:
        self._caches = caches
        self._state = state

    def collect(self) -> Iterator[Metric]:
        healthy = GaugeMetricFamily(
            "warmpool_watch_healthy", "Whether the watch is open", labels=["resource"]
        )
        restarts = CounterMetricFamily("warmpool_watch_restarts", "Watches that failed", labels=["resource"])
        for informer in self._caches.all:
            healthy.add_metric([informer.resource.plural], informer.healthy)
            restarts.add_metric([informer.resource.plural], informer.restarts)
        state = self._state()
        leading = state is not None and state.may_claim
        yield from (
            healthy,
            restarts,
            GaugeMetricFamily("warmpool_leader", "Whether this one leads", leading),
        )
        yield _failing_reconciles()
        if state:
            yield from _pools(state)
            yield from self._functions(state)

    def _functions(self, state: LeaderState) -> Iterator[Metric]:
        functions = [
            f for f in list(state.functions.values()) if self._caches.function(f.spec.key, f.spec.uid)
        ]
        blocked = [readiness.rollout_blocker(state, function) is not None for function in functions]
        for name, text, values in (
            ("pods", "Pods that serve the function", [len(function.serving) for function in functions]),
            ("leases", "Leases on its pods", [function.leases for function in functions]),
            (
                "outdated_pods",
                "Pods that serve until they are replaced",
                [len(f.outdated) for f in functions],
            ),
            ("rollout_blocked", "Whether it cannot get the pods that a change calls for", blocked),
        ):
            yield _gauge(f"warmpool_function_{name}", text, functions, values)
        provisioned = [function for function in functions if function.spec.provisioning]
        targets, ready = [f.plan.target for f in provisioned], map(readiness.provisioned_pods, provisioned)
        yield _gauge(
            "fission_provisioned_target", "Provisioned pods that it should have now", provisioned, targets
        )
        yield _gauge("fission_provisioned_ready", "Those of them that it has", provisioned, ready)


def _failing_reconciles() -> Metric:
    family = GaugeMetricFamily(
        "warmpool_reconciles_failing",
        "Objects whose reconcile keeps failing",
        labels=["queue", "object_namespace"],
    )
    for place, count in Counter(
        (item.queue, item.namespace) for item in workqueue.persistent_failures()
    ).items():
        family.add_metric(place, count)
    return family


def _gauge(name: str, text: str, functions: list[FunctionState], values: Iterable[float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=FUNCTION)
    for function, value in zip(functions, values, strict=True):
        family.add_metric([function.spec.key.name, function.spec.key.namespace], value)
    return family


def _pools(state: LeaderState) -> Iterator[Metric]:
    pools = [pool for pool in list(state.pools.values()) if pool.environment]
    for name, text, values in (
        ("ready_pods", "Idle pods ready to be loaded", [len(pool.ready) for pool in pools]),
        ("wanted_pods", "The size of the pool", [pool.wanted for pool in pools]),
        ("waiting_calls", "Calls that wait for a pod", [pool.waiting for pool in pools]),
        ("refill_seconds", "Mean time for a new pod to be ready", [pool.refill for pool in pools]),
    ):
        family = GaugeMetricFamily(f"warmpool_pool_{name}", text, labels=POOL)
        for pool, value in zip(pools, values, strict=True):
            family.add_metric([pool.key.name, pool.key.namespace], value)
        yield family
