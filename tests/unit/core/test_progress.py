"""Rollouts always end, and loads that nobody waits for never shut a caller out."""

from dataclasses import replace

import pytest

from controller.core.function import problems
from controller.records import Key
from tests.unit.core.test_probation import answer, proven, run, start_call
from tests.unit.core.world import ENVIRONMENT, FUNCTION, World


def test_a_pod_that_never_starts_is_named_and_replaced():
    world = proven(replace(ENVIRONMENT, poolsize=3))
    function = world.store(entrypoint="new")
    world.fill_pool(ready=False)
    world.pass_time(30), world.diagnose()
    assert "do not become ready" in problems.for_rollout(function, world.now).message
    run(world, 2), world.diagnose()
    assert answer(world).entrypoint == "new" and not world.pool.problem


def test_pods_that_are_only_slow_get_longer_each_time():
    world, began = proven(), {}
    world.store(entrypoint="new")
    for _ in range(300):
        began |= {pod.uid: world.now for pod in world.fill_pool(ready=False)}
        for uid in [uid for uid in began if uid in world.pods and world.now >= began[uid] + 100]:
            world.change(uid, ready=True)
        world.pass_time(1)
    assert world.loads and len(began) <= 4


@pytest.mark.parametrize("rollout", ["immediate", "safe"])
def test_a_rotated_secret_takes_effect_although_the_package_keeps_changing(rollout):
    world, began = proven(), {}
    world.store(rollout=rollout)
    world.rotate_secret()
    for second in range(45):
        world.code = f"code {second}"
        world.sync_all(), world.fill_pool(), world.pass_time(1)
        for load in list(world.loads):
            if second >= began.setdefault(load.specialization, second) + 6:
                world.end_load(load)
        world.settle()
        assert second < 8 or answer(world).secret == world.secret
    assert world.asked.total() <= 9
    assert len(world.state.functions["uid"].serving) <= 2


def test_a_load_that_hangs_does_not_hold_up_the_fix():
    world = proven()
    world.store(entrypoint="hangs"), world.fill_pool(), world.pass_time(1)
    world.store(entrypoint="mended")
    for _ in range(12):
        world.fill_pool(), world.pass_time(1)
    world.end_load(world.loads[1]), world.settle()
    assert answer(world).entrypoint == "mended"


def crowded():
    world = World(replace(ENVIRONMENT, poolsize=3), namespace_pod_limit=10)
    for number in range(30):
        world.store(replace(FUNCTION, key=Key("ns", str(number)), uid=str(number)), rollout="safe")
    world.store(timeout=10**6)
    return world


def test_trial_loads_leave_room_and_give_way_until_callers_have_the_whole_namespace():
    world = crowded()
    run(world, 30)
    assert world.pool.namespace.taken == 8 and len(world.pool.ready) == 2
    assert all(isinstance(start_call(world), str) for _ in range(10))
    assert start_call(world).cause == "pod-limit"


def test_all_trials_end_all_the_same():
    world = crowded()
    run(world, 300)
    assert sum(function.target.verdict == "proven" for function in world.state.functions.values()) == 30


@pytest.mark.parametrize("rollout", ["immediate", "safe"])
def test_a_full_namespace_is_updated_one_pod_at_a_time(rollout):
    world = World(namespace_pod_limit=3)
    function = world.store(rollout=rollout, retain_pods=3)
    for address in [start_call(world) for _ in range(3)]:
        world.untap(address)
    run(world, 61), world.rotate_secret()
    for _ in range(75):
        run(world)
        assert sum(pod.claimed for pod in world.pods.values()) <= 4
    assert len(function.serving) == 3 and not function.outdated


def test_a_router_that_still_lists_a_dead_pod_is_given_its_successor():
    world = World(function_services=True)
    world.store()
    answer(world), world.settle(), world.crash(*world.asked), world.settle()
    world.untap(successor := start_call(world))
    assert world.call(fresh=True) == [successor]
    world.untap(successor), world.pass_time(6)
    assert world.call(fresh=True) == []
