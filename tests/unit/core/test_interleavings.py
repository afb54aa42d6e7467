"""Drives the decisions through random interleavings, and checks the invariants after each step."""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from controller.core import demand, on_call, on_pod, on_pool, on_spec
from controller.core.errors import Missing
from controller.core.pod_state import Phase, State
from controller.core.rollout import Rollout, Stage
from controller.records import Function, Key, SocketEvent
from tests.unit.core.world import ENVIRONMENT, FUNCTION, POOL, World

RUNS, STEPS = 40, 120  # for each seed
DRAIN_TIMEOUT = 300
RULES, INVARIANTS = [], []

pick, booleans = range(64), (False, True)
LIMITS = {
    "concurrency": (1, 2, 3),
    "requests_per_pod": (1, 2, 3),
    "once_only": (False, False, False, False, True),
    "retain_pods": (0, 1),
    "queue": (0, 2),
    "idle_timeout": (0, 20, None),
    "rollout": ("immediate", "safe"),
}
limits = [dict(zip(LIMITS, values, strict=True)) for values in itertools.product(*LIMITS.values())]


def rule(weight=1, when=lambda self: True, **choices):
    """A step that may be taken `when` that holds, with one of the `choices` for each argument."""

    def register(method):
        RULES.extend([(method, when, choices)] * weight)
        return method

    return register


def invariant(method):
    INVARIANTS.append(method)


def one(items, number):
    items = list(items)
    return items[number % len(items)]


@dataclass(eq=False)
class Lease:
    function: Function
    address: str
    pod: str
    until: float


@dataclass
class Contents:
    """What a load really put into a pod."""

    entrypoint: str
    restarts: int
    restarts_reported: int  # by the watch, when the load began


