"""A failed pod is kept for its log: for a while, one for each function, and never in anyone's way."""

from dataclasses import replace

import pytest

from controller.causes import Cause
from controller.core.events import pool as pool_events
from controller.core.events import spec as spec_events
from controller.core.function import evidence
from controller.problem import Owner, Problem
from controller.records import Key
from tests.unit.core.world import ENVIRONMENT, FUNCTION, QUOTA, World


def crash(world, uid="uid", **how):
    world.fill_pool(node="a")
    world.call(uid)
    pod = world.loads[0].specialization.pod.observed.uid
    world.end_load(), world.settle(), world.crash(pod, **how), world.settle()
    return pod


@pytest.fixture
def world():
    world = World()
    world.store()
    return world


def test_a_crashed_pod_is_kept_unprotected_for_an_hour_and_its_crash_is_reported_once(world):
    pod = crash(world, code=3)
    world.change(pod, ready=False), world.pass_time(3599), world.settle()
    kept = world.pods[pod]
    assert not kept.loaded and not kept.guards
    assert world.crashes == [kept.failure] and kept.failure.message.endswith("exited with code 3 (Error)")
    world.pass_time(1), world.settle()
    assert pod not in world.pods


def test_a_new_leader_goes_on_keeping_it_and_knows_why(world):
    pod = crash(world, code=137, reason="OOMKilled")
    world.lead(), world.settle()
    found = evidence.recent_crash(world.state.functions["uid"], world.now)
    assert pod in world.pods and found.cause == "out-of-memory"


def test_only_the_latest_of_a_function_and_ten_of_a_namespace_are_kept(world):
    first, second = crash(world), crash(world)
    assert (first in world.pods, second in world.pods) == (False, True)
    for number in range(12):
        world.store(replace(FUNCTION, key=Key("ns", str(number)), uid=str(number)))
        crash(world, str(number))
    assert sum(bool(pod.failure) for pod in world.pods.values()) == 10


@pytest.mark.parametrize("need", ["cordon", "quota", "limit"])
def test_it_gives_way_when_its_room_is_needed(need):
    world = World(namespace_pod_limit=1 if need == "limit" else 0)
    world.store()
    pod = crash(world)
    world.cordon(*["a"] * (need == "cordon"))
    world.apply(spec_events.environment_seen, replace(ENVIRONMENT, key=Key("ns", "another")))
    world.state.pool(Key("ns", "another")).problem = QUOTA if need == "quota" else None
    world.pass_time(5), world.settle()
    assert pod not in world.pods


def test_it_stays_beside_a_pool_whose_trouble_it_would_not_cure():
    world = World(pool_size_limit=ENVIRONMENT.poolsize)
    world.store()
    pod = crash(world)
    another = replace(ENVIRONMENT, key=Key("ns", "another"), poolsize=50)
    world.apply(spec_events.environment_seen, another)
    pool = world.state.pool(another.key)
    world.apply(pool_events.resize, pool, None)
    pool.problem = Problem(Cause.IMAGE_PULL, "no such image", Owner.POOL)
    world.pass_time(5), world.settle()
    assert pool.limited and pod in world.pods


def test_a_crash_explains_the_load_that_it_broke_and_a_good_load_cures_both(world):
    world.fill_pool(), world.call()
    function, item = world.state.functions["uid"], world.loads[0].specialization
    world.end_load(status=422), world.settle()
    world.crash(item.pod.observed.uid, code=7), world.settle()
    assert "crashed while it loaded" in str(function.target.problem) and "code 7" in str(
        function.target.problem
    )

    world.pass_time(5), world.fill_pool(), world.call(), world.end_load(), world.settle()
    assert function.target.evidence is None and item.pod.observed.uid not in world.pods


def test_a_crash_under_a_call_is_shown_until_the_function_changes(world):
    crash(world)
    world.fill_pool(), world.call(), world.end_load()
    function = world.state.functions["uid"]
    assert evidence.recent_crash(function, world.now)
    world.store(entrypoint="mended")
    assert not evidence.recent_crash(function, world.now)


def test_the_leases_of_a_crashed_pod_do_not_count_while_it_is_kept(world):
    world.store(concurrency=1)
    crash(world), world.fill_pool()
    assert world.call() == [world.end_load()]


def test_taking_back_an_edit_that_failed_to_load_cures_it(world):
    world.store(rollout="safe"), world.fill_pool(), world.call(), world.end_load()
    function = world.store(entrypoint="broken")
    world.fill_pool(), world.pass_time(0.2), world.end_load(status=422)
    assert function.target.evidence
    world.store(entrypoint="")
    assert not function.target.evidence


def test_a_failed_load_in_a_shared_pod_is_the_functions_failure_and_not_the_pods():
    world = World(replace(ENVIRONMENT, shared=True))
    function = world.store()
    world.fill_pool(), world.call(), world.end_load(status=422)
    assert function.target.evidence and not any(pod.failure for pod in world.state.pods.values())
