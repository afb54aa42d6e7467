"""Takes note of what happens to functions and pods: in the log, in metrics, in Events, and for the status."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from controller import clock
from controller.caches import Caches
from controller.causes import OF_LOADS, Cause, RetireReason
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization
from controller.core.pod.state import PodState
from controller.core.pool.state import Need
from controller.core.state import Load
from controller.problem import Problem
from controller.records import Environment, Function, Key
from controller.records.failure import PodFailure
from controller.telemetry.events import Events
from controller.telemetry.metrics import Metrics
from shared import logs
from shared.protocol import Bytecode

log = logs.Log(__name__)

RECENT = 10
# Causes that get no Event, since the function's owner can do nothing about them
NOT_THE_OWNERS = {Cause.BUILDING, Cause.OVERLOAD, Cause.NO_LEADER, Cause.API_SERVER}


@dataclass(frozen=True, slots=True)
class ColdStart:
    at: float  # Unix time
    pod: str
    wait: float
    load: float
    need: Need


@dataclass(frozen=True, slots=True)
class Failure:
    at: float
    status: int
    cause: Cause
    message: str


@dataclass(slots=True)
class History:
    cold_starts: int = 0
    waited_for_pod: float = 0  # seconds, of all its callers together
    waited_for_load: float = 0
    waited_for_place: float = 0  # in a pod that was busy
    pod_seconds: float = 0  # of those that have retired
    bytecode: Bytecode = field(default_factory=Bytecode)
    recent: deque[ColdStart] = field(default_factory=lambda: deque(maxlen=RECENT))
    failure: Failure | None = None
    crashes: deque[PodFailure] = field(default_factory=lambda: deque(maxlen=RECENT))  # and timeouts


class Recorder:
    """Only a Function that exists has a history or series, so callers cannot make them grow."""

    def __init__(self, caches: Caches, metrics: Metrics) -> None:
        self.histories: dict[Key, History] = {}
        self._caches = caches
        self._metrics = metrics
        self._events = Events(caches.api)

    async def run(self) -> None:
        with (
            self._caches.functions.listening(self._on_function),
            self._caches.environments.listening(self._on_environment),
        ):
            await self._events.run()

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self.histories.pop(old.key, None)
            self._metrics.forget(old.key)

    def _on_environment(self, old: Environment | None, new: Environment | None) -> None:
        if old and not new:
            self._metrics.forget_pool(old.key)

    def _pool(self, environment: Key) -> tuple[str, str]:
        """Its labels. All Environments that do not exist share one series."""
        return (
            (environment.name, environment.namespace)
            if environment in self._caches.environments.items
            else ("", "")
        )

    def _history(self, key: Key, uid: str = "") -> History | None:
        if self._caches.function(key, uid) is None:
            return None
        return self.histories.get(key) or self.histories.setdefault(key, History())

    def loaded(self, load: Load, now: float, bytecode: Bytecode, *, awaited: bool) -> None:
        specialization = load.specialization
        key, pod = specialization.function.key, specialization.pod.observed.key.name
        wait, took = (
            specialization.began - load.waiter.since if load.waiter else 0,
            now - specialization.began,
        )
        self._count_provisioning(load, "success")
        if load.need is Need.CALLERS:
            log.info("cold start", function=str(key), pod=pod, wait=round(wait, 4), load=round(took, 4))
            for phase, seconds in (("wait", wait), ("load", took)):
                self._metrics.phases.labels(phase).observe(seconds)
                self._metrics.pool_phases.labels(*self._pool(load.environment.key), phase).observe(seconds)
        else:
            log.info("loaded ahead", function=str(key), pod=pod, reason=load.need, load=round(took, 4))
            self._metrics.loaded_ahead.labels(load.need).inc()
        if history := self._history(key, specialization.function.uid):
            history.cold_starts, history.failure, history.bytecode = (
                history.cold_starts + awaited,
                None,
                bytecode,
            )
            history.recent.append(ColdStart(time.time(), pod, wait, took, load.need))
            self._metrics.cold_starts.labels(key.name, key.namespace).inc(awaited)
            self._metrics.errors.labels(key.name, key.namespace)  # from zero, so that rate() sees the first

    def load_failed(self, load: Load, refusal: Problem) -> None:
        specialization = load.specialization
        self._count_provisioning(load, "error")
        log.warning("load failed", function=str(specialization.function.key), error=refusal.message)
        self._failed(specialization.function.key, refusal, counts=load.need is Need.CALLERS)

    def _count_provisioning(self, load: Load, outcome: str) -> None:
        key = load.inputs.function.key
        if load.need is Need.PROVISIONED and self._caches.function(key, load.inputs.function.uid):
            self._metrics.provisioning_loads.labels(key.name, key.namespace, outcome).inc()

    def waited(self, function: FunctionState, given: Specialization | None, since: float, now: float) -> None:
        """For a call that found no free pod. It may have been refused in the end, or have left."""
        spec, item = function.spec, given or next(iter(function.loading), None)
        queued = item.serving_since < since if item else not function.room
        if queued and given:
            self._metrics.pool_phases.labels(*self._pool(spec.environment), "queue").observe(now - since)
        if history := self._history(spec.key, spec.uid):
            self._metrics.waited.labels(spec.key.name, spec.key.namespace).inc(now - since)
            failed = function.wanted.evidence and function.wanted.evidence.since > since
            load_began = max(since, item.began if item else since if failed else now)
            if queued:
                history.waited_for_place += now - since
            else:
                history.waited_for_pod += load_began - since
                history.waited_for_load += now - load_began

    def crashed(self, function: Function, failure: PodFailure) -> None:
        log.warning(
            "call timed out" if failure.exit_code is None else "runtime crashed",
            function=str(function.key),
            error=failure.message,
        )
        if history := self._history(function.key, function.uid):
            history.crashes.append(failure)
            self._metrics.crashes.labels(function.key.name, function.key.namespace, failure.cause).inc()
        self._metrics.pool_crashes.labels(*self._pool(function.environment), failure.cause).inc()
        self._events.warn(function, failure.cause, failure.message)

    def rolled_back(self, function: FunctionState, problem: Problem) -> None:
        key, good = function.spec.key, function.wanted.digest
        message = (
            f"Revision {function.target.digest} of Function {key} has failed, and {good} serves: {problem}"
        )
        if self._caches.function(key, function.spec.uid):
            self._metrics.rollbacks.labels(key.name, key.namespace, problem.cause).inc()
        if self._events.warn(function.spec, problem.cause, message, reason="RolledBack"):
            log.warning("rolled back", function=str(key), error=problem.message)

    def refused(self, key: Key, refusal: Problem) -> None:
        if function := self._caches.function(key, ""):
            self._metrics.pool_refusals.labels(*self._pool(function.environment), refusal.cause).inc()
        counted = refusal.cause in OF_LOADS  # when the load failed
        if self._failed(key, refusal, counts=not counted and refusal.status != 429):
            log.warning("refused a call", function=str(key), status=refusal.status, error=refusal.message)

    def _failed(self, key: Key, refusal: Problem, *, counts: bool) -> bool:
        if not (history := self._history(key)):
            return False
        history.failure = Failure(time.time(), refusal.status, refusal.cause, str(refusal))
        if counts:
            self._metrics.errors.labels(key.name, key.namespace).inc()
        function = self._caches.functions.items[key]
        return refusal.cause not in NOT_THE_OWNERS and self._events.warn(
            function, refusal.cause, str(refusal)
        )

    def rollout_blocked(self, function: FunctionState, blocker: Problem) -> None:
        meanwhile = (
            "its outdated pods serve on"
            if function.outdated or function.rolled_back
            else "its new revision has no pod"
        )
        message = f"Function {function.spec.key} cannot be updated, and {meanwhile}: {blocker}"
        if blocker.cause not in NOT_THE_OWNERS and self._events.warn(
            function.spec, blocker.cause, message, reason="RolloutBlocked"
        ):
            log.warning("rollout is blocked", function=str(function.spec.key), error=blocker.message)

    def ignored(self, subject: Environment | Function, problems: Sequence[str]) -> None:
        """Names what it asks for in vain."""
        if problems and self._events.warn(subject, Cause.IGNORED_SETTING, "; ".join(problems)):
            log.warning("ignoring a setting", object=str(subject.key), error=problems[0])

    def provisioned_target_changed(self, key: Key) -> None:
        self._metrics.window_transitions.labels(key.name, key.namespace).inc()

    def obstructed(self, environment: Environment, problem: Problem) -> None:
        if self._events.warn(environment, problem.cause, problem.message):
            log.warning("pool cannot create pods", environment=str(environment.key), error=problem.message)

    def retired(self, pod: PodState, reason: RetireReason) -> None:
        if reason is RetireReason.DELETED and not pod.used:
            return  # a ReplicaSet's everyday work
        log.info("retiring a pod", pod=str(pod.observed.key), reason=reason)
        self._metrics.retired.labels(reason).inc()
        self._metrics.pool_retired.labels(*self._pool(pod.observed.environment), reason).inc()
        for specialization in pod.specializations if reason is not RetireReason.LOAD_FAILED else ():
            key = specialization.function.key
            if history := self._history(key, specialization.function.uid):
                seconds = clock.now() - specialization.began
                history.pod_seconds += 0 if pod.shared else seconds
                self._metrics.running.labels(key.name, key.namespace).observe(seconds)
