"""Single scenarios that need much time to pass, or a state that is hard to reach on a cluster."""

from controller.core import calls, reaper, rollout
from controller.core.lender import Ticket
from controller.core.recipes import Recipe
from controller.core.slot import Phase
from controller.records import Environment, Function, Key, Package
from tests.unit.core.world import POOL, World


def world_of_one_pod(**pod):
    world = World(Environment(POOL, "env", poolsize=1, runtime="runtime"))
    rollout.resize(world.fleet, world.fleet.pool(POOL), None, world.now)
    return world, world.add_pod(**pod)


def load(world, **fields):
    function = Function(Key("ns", "f"), "uid", 1, environment=POOL, **fields)
    world.settle()
    ticket = Ticket(lambda address: None, world.now, caller="doomed")
    calls.wait(world.fleet, Recipe(function, Package(Key("ns", "p")), "revision"), ticket, world.now)
    calls.loaded(world.fleet, instance := world.loads.pop(), world.now)
    world.settle()
    return function, instance


def test_a_dead_routers_leases_expire_on_a_pod_that_others_keep_busy():
    world, _ = world_of_one_pod()
    fleet, (function, instance) = world.fleet, load(world, requests_per_pod=3, concurrency=1)
    assert calls.lend(fleet, function, world.now, "doomed")
    for second in range(1, 67):
        now = world.now + second
        address = calls.lend(fleet, function, now, "alive")
        calls.tap(fleet, "uid", address, now, "alive")
        calls.release(fleet, "uid", address, now, "alive")
        reaper.sweep_function(fleet, fleet.lenders["uid"], now)
        assert len(instance.leases) == (2 if second < 65 else 0)


def test_a_pod_that_is_full_for_an_hour_never_gets_a_lease_too_many():
    world, _ = world_of_one_pod()
    fleet, (function, instance) = world.fleet, load(world, requests_per_pod=2, concurrency=1)
    for second in range(3600):
        now = world.now + second
        assert calls.lend(fleet, function, now, "doomed")
        reaper.sweep_function(fleet, fleet.lenders["uid"], now)
        assert not calls.lend(fleet, function, now, "doomed")
        calls.release(fleet, "uid", instance.record.address, now, "doomed")


def test_a_replica_set_is_stalled_only_after_a_while_without_pods_and_never_while_it_owns_one():
    world, pod = world_of_one_pod(owned=True)

    def stalled(after):
        world.now += after
        return rollout.stalled(world.fleet, world.fleet.pool(POOL), world.now)

    world.settle()
    assert not (stalled(0) or stalled(60))
    load(world)
    assert not (stalled(0) or stalled(60))
    world.change(pod.uid, owned=False)
    world.settle()
    assert not stalled(1) and stalled(10)


def test_a_dead_leaders_pod_with_a_stale_stamp_is_left_to_the_fence():
    world, pod = world_of_one_pod(term="dead")
    world.deliver()
    rollout.replace_stale(world.fleet, world.fleet.pool(POOL), "another stamp", world.now)
    world.settle()
    slot = world.fleet.slots[pod.uid]
    assert slot.phase is Phase.DRAINING and slot.keep_until == world.now + 60
