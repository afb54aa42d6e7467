"""Orders of events that are rare, and in which it is easy to serve old code, lose a call or blame wrongly."""

from dataclasses import replace

import pytest

from controller.causes import Cause
from controller.core.function import problems, status
from controller.records import Mount
from controller.records.failure import PodFailure
from tests.unit.core.world import ENVIRONMENT, QUOTA, SECRET, World


def loaded_pod(world):
    world.fill_pool()
    world.call()
    pod = world.loads[0].specialization.pod.observed.uid
    return pod, world.end_load()


def test_a_shared_pod_ends_with_the_new_code_whichever_load_is_faster():
    world = World(replace(ENVIRONMENT, shared=True))
    world.store(entrypoint="old"), world.fill_pool()
    waiting = world.call()
    world.store(entrypoint="new")
    while world.loads:
        world.end_load(world.loads[-1])
    assert [contents.entrypoint for contents in world.contents.values()] == ["new"]
    assert waiting == ["10.0.0.2:8888"]


NODE_TROUBLES = {
    "eviction": World.evict,
    "new address": lambda world, pod: world.change(pod, ip="10.9.9.9"),
    "reboot": lambda world, pod: world.crash(pod, code=255, reason="Unknown"),
}


@pytest.mark.parametrize("trouble", NODE_TROUBLES)
@pytest.mark.parametrize("load", ["has ended", "is under way", "has failed of it"])
def test_a_nodes_trouble_is_not_blamed_on_the_function(trouble, load):
    world = World(replace(ENVIRONMENT, poolsize=2))
    function = world.store(rollout="safe")
    world.fill_pool(), world.pass_time(0.2)
    pod = world.loads[0].specialization.pod.observed.uid
    if load != "is under way":
        world.end_load(status=200 if load == "has ended" else 422)
    world.loads.clear()
    NODE_TROUBLES[trouble](world, pod), world.settle()
    assert status.ready(function, world.now).status != "False" and not world.crashes
    assert world.call() == [] and world.loads


@pytest.mark.parametrize("failover", ["none", "after the edit", "while it drains"])
def test_lowering_the_timeout_deletes_no_pod_under_an_earlier_call(failover):
    world = World()
    world.store(timeout=600, requests_per_pod=2)
    pod, _ = loaded_pod(world)
    world.settle()
    world.store(timeout=10)
    world.untap(*world.call(caller="other"), caller="other")
    if failover == "after the edit":
        world.lead(census=False)
    world.store(entrypoint="other"), world.settle()
    if failover == "while it drains":
        world.lead(), world.settle()
    world.pass_time(599), world.settle()
    assert pod in world.pods
    world.pass_time(7), world.settle()
    assert pod not in world.pods


def test_with_function_services_a_retired_pod_gets_its_whole_timeout():
    world = World(function_services=True)
    world.store(timeout=900)
    pod, address = loaded_pod(world)
    world.untap(address), world.settle()
    world.pass_time(120), world.settle()
    world.pass_time(899), world.settle()
    assert world.retirements[pod][0] == "idle" and pod in world.pods


def test_a_call_waits_for_a_new_pod_rather_than_spend_those_whose_fetcher_has_no_fence():
    world = World(replace(ENVIRONMENT, poolsize=3))
    world.fetchers_answer = False
    world.fill_pool()
    world.store(secrets=(Mount(SECRET, "login"),))
    waiting = world.call()
    assert not waiting and not world.asked
    world.fetchers_answer = True
    new = world.add_pod()
    world.settle()
    assert list(world.asked) == [new.uid]


def test_a_stateful_function_passes_over_spares_that_know_no_state_service_and_holds_up_no_other():
    world = World(state_url="http://state")
    world.fill_pool()
    (spare,) = world.pool.ready
    spare.spare = True
    world.store(keyspace="cart")
    world.store(replace(world.functions["uid"], uid="plain", keyspace=""))
    assert not world.call() and not world.asked
    world.call("plain")
    assert [load.inputs.function.uid for load in world.loads] == ["plain"]


def test_a_caller_and_explain_name_the_same_cause():
    world = World()
    function = world.store()
    world.fill_pool(), world.call(), world.end_load(status=422)
    world.pass_time(3600), world.settle(), world.diagnose(QUOTA)
    world.call()
    explained = problems.for_callers(function, world.now)
    told = world.time_out(*world.waiters)
    assert (explained.cause, told.cause, told.status) == ("quota", "quota", 504)


def test_a_failover_does_not_restart_a_drains_clock():
    world = World(drain_timeout=600)
    world.store(retain_pods=1)
    pod, address = loaded_pod(world)
    world.untap(address), world.change(pod, node="old"), world.settle(), world.cordon("old")
    assert world.ask_eviction(pod)
    for seconds, held in ((250, True), (250, True), (100, False), (0, False)):
        world.pass_time(seconds), world.settle()
        world.lead(), world.settle()
        assert bool(world.ask_eviction(pod)) == held


def test_a_shared_pods_crash_is_reported_once():
    world = World(replace(ENVIRONMENT, shared=True))
    world.store()
    pod, _ = loaded_pod(world)
    world.crash(pod), world.change(pod, ready=False), world.change(pod, ready=True), world.settle()
    assert len(world.crashes) == 1


def test_to_stop_following_the_package_calls_for_no_trial():
    world = World()
    function = world.store(rollout="safe")
    loaded_pod(world), world.settle(), world.pass_time(61)
    world.store(follows_package=False), world.diagnose(QUOTA)
    assert status.ready(function, world.now).reason == "Available"


@pytest.mark.parametrize("number", ["1e30", "9" * 400, '"' + "9" * 400 + '"', "null"])
def test_no_number_that_is_written_on_a_pod_can_stop_the_leader_or_the_status(number):
    failure = PodFailure(SECRET, "uid", "revision", 7, 422, Cause.CRASHED, "", False, 1).encode()
    for field in ('"at":7', '"status":422'):
        assert PodFailure.decode(failure.replace(field, f"{field.partition(':')[0]}:{number}")) is None


def test_a_short_calls_untap_does_not_end_a_long_calls_lease():
    world = World()
    world.store(timeout=600, requests_per_pod=2)
    pod, _ = loaded_pod(world)
    world.store(timeout=10)
    world.untap(*world.call()), world.pass_time(599), world.settle()
    assert pod not in world.retirements