class Interleavings:
    def __init__(self, shared, data_plane, a, b):
        environment = replace(ENVIRONMENT, poolsize=2, shared=shared)
        self.world = World(
            environment, function_services=data_plane, max_loads=2, drain_timeout=DRAIN_TIMEOUT
        )
        self.world.deleting, self.world.retiring = self.check_deletion, self.check_retirement
        self.holds = {}  # (pod UID, function UID) -> Contents
        self.serial = itertools.count(1)
        self.waiting, self.leases, self.orphaned, self.sockets = 0, [], [], {}
        for name, fields in (("a", a), ("b", b)):
            self.store(replace(FUNCTION, key=Key("ns", name), uid=f"{name}-0"), fields)
        for _ in range(3):
            self.world.add_pod()
        self.world.settle()

    @property
    def state(self):
        return self.world.state

    @property
    def waiters(self):
        return [
            (function, waiter) for function in self.state.functions.values() for waiter in function.waiters
        ]

    def store(self, function, fields):
        self.world.store(function, **fields | ({"requests_per_pod": 1} if fields.get("once_only") else {}))

    # Callers

    @rule(6, which=pick, fresh=[False, False, True], count=range(1, 5))
    def call(self, which, fresh, count):
        uid = one(self.world.functions, which)

        def answer(outcome):
            self.waiting -= 1
            if isinstance(outcome, str):
                self.granted(uid, outcome)

        for _ in range(count):
            self.waiting += 1
            self.world.call(uid, fresh=fresh, answer=answer)

    def granted(self, uid, address):
        world, function = self.world, self.world.functions[uid]
        (pod,) = (pod.observed for pod in self.state.pods.values() if address == f"{pod.observed.ip}:8888")
        contents = self.holds[pod.uid, uid]  # so one whose load failed gets no call
        assert pod.ready and pod.stamp and not pod.terminating and pod.restarts <= contents.restarts
        assert function.rollout == "safe" or contents.entrypoint == function.entrypoint
        self.leases.append(Lease(function, address, pod.uid, world.now + function.timeout))
        out = [lease for lease in self.leases if lease.function.uid == uid and self.is_running(lease)]
        assert len(out) <= function.concurrency * function.requests_per_pod
        assert sum(lease.pod == pod.uid for lease in out) <= function.requests_per_pod

    def is_running(self, lease):
        """Not if its pod has gone, as it may while its lease is still being tapped."""
        return lease.pod in self.world.pods

    @rule(when=lambda self: self.waiters, which=pick)
    def caller_leaves(self, which):
        self.waiting -= 1
        on_call.cancel(self.state, *one(self.waiters, which), self.world.now)

    @rule(4, when=lambda self: self.leases, which=pick)
    def untap(self, which):
        self.leases.remove(lease := one(self.leases, which))
        on_call.release(self.state, lease.function.uid, lease.address, self.world.now)

    @rule(when=lambda self: self.leases, which=pick)
    def tap(self, which):
        lease = one(self.leases, which)
        if on_call.tap(self.state, lease.function.uid, lease.address, self.world.now):
            lease.until = self.world.now + lease.function.timeout

    # Fetchers, the watch and the pod reconciler

    @rule(8, when=lambda self: self.world.loads, which=pick, status=[200, 200, 200, 200, 422, 502])
    def load_ends(self, which, status):
        world = self.world
        load = one(world.loads, which)
        pod, function = world.pods.get(load.specialization.pod.observed.uid), load.resolved.function
        if pod and status == 200 and load.specialization.state is State.LOADING:
            self.holds[pod.uid, function.uid] = Contents(
                function.entrypoint, pod.restarts, load.specialization.record.restarts
            )
        world.end_load(load, status if pod else 502)

    @rule(
        4,
        when=lambda self: self.world.events,
    )
    def watch_delivers(self):
        self.world.deliver()

    @rule(6, when=lambda self: self.world.dirty and self.world.claiming, which=pick, reply=booleans)
    def reconciler_runs(self, which, reply):
        self.world.step(one(self.world.dirty, which), reply=reply)

    @rule(
        4,
        when=lambda self: self.world.claiming,
    )
    def everything_lands(self):
        self.world.settle()

    def check_deletion(self, uid):
        pod, now = self.world.pods.get(uid), self.world.now
        held = [contents for (where, _), contents in self.holds.items() if where == uid]
        if not pod or any(pod.restarts > contents.restarts_reported for contents in held):
            return  # its runtime has restarted: after the load, for all that a leader can tell
        if now >= self.world.retirements[uid][1] + DRAIN_TIMEOUT:
            return  # taps and websockets keep a pod no longer than this
        assert uid not in self.sockets
        running = [
            lease for lease in (*self.leases, *self.orphaned) if lease.pod == uid and now < lease.until
        ]
        assert not running, self.world.retirements[uid]

    def check_retirement(self, pod, reason):
        """Load first, retire second."""
        for item in pod.specializations:
            outdated = reason in ("refreshed", "environment-changed", "cordoned")
            if outdated and item.state is State.SERVING:
                others = (other for other in self.state.pods.values() if other is not pod and other.active)
                assert any(
                    record.uid == item.function.uid for other in others for record in other.observed.loaded
                )

    # Pods

    @rule(5, ready=booleans, stamp=["stamp", "stamp", "stamp", ""])
    def pod_appears(self, ready, stamp):
        self.world.add_pod(ready=ready, stamp=stamp)

    @rule(
        when=lambda self: self.world.pods,
        which=pick,
        what=["flips", "flips", "restarts", "is deleted", "is cordoned"],
    )
    def pod_suffers(self, which, what):
        pod = one(self.world.pods.values(), which)
        if what == "flips":
            self.world.change(pod.uid, ready=not pod.ready)
        elif what == "restarts":
            self.world.change(pod.uid, restarts=pod.restarts + 1)
        elif what == "is deleted":
            self.world.remove(pod.uid)
            self.leases = [lease for lease in self.leases if lease.pod != pod.uid]
        else:
            self.world.change(pod.uid, node="cordoned")
            self.world.cordon("cordoned")

    @rule(when=lambda self: self.leases, which=pick, opened=booleans)
    def websocket(self, which, opened):
        if pod := self.state.pods.get(one(self.leases, which).pod):
            reason = SocketEvent.OPENED if opened else SocketEvent.CLOSED
            on_pod.socket_event(
                pod, SocketEvent(pod.observed.key, pod.observed.uid, reason, next(self.serial))
            )
            self.sockets.pop(pod.observed.uid, None)
            if opened:
                self.sockets[pod.observed.uid] = None

    # Owners and operators

    @rule(2, which=pick, fields=limits, entrypoint=["a", "a", "b"])
    def function_changes(self, which, fields, entrypoint):
        self.store(one(self.world.functions.values(), which), fields | {"entrypoint": entrypoint})

    @rule(2, secret=["one", "one", "two", "two", "three", None])
    def secret_changes(self, secret):
        self.world.secret = secret
        self.world.sync_all()

    @rule()
    def node_is_uncordoned(self):
        self.world.cordon()

    @rule(which=pick)
    def function_is_made_again(self, which):
        function = self.delete(one(self.world.functions, which))
        self.store(replace(function, uid=f"{function.key.name}-{next(self.serial)}"), {})

    def delete(self, uid):
        spec = self.world.functions.pop(uid)
        if function := self.state.functions.get(uid):
            on_spec.function_gone(self.state, function, Missing("Function", spec.key), self.world.now)
        return spec

    @rule(when=lambda self: self.world.claiming, size=range(4), roll=booleans)
    def pool_shrinks_or_rolls(self, size, roll):
        """Once the pool is settled, its ReplicaSets delete what they please."""
        world, pool = self.world, self.state.pool(POOL)
        runtime = f"runtime-{next(self.serial)}" if roll else world.environment.runtime_hash
        world.edit_environment(poolsize=size, runtime_hash=runtime)
        for _ in range(2):
            on_pool.set_rollout(self.state, pool, Rollout(Stage.WITHDRAWING))
            on_pool.withdraw(pool)
            world.settle()
        assert on_pool.cleared(pool)
        for pod in list(world.pods.values()):
            if not pod.claimed and (pod.template_hash != runtime or pod.low_deletion_cost):
                assert not world.asked[pod.uid]
                world.remove(pod.uid)
        on_pool.set_rollout(self.state, pool, Rollout())
        on_pool.remove_surplus(self.state, pool, world.now)

    # Time and leadership

    @rule(5, seconds=[0.2, 0.2, 0.2, 0.2, 1, 1, 6, 31, 70, 130, 700])
    def time_passes(self, seconds):
        world = self.world
        self.leases = [lease for lease in self.leases if lease.until > world.now + seconds]
        world.pass_time(seconds)

    @rule(2, valid=[True, True, True, False])
    def lease_lapses_or_is_renewed(self, valid):
        self.world.claiming = valid
        self.state.dispatch(self.state.pool(POOL), self.world.now)

    @rule(able=[True, True, False])
    def fetchers_answer_or_not(self, able):
        self.world.fetchers_can_fence = able

    @rule(clean=booleans)
    def leader_changes(self, clean):
        world = self.world
        if clean and world.claiming:
            self.state.stopping = True
            for uid in list(self.state.pods):
                world.step(uid, parting=True)
        # The successor knows of these requests only that they end within their function's timeout.
        for lease in self.leases:
            self.orphaned.append(replace(lease, until=min(lease.until, world.now + lease.function.timeout)))
        self.leases, self.waiting = [], 0
        self.sockets = {uid: None for uid in self.sockets if uid in world.pods and world.pods[uid].websocket}
        world.lead()

    @invariant
    def no_pod_is_loaded_twice(self):
        assert self.world.environment.shared or max(self.world.asked.values(), default=0) <= 1

    @invariant
    def no_function_exceeds_its_concurrency(self):
        for function in self.state.functions.values():
            serving = [item for item in function.specializations if item.state is State.SERVING]
            replaced = set(function.handovers)
            assert len(serving) - len(replaced) <= function.spec.concurrency

    @invariant
    def the_indexes_follow(self):
        for function in self.state.functions.values():
            items = function.specializations
            assert set(function.free) == {item for item in items if item.lendable}
            assert set(function.outdated) == {
                item for item in function.serving if function.why_outdated(item) and not item.spent
            }
            assert function.leases == sum(len(item.leases) for item in items)

    @invariant
    def nobody_waits_for_what_is_there(self):
        pool = self.world.pool
        assert len(self.waiters) == self.waiting  # so each is answered once
        for function in self.state.functions.values():
            assert not (function.can_lend and any(not waiter.fresh for waiter in function.waiters))
            lacking = demand.shortfall(function, self.state.limits(function), self.world.now)
            if lacking and lacking.need is demand.Need.CALLERS:
                assert function in pool.queues[lacking.need] and not self.state.loadable(pool)

    @invariant
    def only_held_pods_are_on_offer(self):
        for pod in self.state.pool(POOL).ready:
            assert (
                pod.phase in (Phase.HELD, Phase.SHARED)
                and pod.observed.term == self.state.term
                and pod.observed.stamp
            )

    def converge(self):
        """Given pods and loads that work, no outdated pod is left and no trial load is due."""
        world = self.world
        world.claiming, world.secret = True, "last"
        world.sync_all()
        self.pool_shrinks_or_rolls(1, roll=True)
        for _ in range(20):
            world.fill_pool()
            self.time_passes(0.2)
            while world.loads:
                self.load_ends(0, 200)
        world.settle()
        for function in self.state.functions.values():
            assert not function.outdated
            assert function.backoff.error or not function.needs_trial  # which then waits out its pause

    def teardown(self):
        """Nothing leaks: without its functions, only a pool's own pods are left."""
        world = self.world
        world.claiming = True
        for uid in list(world.functions):
            self.delete(uid)
        self.pool_shrinks_or_rolls(0, roll=False)
        for _ in range(3):
            world.settle()
            self.time_passes(700)
        world.settle()
        assert not self.waiters
        assert self.state.pods.keys() == world.pods.keys()
        assert not any(function.specializations for function in self.state.functions.values())
        for pod in world.pods.values():
            assert not pod.loaded
            assert world.environment.shared or not (pod.claimed or world.asked[pod.uid])


@pytest.mark.parametrize("seed", range(10))
def test_the_invariants_hold_after_every_step(seed):
    choose, granted = random.Random(seed).choice, 0
    for _ in range(RUNS):
        trail = [(choose([False, False, False, True]), choose(booleans), choose(limits), choose(limits))]
        machine, enabled = Interleavings(*trail[0]), [item for item in RULES if choose(range(8))]
        try:
            for _ in range(STEPS):
                method, _, choices = choose([item for item in enabled if item[1](machine)])
                arguments = {name: choose(values) for name, values in choices.items()}
                trail.append((method.__name__, arguments))
                method(machine, **arguments)
                for check in INVARIANTS:
                    check(machine)
            machine.converge()
            machine.teardown()
        except Exception as error:
            error.add_note("\n".join(map(str, trail)))
            raise
        granted += len(machine.holds)
    assert granted > RUNS  # or the runs would prove little
