"""The metrics that are read from the controller's state at the time of a scrape."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller import clock
from controller.caches import Caches
from controller.core.function import problems, status
from controller.core.function.state import FunctionState
from controller.core.state import LeaderState
from controller.kube import workqueue
from controller.telemetry import costs
from controller.telemetry.metrics import FUNCTION, POOL


class Gauges(Collector):
    """It works on copies, since a scrape runs on another thread."""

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
            yield from _costs(state)
            yield from self._functions(state)

    def _functions(self, state: LeaderState) -> Iterator[Metric]:
        functions = [
            f for f in list(state.functions.values()) if self._caches.function(f.spec.key, f.spec.uid)
        ]
        blocked = [problems.for_rollout(function, clock.now()) is not None for function in functions]
        rolled_back = [function.rolled_back and not function.unresolved for function in functions]
        for name, text, values in (
            ("pods", "Pods that serve the function", [len(function.serving) for function in functions]),
            ("leases", "Leases on its pods", [function.leases for function in functions]),
            (
                "outdated_pods",
                "Pods that serve until they are replaced",
                [len(f.outdated) for f in functions],
            ),
            ("rolled_back", "Whether its last good revision stands in for one that has failed", rolled_back),
            ("rollout_blocked", "Whether it cannot get the pods that a change calls for", blocked),
        ):
            yield _gauge(f"warmpool_function_{name}", text, functions, values)
        provisioned = [function for function in functions if function.spec.provisioning]
        targets, ready = [f.plan.target for f in provisioned], map(status.provisioned_pods, provisioned)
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
    counts = Counter({("pools", ""): 0})  # so that the series exists while all is well
    counts.update((item.queue, item.namespace) for item in workqueue.persistent_failures())
    for place, count in counts.items():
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
        ("waiting_calls", "Calls that wait for a pod", [state.waiting_calls(pool) for pool in pools]),
        ("refill_seconds", "Mean time for a new pod to be ready", [pool.refill for pool in pools]),
    ):
        family = GaugeMetricFamily(f"warmpool_pool_{name}", text, labels=POOL)
        for pool, value in zip(pools, values, strict=True):
            family.add_metric([pool.key.name, pool.key.namespace], value)
        yield family


def _costs(state: LeaderState) -> Iterator[Metric]:
    def family(name: str, text: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"warmpool_pool_{name}", text, labels=(*POOL, *more))

    cpu = family("reserved_cpu_cores", "CPU that its pods request", "use")
    memory = family("reserved_memory_bytes", "Memory that its pods request", "use")
    suited = family("largest_burst_pods", "Most cold starts within one refill time, over the last day")
    reserved = costs.reserved(state)
    for key, pool in list(state.pools.items()):
        if pool.environment:
            suited.add_metric([key.name, key.namespace], pool.bursts.largest(clock.now()))
            for use, total in reserved[key].items():
                cpu.add_metric([key.name, key.namespace, use], total.millicores / 1000)
                memory.add_metric([key.name, key.namespace, use], total.memory)
    yield from (cpu, memory, suited)
