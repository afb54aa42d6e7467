"""The real core on virtual time, with one pool that never runs dry. Pods start, load and go as it asks."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from controller.causes import RetireReason
from controller.core.events import call as call_events
from controller.core.events import load as load_events
from controller.core.events import pod as pod_events
from controller.core.events import pool as pool_events
from controller.core.events import spec as spec_events
from controller.core.events import time as time_events
from controller.core.function import keep_warm
from controller.core.function.state import FunctionState, Waiter
from controller.core.pod.specialization import Specialization
from controller.core.pod.state import PodState
from controller.core.pool.state import Need, Pool
from controller.core.resolve import Catalog
from controller.core.settle import settle
from controller.core.state import LeaderState, Load
from controller.problem import Problem
from controller.records import Environment, Function, Key, Package, Pod
from controller.records.failure import PodFailure
from controller.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

REFILL, LOAD = 2.0, 2.0  # seconds
ENVIRONMENT = Environment(Key("team", "python"), "python", poolsize=3, runtime_hash="runtime")
PACKAGE = Package(Key("team", "code"), archive={"url": "here"}, digest="code")


class VirtualLeader:
    """It is the state's `Effects`. Calls take no time, so a function needs only one pod."""

    def __init__(self, settings: Settings, functions: int) -> None:
        self.now = 0.0
        self.loads = dict.fromkeys(Need, 0)
        self.most_kept = 0
        self._state = LeaderState(settings, "term", self)
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._serial = itertools.count()
        self._pod_seconds = 0.0
        self._apply(spec_events.environment_seen, ENVIRONMENT)
        self._pool = self._state.pool(ENVIRONMENT.key)
        self._apply(pool_events.resize, self._pool, None)
        catalog = Catalog(settings, {ENVIRONMENT.key: ENVIRONMENT}, {PACKAGE.key: PACKAGE}, {}, {})
        model = Function(
            PACKAGE.key, "", environment=ENVIRONMENT.key, package=PACKAGE.key, requests_per_pod=9
        )
        specs = (replace(model, key=Key("team", f"f{n}"), uid=str(n)) for n in range(functions))
        self._functions = [
            self._apply(spec_events.function_seen, s, catalog.resolve(s), catalog) for s in specs
        ]
        for _ in range(ENVIRONMENT.poolsize):
            self._add_pod()
        self._later(0, self._sweep)

    @property
    def pod_seconds(self) -> float:
        """From each load until its pod has retired."""
        items = (item for pod in self._state.pods.values() if pod.active for item in pod.specializations)
        return self._pod_seconds + sum(self.now - item.began for item in items)

    def run_until(self, end: float) -> None:
        while self._due[0][0] <= end:
            self.now, _, action = heapq.heappop(self._due)
            action()
        self.now = end

    def call(self, number: int) -> None:
        function = self._functions[number]

        def end(address: str | Problem) -> None:
            assert isinstance(address, str), address
            self._later(0, partial(self._apply, call_events.release, function.spec.uid, address))

        if address := self._apply(call_events.lend, function.spec):
            end(address)
            return
        if function.loading and not function.waiters:  # a load ahead has come too late
            self.loads[Need.CALLERS] += 1
        if not self._pool.ready:
            self._add_pod()
        self._apply(call_events.wait, function, Waiter(end, self.now))

    def _apply(
        self, event: Callable[Concatenate[LeaderState, float, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        result = event(self._state, self.now, *args, **kwargs)
        settle(self._state, self.now)
        return result

    def _later(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + seconds, next(self._serial), action))

    def _sweep(self) -> None:
        for function in self._functions:
            if (
                self.now < function.last_used + function.idle_timeout
                or function.kept_warm
                or not function.serving
            ):
                keep_warm.appraise(function, self.now)  # all that its sweep would do, and far quicker
            else:
                self._apply(time_events.sweep_function, function)
        self._apply(time_events.functions_swept)
        beyond = (f for f in self._functions if f.serving and self.now > f.last_used + f.idle_timeout)
        self.most_kept = max(self.most_kept, sum(1 for _ in beyond))
        for turn in range(len(self._pool.queues[Need.KEEP_WARM])):
            self._later(REFILL + turn / self._state.settings.refresh_rate, self._load_ahead)
        self._later(self._state.settings.reaper_interval, self._sweep)

    def _load_ahead(self) -> None:
        while not self._pool.has_pod_for_background:
            self._add_pod()
        self._apply(time_events.background_turn)

    def _add_pod(self) -> None:
        name = str(next(self._serial))
        observed = Pod(Key("team", name), name, ENVIRONMENT.key, ENVIRONMENT.uid, runtime_hash="runtime")
        observed = replace(observed, stamp="stamp", ready=True, term="term", builtin_fetcher=False)
        self._apply(pod_events.seen, observed)
        self._apply(pod_events.held, self._state.pods[name], name)

    def holds_lease(self) -> bool:
        return True

    def load(self, load: Load) -> None:
        self.loads[load.need] += 1
        self._later(LOAD, partial(self._apply, load_events.succeeded, load))

    def retired(self, pod: PodState, reason: RetireReason) -> None:
        self._pod_seconds += sum(self.now - item.began for item in pod.specializations)
        self._later(0, partial(self._apply, pod_events.removed, pod.observed.uid))

    def pod_changed(self, pod: PodState, delay: float) -> None: ...

    def pool_changed(self, pool: Pool) -> None: ...

    def function_changed(self, function: FunctionState) -> None: ...

    def overdue(self, item: Specialization) -> None: ...

    def failed(self, function: FunctionState, failure: PodFailure) -> None: ...

    def rolled_back(self, function: FunctionState, problem: Problem) -> None: ...
