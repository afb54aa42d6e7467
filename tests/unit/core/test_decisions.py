"""Single scenarios that need much time to pass, or a state that is hard to reach on a cluster."""

from controller.core import on_call, on_pool, reaper
from controller.core.function_state import Waiter
from controller.core.resolve import ResolvedFunction
from controller.records import Environment, Function, Key, Package
from tests.unit.core.world import POOL, World


def world_of_one_pod(**pod):
    world = World(Environment(POOL, "env", poolsize=1, runtime_hash="runtime"))
    on_pool.resize(world.state, world.state.pool(POOL), None, world.now)
    return world, world.add_pod(**pod)


def load(world, **fields):
    function = Function(Key("ns", "f"), "uid", 1, environment=POOL, **fields)
    world.settle()
    waiter = Waiter(lambda address: None, world.now, caller="doomed")
    on_call.wait(
        world.state, ResolvedFunction(function, Package(Key("ns", "p")), "revision"), waiter, world.now
    )
    on_call.loaded(world.state, specialization := world.loads.pop(), world.now)
    world.settle()
    return function, specialization


def test_a_dead_routers_leases_expire_on_a_pod_that_others_keep_busy():
    world, _ = world_of_one_pod()
    state, (function, specialization) = world.state, load(world, requests_per_pod=3, concurrency=1)
    assert on_call.lend(state, function, world.now, "doomed")
    for second in range(1, 67):
        now = world.now + second
        address = on_call.lend(state, function, now, "alive")
        on_call.tap(state, "uid", address, now, "alive")
        on_call.release(state, "uid", address, now, "alive")
        reaper.sweep_function(state, state.functions["uid"], now)
        assert len(specialization.leases) == (2 if second < 65 else 0)


def test_a_pod_that_is_full_for_an_hour_never_gets_a_lease_too_many():
    world, _ = world_of_one_pod()
    state, (function, specialization) = world.state, load(world, requests_per_pod=2, concurrency=1)
    for second in range(3600):
        now = world.now + second
        assert on_call.lend(state, function, now, "doomed")
        reaper.sweep_function(state, state.functions["uid"], now)
        assert not on_call.lend(state, function, now, "doomed")
        on_call.release(state, "uid", specialization.record.address, now, "doomed")


def test_a_replica_set_is_stalled_only_after_a_while_without_pods_and_never_while_it_owns_one():
    world, pod = world_of_one_pod(owned=True)

    def stalled(after):
        world.now += after
        return on_pool.stalled(world.state, world.state.pool(POOL), world.now)

    world.settle()
    assert not (stalled(0) or stalled(60))
    load(world)
    assert not (stalled(0) or stalled(60))
    world.change(pod.uid, owned=False)
    world.settle()
    assert not stalled(1) and stalled(10)


def test_a_dead_leaders_pod_with_a_stale_stamp_is_left_to_the_fence():
    world, pod = world_of_one_pod(term="dead")
    world.functions["uid"] = Function(Key("ns", "f"), "uid", timeout=45)
    world.deliver()
    on_pool.replace_stale(world.state, world.state.pool(POOL), "another stamp", world.now)
    world.settle()
    assert world.retirements == {pod.uid: ("fenced", world.now)}
    world.now += 44
    world.settle()
    assert pod.uid in world.pods
    world.now += 1
    world.settle()
    assert not world.pods
