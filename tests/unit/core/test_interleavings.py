"""Drives the decisions through random interleavings, and checks the invariants after each step."""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from controller.causes import Cause
from controller.core import on_call, on_pod, on_pool, on_spec, reaper
from controller.core.errors import Blocked, Missing
from controller.core.function_state import Waiter
from controller.core.pod_state import Phase, State
from controller.core.resolve import ResolvedFunction
from controller.core.rollout import Rollout, Stage
from controller.records import Environment, Function, Key, Package, SocketEvent
from tests.unit.core.world import POOL, World

RUNS, STEPS = 40, 120  # for each seed
DRAIN_TIMEOUT = 300
RULES, INVARIANTS = [], []

pick, booleans = range(64), (False, True)
limits = [
    dict(
        zip(
            ("concurrency", "requests_per_pod", "once_only", "retain_pods", "queue", "idle_timeout"),
            values,
            strict=True,
        )
    )
    for values in itertools.product(
        (1, 2, 3), (1, 2, 3), (False, False, False, True), (0, 1), (0, 2), (0, 20, None)
    )
]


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


class Interleavings:
    def __init__(self, shared, data_plane, a, b):
        environment = Environment(POOL, "env", poolsize=2, shared=shared, runtime_hash="runtime-0")
        self.world = World(
            environment, function_services=data_plane, max_loads=2, drain_timeout=DRAIN_TIMEOUT
        )
        self.world.deleting = self.check_deletion
        self.holds = {}  # (pod UID, function UID) -> (generation, restarts)
        self.serial = itertools.count(1)
        self.revisions, self.waiters, self.leases, self.orphaned, self.sockets = {}, {}, [], [], {}
        for name, fields in (("a", a), ("b", b)):
            self.store(Function(Key("ns", name), f"{name}-0", environment=POOL), fields)
        for _ in range(3):
            self.world.add_pod()
        self.world.settle()

    @property
    def state(self):
        return self.world.state

    def store(self, function, fields):
        fields = fields | ({"requests_per_pod": 1} if fields.get("once_only") else {})
        self.world.functions[function.uid] = replace(function, generation=function.generation + 1, **fields)
        self.revise(function.uid)

    def revise(self, uid):
        self.revisions[uid] = f"revision-{next(self.serial)}"
        if uid in self.state.functions:
            on_spec.function_resolved(self.state, self.resolve(uid), self.world.now)

    def resolve(self, uid):
        return ResolvedFunction(self.world.functions[uid], Package(Key("ns", "package")), self.revisions[uid])

    # Callers

    @rule(6, which=pick, fresh=[False, False, True], count=range(1, 5))
    def call(self, which, fresh, count):
        function = one(self.world.functions.values(), which)
        for _ in range(count):
            if not fresh and (address := on_call.lend(self.state, function, self.world.now)):
                self.granted(function.uid, address)
            else:
                self.wait(function, fresh)

    def wait(self, function, fresh):
        def answer(outcome):
            del self.waiters[waiter]  # so a second answer fails
            if isinstance(outcome, str):
                self.granted(function.uid, outcome)

        waiter = Waiter(answer, self.world.now, fresh)
        self.waiters[waiter] = function
        try:
            on_call.wait(self.state, self.resolve(function.uid), waiter, self.world.now)
        except Blocked:
            del self.waiters[waiter]

    def granted(self, uid, address):
        world, function = self.world, self.world.functions[uid]
        (observed,) = (
            pod.observed for pod in self.state.pods.values() if address == f"{pod.observed.ip}:8888"
        )
        generation, restarts = self.holds[observed.uid, uid]
        assert observed.ready and observed.stamp and not observed.terminating
        assert generation == function.generation and observed.restarts <= restarts
        self.leases.append(Lease(function, address, observed.uid, world.now + function.timeout))
        held = [lease for lease in self.leases if (lease.pod, lease.function.uid) == (observed.uid, uid)]
        assert len(held) <= function.requests_per_pod

    @rule(when=lambda self: self.waiters, which=pick)
    def caller_leaves(self, which):
        waiter = one(self.waiters, which)
        on_call.cancel(self.state, self.waiters.pop(waiter), waiter)

    @rule(4, when=lambda self: self.leases, which=pick)
    def untap(self, which):
        self.leases.remove(lease := one(self.leases, which))
        on_call.release(self.state, lease.function.uid, lease.address, self.world.now)

    @rule(when=lambda self: self.leases, which=pick)
    def tap(self, which):
        lease = one(self.leases, which)
        if on_call.tap(self.state, lease.function.uid, lease.address, self.world.now):
            lease.until = self.world.now + lease.function.timeout

    # Fetchers, the watch and the writer

    @rule(8, when=lambda self: self.world.loads, which=pick, status=[200, 200, 200, 200, 422, 502])
    def load_ends(self, which, status):
        world = self.world
        world.loads.remove(specialization := one(world.loads, which))
        pod = world.pods.get(specialization.pod.observed.uid)
        if pod and status == 200:
            if specialization.state is State.LOADING:
                self.holds[pod.uid, specialization.function.uid] = (
                    specialization.function.generation,
                    pod.restarts,
                )
            on_call.loaded(self.state, specialization, world.now)
        else:
            on_call.load_failed(
                self.state, specialization, Blocked(status if pod else 502, Cause.LOAD_FAILED, ""), world.now
            )

    @rule(
        4,
        when=lambda self: self.world.events,
    )
    def watch_delivers(self):
        self.world.deliver()

    @rule(6, when=lambda self: self.world.dirty and self.world.claiming, which=pick, reply=booleans)
    def writer_steps(self, which, reply):
        self.world.step(one(self.world.dirty, which), reply=reply)

    @rule(
        4,
        when=lambda self: self.world.claiming,
    )
    def everything_lands(self):
        self.world.settle()

    def check_deletion(self, uid):
        pod, now = self.world.pods.get(uid), self.world.now
        if not pod or any(pod.restarts > held[1] for key, held in self.holds.items() if key[0] == uid):
            return  # nothing runs in it any more
        if pod.restarts and self.world.retirements[uid][0] == "restarted":
            return  # a restart just before the load looks the same, if the watch reports it after
        if now >= self.world.retirements[uid][1] + DRAIN_TIMEOUT:
            return  # taps and websockets keep a pod no longer than this
        assert uid not in self.sockets
        running = [
            lease for lease in (*self.leases, *self.orphaned) if lease.pod == uid and now < lease.until
        ]
        assert not running, self.world.retirements[uid]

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
            on_pod.cordons_seen(self.state, {"cordoned"}, self.world.now)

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

    @rule(which=pick, fields=limits)
    def function_changes(self, which, fields):
        self.store(one(self.world.functions.values(), which), fields)

    @rule(which=pick)
    def secret_changes(self, which):
        self.revise(one(self.world.functions, which))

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
        world.environment = replace(world.environment, poolsize=size, runtime_hash=runtime)
        on_spec.environment_seen(self.state, world.environment, world.now)
        on_pool.resize(self.state, pool, None, world.now)
        on_pool.set_template(self.state, pool, runtime)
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

    @rule(2, seconds=[1, 6, 31, 70, 130, 700])
    def time_passes(self, seconds):
        world = self.world
        world.now += seconds
        self.leases = [lease for lease in self.leases if lease.until > world.now]
        for function in list(self.state.functions.values()):
            reaper.sweep_function(self.state, function, world.now)
        for pod in list(self.state.pods.values()):
            reaper.sweep_pod(self.state, pod, world.now)
        reaper.refresh_one(self.state, world.now)

    @rule(2, valid=[True, True, True, False])
    def lease_lapses_or_is_renewed(self, valid):
        self.world.claiming = valid
        self.state.dispatch(self.state.pool(POOL), self.world.now)

    @rule(clean=booleans)
    def leader_changes(self, clean):
        world = self.world
        if clean and world.claiming:
            world.claiming = False
            for uid in list(self.state.pods):
                world.step(uid, parting=True)
        # The successor knows of these requests only that they end within their function's timeout.
        for lease in self.leases:
            self.orphaned.append(replace(lease, until=min(lease.until, world.now + lease.function.timeout)))
        self.leases, self.waiters = [], {}
        self.sockets = {uid: None for uid in self.sockets if uid in world.pods and world.pods[uid].websocket}
        world.lead()
        for uid in list(self.state.functions):
            on_spec.function_resolved(self.state, self.resolve(uid), world.now)

    @invariant
    def no_pod_is_loaded_twice(self):
        assert self.world.environment.shared or max(self.world.asked.values(), default=0) <= 1

    @invariant
    def no_function_exceeds_its_concurrency(self):
        for function in self.state.functions.values():
            assert len(function.serving) + len(function.loading) <= function.spec.concurrency
            assert set(function.free) == {
                specialization for specialization in function.serving if specialization.lendable
            }

    @invariant
    def nobody_waits_for_what_is_there(self):
        pool = self.state.pool(POOL)
        assert {t for function in self.state.functions.values() for t in function.waiters} == set(
            self.waiters
        )
        for function in self.state.functions.values():
            assert not (function.free and any(not waiter.fresh for waiter in function.waiters))
            if self.state.shortfall(function):
                assert function in pool.queue and not (pool.ready and self.world.claiming)

    @invariant
    def only_held_pods_are_on_offer(self):
        for pod in self.state.pool(POOL).ready:
            assert (
                pod.phase in (Phase.HELD, Phase.SHARED)
                and pod.observed.term == self.state.term
                and pod.observed.stamp
            )

    def teardown(self):
        """Nothing leaks: without its functions, only a pool's own pods are left."""
        world = self.world
        world.claiming = True
        for uid in list(world.functions):
            self.delete(uid)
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
            machine.teardown()
        except Exception as error:
            error.add_note("\n".join(map(str, trail)))
            raise
        granted += len(machine.holds)
    assert granted > RUNS  # or the runs would prove little
