"""One leader's state, and the few moves that every kind of news comes down to."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from controller.causes import RetireReason
from controller.core.function_state import FunctionState, Waiter
from controller.core.pod_state import Phase, PodState, Specialization
from controller.core.pool import Pool
from controller.core.resolve import ResolvedFunction
from controller.records import Environment, Key, Loaded, Pod
from controller.settings import Settings
from shared import labels


class Effects(Protocol):
    """What decisions ask of the world. None of these may call back into the state before it returns."""

    def may_claim(self) -> bool: ...

    def load(
        self,
        specialization: Specialization,
        resolved: ResolvedFunction,
        environment: Environment,
        waiter: Waiter,
    ) -> None:
        """For the sake of `waiter`. Ends in `on_call.loaded` or `on_call.load_failed`."""

    def pod_changed(self, pod: PodState, delay: float = 0) -> None:
        """`pod_actions.next_action` may have something new to say."""

    def pool_changed(self, pool: Pool) -> None: ...

    def retired(self, pod: PodState, reason: RetireReason) -> None: ...


@dataclass(eq=False)
class LeaderState:
    settings: Settings
    term: str
    effects: Effects
    pods: dict[str, PodState] = field(default_factory=dict)  # by the pod's UID
    pools: dict[Key, Pool] = field(default_factory=dict)
    functions: dict[str, FunctionState] = field(default_factory=dict)  # by the Function's UID
    outdated: OrderedDict[Specialization, RetireReason] = field(
        default_factory=OrderedDict
    )  # serving until their turn
    cordoned: set[str] = field(default_factory=set)

    def pool(self, key: Key) -> Pool:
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
        for specialization in pod.specializations:
            specialization.on_change(specialization)
        self.effects.pod_changed(pod, delay)

    def room(self, function: FunctionState) -> int:
        """Remaining `concurrency`, capped by --max-loads."""
        pool = self.pools.get(function.spec.environment)
        limit = 1 if pool and pool.shared else function.spec.concurrency
        return max(0, min(limit - len(function.serving), self.settings.max_loads or limit))

    def shortfall(self, function: FunctionState) -> int:
        return function.shortfall(self.room(function)) if function.target else 0

    def reconcile(self, function: FunctionState, now: float) -> None:
        """Answers the waiters that can be answered, and asks for pods for the rest."""
        while function.free and (waiter := next((t for t in function.waiters if not t.fresh), None)):
            specialization = function.lend(waiter.caller, now)
            assert specialization
            del function.waiters[waiter]
            waiter.answer(specialization.record.address)
        if self.shortfall(function):
            pool = self.pool(function.spec.environment)
            pool.queue[function] = None
            self.dispatch(pool, now)
            if pool.queue:
                self.effects.pool_changed(pool)

    def dispatch(self, pool: Pool, now: float) -> None:
        """Hands out ready pods in turns, so that one function's burst cannot starve another."""
        while pool.queue and pool.ready and self.effects.may_claim():
            function, _ = pool.queue.popitem(last=False)
            if function.spec.environment == pool.key and self.shortfall(function):
                self._load(pool, function, now)
                if self.shortfall(function):
                    pool.queue[function] = None

    def _load(self, pool: Pool, function: FunctionState, now: float) -> None:
        assert function.target and pool.environment
        pod, spec = next(iter(pool.ready)), function.spec
        pod.take(shared=pool.shared)
        if not pod.shared:
            pool.demand = pool.demand.claimed(now)
        host = f"[{pod.host}]" if ":" in pod.host else pod.host
        record = Loaded(
            spec.key,
            spec.uid,
            spec.generation,
            function.target.revision,
            f"{host}:{labels.RUNTIME_PORT}",
            pod.observed.restarts,
            pod.shared,
        )
        waiter = next(islice(function.waiters, len(function.loading) * spec.requests_per_pod, None))
        specialization = self.install(pod, function, record, now)
        self.effects.load(specialization, function.target, pool.environment, waiter)

    def install(self, pod: PodState, function: FunctionState, record: Loaded, now: float) -> Specialization:
        """A new instance, counted as loading."""
        specialization = Specialization(
            pod, function.spec, record, began=now, last_used=now, on_change=function.index
        )
        previous = function.specializations.get(record.address)
        function.specializations[record.address] = specialization
        pod.add(specialization)
        function.index(specialization)
        if previous and previous.pod is pod:  # a shared pod gets newer code; the old requests still count
            specialization.take_over_leases(previous)
            pod.remove(previous)
        elif previous:  # its address has passed to this pod, so it is dead
            self.drain(previous.pod, RetireReason.DELETED, now, dead=True)
        return specialization

    def retire(self, specializations: list[Specialization], reason: RetireReason, now: float) -> None:
        """Stops lending them. A pod goes with its function, unless it is shared."""
        for specialization in specializations:
            if specialization.pod.shared:
                specialization.retire()
                self.effects.pod_changed(specialization.pod)
            else:
                self._start_draining(specialization.pod, reason, now)
        self.reconcile_functions(specializations, now)

    def drain(self, pod: PodState, reason: RetireReason, now: float, *, dead: bool = False) -> None:
        """Lets the pod's work finish, after which it is deleted. In a `dead` pod there is none."""
        self._start_draining(pod, reason, now)
        if dead:
            pod.mark_dead()
        self.reconcile_functions(pod.specializations, now)

    def _start_draining(self, pod: PodState, reason: RetireReason, now: float) -> None:
        if pod.phase in (Phase.DRAINING, Phase.GONE):
            return
        keep_until = 0.0
        if self.settings.data_plane and pod.specializations and (pod.observed.served or pod.observed.loaded):
            # Routers have been sending it requests without asking us.
            keep_until = now + min(max(next(iter(pod.specializations)).function.timeout, 30), 300)
        pod.drain(now + self.settings.drain_timeout, keep_until)
        self.effects.retired(pod, reason)

    def reconcile_functions(self, specializations: Iterable[Specialization], now: float) -> None:
        for uid in dict.fromkeys(item.function.uid for item in specializations):
            if function := self.functions.get(uid):
                self.reconcile(function, now)

    def forget(self, specialization: Specialization) -> None:
        """Drops a retired instance, and with it the way from an untap to its leases."""
        specialization.pod.remove(specialization)
        function = self.functions.get(specialization.function.uid)
        if function and function.specializations.get(specialization.record.address) is specialization:
            del function.specializations[specialization.record.address]
