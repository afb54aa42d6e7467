"""One leader's state, and the few moves that every kind of news comes down to."""

from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from controller.core.function_state import FunctionState, Waiter
from controller.core.pod_state import Phase, PodState, Specialization, State
from controller.core.pool import Pool
from controller.core.resolve import Blocked, ResolvedFunction
from controller.records import Environment, Key, Loaded
from controller.settings import Settings
from shared import labels

# Most loads end sooner than this, and then one write records both the claim and the load.
CLAIM_DELAY = 0.05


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
        """`pod_actions.next_step` may have something new to say."""

    def pool_changed(self, pool: Pool) -> None: ...

    def retired(self, pod: PodState, reason: str) -> None: ...


@dataclass(eq=False)
class LeaderState:
    settings: Settings
    term: str
    effects: Effects
    pods: dict[str, PodState] = field(default_factory=dict)  # by the pod's UID
    pools: dict[Key, Pool] = field(default_factory=dict)
    functions: dict[str, FunctionState] = field(default_factory=dict)  # by the Function's UID
    outdated: OrderedDict[Specialization, str] = field(
        default_factory=OrderedDict
    )  # serving until their turn
    cordoned: set[str] = field(default_factory=set)

    def pool(self, key: Key) -> Pool:
        if key not in self.pools:
            self.pools[key] = Pool(key)
        return self.pools[key]

    def room(self, function: FunctionState) -> int:
        """How many of its pods may be loading at once, next to those that serve."""
        pool = self.pools.get(function.spec.environment)
        limit = 1 if pool and pool.shared else function.spec.concurrency
        return max(0, min(limit - len(function.serving), self.settings.max_loads or limit))

    def shortfall(self, function: FunctionState) -> int:
        return function.shortfall(self.room(function)) if function.target else 0

    def serve(self, function: FunctionState, now: float) -> None:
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
        pod.used, pod.shared = True, pool.shared
        if not pod.shared:
            pod.phase = Phase.TAKEN
            pool.refile(pod)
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
        self.effects.pod_changed(pod, CLAIM_DELAY)

    def install(self, pod: PodState, function: FunctionState, record: Loaded, now: float) -> Specialization:
        """A new instance, counted as loading."""
        specialization = Specialization(pod, function.spec, record, began=now, last_used=now)
        previous = function.specializations.get(record.address)
        function.specializations[record.address] = specialization
        pod.specializations.append(specialization)
        function.set_state(specialization, State.LOADING)
        if previous and previous.pod is pod:  # a shared pod gets newer code; the old requests still count
            specialization.leases = previous.leases
            pod.specializations.remove(previous)
        elif previous:  # its address has passed to this pod, so it is dead
            self.drain(previous.pod, "deleted", now, dead=True)
        return specialization

    def refuse(self, function: FunctionState, refusal: Blocked) -> None:
        while function.waiters:
            function.waiters.popitem(last=False)[0].answer(refusal)

    def retire(self, specializations: list[Specialization], reason: str, now: float) -> None:
        """Stops lending them. A pod goes with its function, unless it is shared."""
        for specialization in specializations:
            self._stop_lending(specialization)
        for specialization in specializations:
            if specialization.pod.shared:
                self.effects.pod_changed(specialization.pod)
            else:
                self.drain(specialization.pod, reason, now)
        self._replace(specializations, now)

    def drain(self, pod: PodState, reason: str, now: float, *, dead: bool = False) -> None:
        """Lets the pod's work finish, after which it is deleted. In a `dead` pod there is none."""
        if pod.phase is Phase.GONE:
            return
        if pod.phase is not Phase.DRAINING:
            pod.phase = Phase.DRAINING
            deadlines = [
                specialization.leases.last_deadline
                for specialization in pod.specializations
                if specialization.leases
            ]
            pod.drain_deadline = max([now + self.settings.drain_timeout, *deadlines])
            if (
                self.settings.data_plane
                and pod.specializations
                and (pod.observed.served or pod.observed.loaded)
            ):
                # Routers have been sending it requests without asking us.
                pod.keep_until = max(
                    pod.keep_until, now + min(max(pod.specializations[0].function.timeout, 30), 300)
                )
            self.effects.retired(pod, reason)
        if dead:
            pod.keep_until = pod.drain_deadline = 0
        if pool := self.pools.get(pod.observed.environment):
            pool.refile(pod)
        for specialization in pod.specializations:
            self._stop_lending(specialization)
        self.effects.pod_changed(pod)
        self._replace(list(pod.specializations), now)

    def _stop_lending(self, specialization: Specialization) -> None:
        self.outdated.pop(specialization, None)
        if function := self.functions.get(specialization.function.uid):
            function.set_state(specialization, State.RETIRED)

    def _replace(self, specializations: list[Specialization], now: float) -> None:
        for uid in dict.fromkeys(specialization.function.uid for specialization in specializations):
            if function := self.functions.get(uid):
                self.serve(function, now)

    def forget(self, specialization: Specialization) -> None:
        """Drops a retired instance, and with it the way from an untap to its leases."""
        specialization.pod.specializations.remove(specialization)
        function = self.functions.get(specialization.function.uid)
        if function and function.specializations.get(specialization.record.address) is specialization:
            del function.specializations[specialization.record.address]
