"""Drives the decisions through random interleavings, and checks the invariants after each step."""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from controller.core import calls, changes, pods, reaper, rollout
from controller.core.lender import Ticket, lease_time
from controller.core.recipes import Blocked, Missing, Recipe
from controller.core.slot import Phase, State
from controller.records import Environment, Function, Key, Package, SocketEvent
from tests.unit.core.world import POOL, World

RUNS, STEPS = 40, 120  # for each seed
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
        environment = Environment(POOL, "env", poolsize=2, shared=shared, runtime="runtime-0")
        self.world = World(environment, function_services=data_plane, max_loads=2)
        self.world.deleting = self.check_deletion
        self.serial = itertools.count(1)
        self.revisions, self.tickets, self.leases, self.orphaned, self.sockets = {}, {}, [], [], {}
        for name, fields in (("a", a), ("b", b)):
            self.store(Function(Key("ns", name), f"{name}-0", environment=POOL), fields)
        for _ in range(3):
            self.world.add_pod()
        self.world.settle()

    @property
    def fleet(self):
        return self.world.fleet

    def store(self, function, fields):
        fields = fields | ({"requests_per_pod": 1} if fields.get("once_only") else {})
        self.world.functions[function.uid] = replace(function, generation=function.generation + 1, **fields)
        self.revise(function.uid)

    def revise(self, uid):
        self.revisions[uid] = f"revision-{next(self.serial)}"
        if uid in self.fleet.lenders:
            changes.recipe_seen(self.fleet, self.recipe(uid), self.world.now)

    def recipe(self, uid):
        return Recipe(self.world.functions[uid], Package(Key("ns", "package")), self.revisions[uid])

    # Callers

    @rule(6, which=pick, fresh=[False, False, True], count=range(1, 5))
    def call(self, which, fresh, count):
        function = one(self.world.functions.values(), which)
        for _ in range(count):
            if not fresh and (address := calls.lend(self.fleet, function, self.world.now)):
                self.granted(function.uid, address)
            else:
                self.wait(function, fresh)

    def wait(self, function, fresh):
        def answer(outcome):
            del self.tickets[ticket]  # so a second answer fails
            if isinstance(outcome, str):
                self.granted(function.uid, outcome)

        ticket = Ticket(answer, self.world.now, fresh)
        self.tickets[ticket] = function
        try:
            calls.wait(self.fleet, self.recipe(function.uid), ticket, self.world.now)
        except Blocked:
            del self.tickets[ticket]

    def granted(self, uid, address):
        world, function = self.world, self.world.functions[uid]
        (pod,) = (slot.pod for slot in self.fleet.slots.values() if address == f"{slot.pod.ip}:8888")
        generation, restarts = world.holds[pod.uid, uid]
        assert pod.ready and pod.stamp and not pod.terminating
        assert generation == function.generation and pod.restarts <= restarts
        self.leases.append(Lease(function, address, pod.uid, world.now + lease_time(function)))
        held = [lease for lease in self.leases if (lease.pod, lease.function.uid) == (pod.uid, uid)]
        assert len(held) <= function.requests_per_pod

    @rule(when=lambda self: self.tickets, which=pick)
    def caller_leaves(self, which):
        ticket = one(self.tickets, which)
        calls.cancel(self.fleet, self.tickets.pop(ticket), ticket)

    @rule(4, when=lambda self: self.leases, which=pick)
    def untap(self, which):
        self.leases.remove(lease := one(self.leases, which))
        calls.release(self.fleet, lease.function.uid, lease.address, self.world.now)

    @rule(when=lambda self: self.leases, which=pick)
    def tap(self, which):
        lease = one(self.leases, which)
        if calls.tap(self.fleet, lease.function.uid, lease.address, self.world.now):
            lease.until = self.world.now + lease_time(lease.function)

    # Fetchers, the watch and the writer

    @rule(8, when=lambda self: self.world.loads, which=pick, status=[200, 200, 200, 200, 422, 502])
    def load_ends(self, which, status):
        world = self.world
        world.loads.remove(instance := one(world.loads, which))
        pod = world.pods.get(instance.slot.pod.uid)
        if pod and status == 200:
            if instance.state is State.LOADING:
                world.holds[pod.uid, instance.function.uid] = instance.function.generation, pod.restarts
            calls.loaded(self.fleet, instance, world.now)
        else:
            calls.load_failed(
                self.fleet, instance, Blocked(status if pod else 502, "load-failed", ""), world.now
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

    def check_deletion(self, slot):
        pod, now = slot.pod, self.world.now
        if any(pod.restarts > held[1] for (uid, _), held in self.world.holds.items() if uid == pod.uid):
            return  # nothing runs in it any more
        if any(instance.record.restarts != pod.restarts for instance in slot.instances):
            return
        for lease in (*self.leases, *self.orphaned):
            assert lease.pod != pod.uid or now >= lease.until or now >= slot.drain_deadline > 0
        assert pod.uid not in self.sockets or now >= slot.drain_deadline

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
            pods.cordons_seen(self.fleet, {"cordoned"}, self.world.now)

    @rule(when=lambda self: self.leases, which=pick, opened=booleans)
    def websocket(self, which, opened):
        if slot := self.fleet.slots.get(one(self.leases, which).pod):
            reason = SocketEvent.OPENED if opened else SocketEvent.CLOSED
            pods.socket_event(
                self.fleet, slot, SocketEvent(slot.pod.key, slot.pod.uid, reason, next(self.serial))
            )
            self.sockets.pop(slot.pod.uid, None)
            if opened:
                self.sockets[slot.pod.uid] = None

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
        function = self.world.functions.pop(uid)
        if lender := self.fleet.lenders.get(uid):
            changes.function_gone(self.fleet, lender, Missing("Function", function.key), self.world.now)
        return function

    @rule(when=lambda self: self.world.claiming, size=range(4), roll=booleans)
    def pool_shrinks_or_rolls(self, size, roll):
        """Once the pool is settled, its ReplicaSets delete what they please."""
        world, pool = self.world, self.fleet.pool(POOL)
        runtime = f"runtime-{next(self.serial)}" if roll else world.environment.runtime
        world.environment = replace(world.environment, poolsize=size, runtime=runtime)
        changes.environment_seen(self.fleet, world.environment, world.now)
        rollout.resize(self.fleet, pool, None, world.now)
        rollout.set_template(self.fleet, pool, runtime)
        for _ in range(2):
            rollout.withdraw(self.fleet, pool)
            world.settle()
        assert rollout.settled(self.fleet, pool)
        for pod in list(world.pods.values()):
            if not pod.claimed and (pod.template != runtime or pod.cheap):
                assert not world.asked[pod.uid]
                world.remove(pod.uid)
        rollout.finish(self.fleet, pool, world.now)

    # Time and leadership

    @rule(2, seconds=[1, 6, 31, 70, 130, 700])
    def time_passes(self, seconds):
        world = self.world
        world.now += seconds
        self.leases = [lease for lease in self.leases if lease.until > world.now]
        for lender in list(self.fleet.lenders.values()):
            reaper.sweep_function(self.fleet, lender, world.now)
        for slot in list(self.fleet.slots.values()):
            reaper.sweep_pod(self.fleet, slot, world.now)
        reaper.refresh_one(self.fleet, world.now)

    @rule(2, valid=[True, True, True, False])
    def lease_lapses_or_is_renewed(self, valid):
        self.world.claiming = valid
        self.fleet.dispatch(self.fleet.pool(POOL), self.world.now)

    @rule(clean=booleans)
    def leader_changes(self, clean):
        world = self.world
        if clean and world.claiming:
            world.claiming = False
            for uid in list(self.fleet.slots):
                world.step(uid, parting=True)
        # The successor knows of these requests only that they end within their function's timeout.
        for lease in self.leases:
            self.orphaned.append(replace(lease, until=min(lease.until, world.now + lease.function.timeout)))
        self.leases, self.tickets = [], {}
        self.sockets = {uid: None for uid in self.sockets if uid in world.pods and world.pods[uid].websocket}
        world.lead()
        for uid in list(self.fleet.lenders):
            changes.recipe_seen(self.fleet, self.recipe(uid), world.now)

    @invariant
    def no_pod_is_loaded_twice(self):
        assert self.world.environment.shared or max(self.world.asked.values(), default=0) <= 1

    @invariant
    def no_function_exceeds_its_concurrency(self):
        for lender in self.fleet.lenders.values():
            assert len(lender.serving) + len(lender.loading) <= lender.function.concurrency
            assert set(lender.free) == {instance for instance in lender.serving if instance.lendable}

    @invariant
    def nobody_waits_for_what_is_there(self):
        pool = self.fleet.pool(POOL)
        assert {t for lender in self.fleet.lenders.values() for t in lender.waiters} == set(self.tickets)
        for lender in self.fleet.lenders.values():
            assert not (lender.free and any(not ticket.fresh for ticket in lender.waiters))
            if self.fleet.shortfall(lender):
                assert lender in pool.queue and not (pool.ready and self.world.claiming)

    @invariant
    def only_held_pods_are_on_offer(self):
        for slot in self.fleet.pool(POOL).ready:
            assert slot.phase is Phase.HELD and slot.pod.term == self.fleet.term and slot.pod.stamp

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
        assert not self.tickets and not self.fleet.outdated
        assert self.fleet.slots.keys() == world.pods.keys()
        assert not any(lender.instances for lender in self.fleet.lenders.values())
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
        granted += len(machine.world.holds)
    assert granted > RUNS  # or the runs would prove little
