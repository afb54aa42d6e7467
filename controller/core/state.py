"""One leader's state, and the moves that every event comes down to: load a pod, lend it, retire it."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from controller.causes import Cause, RetireReason
from controller.core import demand
from controller.core.demand import Limits, Need
from controller.core.errors import Blocked
from controller.core.function_state import FunctionState, Waiter
from controller.core.nudges import Nudges
from controller.core.pod_state import Phase, PodState, Specialization
from controller.core.pool import Pool, best_pod
from controller.core.resolve import ResolvedFunction
from controller.records import Environment, Function, Key, Loaded, Pod
from controller.records.failure import PodFailure
from controller.settings import Settings
from shared import labels
from shared.sockets import host_port


@dataclass(frozen=True, slots=True)
class Load:
    specialization: Specialization
    resolved: ResolvedFunction
    environment: Environment  # the one that the pod was made for
    need: Need
    waiter: Waiter | None  # the call that it is for, if any


class Effects(Protocol):
    """What decisions ask of the world. None of these may change the state before it returns."""

    def holds_lease(self) -> bool:
        """Whether nobody else can be leading."""

    def load(self, load: Load) -> None:
        """Ends in `on_load.succeeded` or `on_load.failed`."""

    def pod_changed(self, pod: PodState, delay: float = 0) -> None:
        """`pod_actions.next_action` may have something new to say."""

    def pool_changed(self, pool: Pool) -> None: ...

    def function_changed(self, function: FunctionState) -> None:
        """`readiness.of` may have something new to say."""

    def crashed(self, function: FunctionState, failure: PodFailure) -> None: ...

    def retired(self, pod: PodState, reason: RetireReason) -> None: ...


@dataclass(eq=False)
class LeaderState:
    settings: Settings
    term: str
    effects: Effects
    pods: dict[str, PodState] = field(default_factory=dict)  # by the pod's UID
    pools: dict[Key, Pool] = field(default_factory=dict)
    functions: dict[str, FunctionState] = field(default_factory=dict)  # by the Function's UID
    # The UIDs in `functions` of a Function's versions: by its own UID, and then by the version's name
    versions: dict[str, dict[str, str]] = field(default_factory=dict)
    cordoned: dict[str, float] = field(default_factory=dict)  # node -> when we first saw it so
    namespace_uids: dict[str, str] = field(default_factory=dict)  # of those where pools run
    used_pods: dict[str, set[PodState]] = field(default_factory=dict)  # by their Environment's namespace
    failed_pods: dict[str, list[PodState]] = field(default_factory=dict)  # the latest, by namespace
    nudges: Nudges = field(default_factory=Nudges)
    stopping: bool = False

    @property
    def may_claim(self) -> bool:
        return self.effects.holds_lease() and not self.stopping

    def pod_key(self, uid: str) -> Key:
        return pod.observed.key if (pod := self.pods.get(uid)) else Key("", uid)

    def function_key(self, uid: str) -> Key:
        return self.functions[uid].spec.key if uid in self.functions else Key("", uid)

    def pool(self, key: Key) -> Pool:
        """Creates it if need be."""
        if key not in self.pools:
            self.pools[key] = Pool(key)
        return self.pools[key]

    def add_pod(self, observed: Pod, now: float) -> PodState:
        pinned = observed.node in self.cordoned and not (observed.ready or observed.claimed)
        pod = self.pods[observed.uid] = PodState(observed, now, pinned=pinned, on_change=self._pod_changed)
        return pod

    def _pod_changed(self, pod: PodState, delay: float) -> None:
        key = pod.observed.environment
        if pool := self.pools.get(key) if pod.phase is Phase.GONE else self.pool(key):
            was_member = pod in pool.members
            pool.index(pod)
            if (was_member or pod in pool.members or pool.environment is None) and not delay:
                self.effects.pool_changed(pool)
        self._count_used(pod)
        self.effects.pod_changed(pod, delay)

    def _count_used(self, pod: PodState) -> None:
        namespace = pod.observed.environment.namespace
        used = self.used_pods.setdefault(namespace, set())
        if (pod.used and pod.phase is not Phase.GONE) != (pod in used):
            used ^= {pod}
            if self.settings.namespace_pod_limit:
                self.namespace_changed(namespace)

    def pools_in(self, namespace: str) -> list[Pool]:
        return [pool for key, pool in self.pools.items() if key.namespace == namespace and pool.environment]

    def namespace_changed(self, namespace: str) -> None:
        """Its pools may have more or less room."""
        for pool in self.pools_in(namespace):
            self.effects.pool_changed(pool)

    def namespace_full(self, pool: Pool) -> Blocked | None:
        """A pool whose shared pod is in use needs no other for one more load."""
        limit, namespace = self.settings.namespace_pod_limit, pool.key.namespace
        if not limit or len(self.used_pods.get(namespace, ())) < limit or pool.has_shared_pod:
            return None
        message = f"namespace {namespace} has loaded all {limit} pods that --namespace-pod-limit allows"
        return Blocked(429, Cause.POD_LIMIT, message, retry_after=1)

    # Functions

    def function(self, spec: Function) -> FunctionState:
        """Creates it if need be."""
        if spec.uid not in self.functions:
            self.functions[spec.uid] = FunctionState(spec)
            if version := spec.version:
                self.versions.setdefault(version.function_uid, {})[version.name] = spec.uid
        return self.functions[spec.uid]

    def forget_function(self, function: FunctionState) -> None:
        spec, version = function.spec, function.spec.version
        del self.functions[spec.uid]
        if version and self.versions.get(version.function_uid, {}).get(version.name) == spec.uid:
            del self.versions[version.function_uid][version.name]
            if not self.versions[version.function_uid]:
                del self.versions[version.function_uid]

    def limits(self, function: FunctionState) -> Limits:
        pool = self.pools.get(function.spec.environment)
        pods = 1 if pool and pool.shared else function.spec.concurrency
        idle_timeout = (
            self.settings.idle_timeout if function.spec.idle_timeout is None else function.spec.idle_timeout
        )
        return Limits(pods, self.settings.max_loads or pods, max(idle_timeout, self.settings.reaper_interval))

    def dead_end(self, function: FunctionState, now: float) -> Blocked | None:
        """Why it is pointless for a caller to wait for one more pod, if it is."""
        if function.unresolved:
            return function.unresolved
        if function.backoff.paused(now, for_callers=True):
            return function.backoff.error
        pool = self.pools.get(function.spec.environment)
        return pool.refusal or self.namespace_full(pool) if pool else None

    def reconcile(self, function: FunctionState, now: float) -> None:
        """Takes a function one step towards its desired state. Call it after any event that concerns it."""
        self._retire_replaced(function, now)
        self._answer_waiters(function, now)
        if pool := self._enqueue(function, now):
            self.dispatch(pool, now)

    def reconcile_functions(self, specializations: Iterable[Specialization], now: float) -> None:
        for uid in dict.fromkeys(item.function.uid for item in specializations):
            self.reconcile(self.functions[uid], now)

    def _retire_replaced(self, function: FunctionState, now: float) -> None:
        for old, new in list(function.handovers.items()):
            # Once it is recorded, a new leader would adopt the new pod, and it is in the function's Service.
            # A shared pod is in no Service, and may have no room for the record.
            if (new.pod.shared or new.record in new.pod.observed.loaded) and new.pod.observed.ready:
                new.inherit_last_use(old.last_used)
                self._retire(old, function.outdated[old], now)
        if function.up_to_date >= self.limits(function).pods and not function.handovers:
            for item in list(function.outdated):  # it has all the pods that it may have without them
                self._retire(item, function.outdated[item], now)
        while function.pod_count > function.spec.concurrency:
            least_useful = min(function.outdated or function.serving, key=lambda item: item.last_used)
            self._retire(least_useful, RetireReason.FUNCTION_CHANGED, now)
        # It may have been edited to fewer pods than it had.
        del function.vacancies[
            : max(0, len(function.vacancies) + function.pod_count - self.limits(function).pods)
        ]

    def _answer_waiters(self, function: FunctionState, now: float) -> None:
        while function.can_lend and (waiter := next((w for w in function.waiters if not w.fresh), None)):
            specialization = function.lend(waiter.caller, now)
            assert specialization
            del function.waiters[waiter]
            waiter.answer(specialization.record.address)
        if function.waiters and not function.loading and (refusal := self.dead_end(function, now)):
            function.refuse_waiters(refusal, only_fresh=function.can_lend_later)

    def _enqueue(self, function: FunctionState, now: float) -> Pool | None:
        """Tells the function's pool what it lacks. Gives that pool, if it lacks anything."""
        key, shortfall = function.spec.environment, demand.shortfall(function, self.limits(function), now)
        pool = self.pool(key) if shortfall else self.pools.get(key)
        if (
            pool
            and pool.enqueue(function, shortfall)
            and not (shortfall and self._can_load_now(pool, shortfall.need))
        ):
            self.effects.pool_changed(pool)
        return pool if shortfall else None

    # Loads

    def dispatch(self, pool: Pool, now: float) -> None:
        """Hands out ready pods in turns, so that one function's burst cannot starve another."""
        for need in (Need.CALLERS, Need.REDEPLOY):
            while pool.queues[need] and self._can_load_now(pool, need):
                self._load_next(pool, need, now)

    def _can_load_now(self, pool: Pool, need: Need) -> bool:
        # Until it is called, an edited function may not take the half of the stock that other callers need.
        reserved = math.ceil(pool.stock / 2) if need is Need.REDEPLOY and not pool.shared else 0
        return not need.background and len(self.loadable(pool)) > reserved

    def loadable(self, pool: Pool) -> Collection[PodState]:
        """The ready pods that we may load now."""
        if self.stopping or self.namespace_full(pool):
            return ()
        return pool.ready if self.may_claim else [pod for pod in pool.ready if pod.guarded_by_fetcher]

    def start_background_load(self, now: float) -> None:
        """One, in the namespace whose turn is the longest ago, for the most urgent need there."""
        turns: dict[str, float] = {}
        for key, pool in self.pools.items():
            turns[key.namespace] = max(turns.get(key.namespace, 0), pool.background_at)
        candidates = [
            ((turns[key.namespace], urgency, pool.background_at), pool, need)
            for key, pool in self.pools.items()
            if pool.has_pod_for_background and not self.namespace_full(pool)
            for urgency, need in enumerate(Need)
            if need.background and pool.queues[need]
        ]
        if candidates and self.may_claim:  # without the API server, callers need every pod that is left
            _, pool, need = min(candidates, key=lambda candidate: candidate[0])
            pool.background_at = now
            self._load_next(pool, need, now)
            self.effects.pool_changed(pool)

    def _load_next(self, pool: Pool, need: Need, now: float) -> None:
        function, _ = pool.queues[need].popitem(last=False)
        shortfall = demand.shortfall(function, self.limits(function), now)
        if shortfall and shortfall.need is need:
            self._load(pool, function, need, now)
        self._enqueue(function, now)

    def _load(self, pool: Pool, function: FunctionState, need: Need, now: float) -> None:
        spec, target = function.spec, function.target
        assert target
        pod = best_pod(self.loadable(pool), target.package)
        assert pod.environment
        pod.take()
        address, restarts = host_port(pod.host, labels.RUNTIME_PORT), pod.observed.restarts
        record = Loaded(spec.key, spec.uid, spec.generation, target.revision, address, restarts, pod.shared)
        waiter = next(islice(function.waiters, len(function.loading) * spec.requests_per_pod, None), None)
        if not (pod.shared or need.background):
            pool.demand, function.cold_started_at = pool.demand.claimed(now), now
            pool.bursts.note(waiter.since if waiter else now, pool.refill)
        specialization = self.install(pod, function, record, now)
        specialization.confirm(target)
        self.effects.load(Load(specialization, target, pod.environment, need, waiter))

    def install(self, pod: PodState, function: FunctionState, record: Loaded, now: float) -> Specialization:
        """Adds a specialization, which starts out as loading."""
        previous = function.by_address.get(record.address)
        if previous and previous.pod is not pod:  # its address has passed to this pod, so it is dead
            self._start_draining(previous.pod, RetireReason.DELETED, now)
            previous.pod.mark_dead()
        specialization = Specialization(pod, function.spec, record, record.revision, now, function.index)
        pod.add(specialization)
        function.index(specialization)
        return specialization

    # Retirement

    def retire(self, specializations: list[Specialization], reason: RetireReason, now: float) -> None:
        """Stops lending them. A pod goes with its function, unless it is shared."""
        for specialization in specializations:
            self._retire(specialization, reason, now)
        self.reconcile_functions(specializations, now)

    def drain(self, pod: PodState, reason: RetireReason, now: float, *, dead: bool = False) -> None:
        """Lets the pod's work finish, after which it is deleted. In a `dead` pod there is none."""
        self._start_draining(pod, reason, now)
        if dead:
            pod.mark_dead()
        self.reconcile_functions(pod.specializations, now)

    def _retire(self, specialization: Specialization, reason: RetireReason, now: float) -> None:
        if specialization.pod.shared:
            specialization.retire()
            self.effects.pod_changed(specialization.pod)
        else:
            self._start_draining(specialization.pod, reason, now)

    def _start_draining(self, pod: PodState, reason: RetireReason, now: float) -> None:
        if pod.phase in (Phase.DRAINING, Phase.GONE):
            return
        keep_until = 0.0
        if self.settings.data_plane and pod.specializations and (pod.observed.served or pod.observed.loaded):
            # Routers have been sending it requests without asking us.
            keep_until = now + min(max(next(iter(pod.specializations)).function.timeout, 30), 300)
        pod.drain(now + self.settings.drain_timeout, keep_until)
        self.effects.retired(pod, reason)
