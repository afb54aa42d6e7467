"""Load first and retire second, whose fault a failed load is, and what a function's status says."""

import itertools
from dataclasses import replace

import pytest

from controller.causes import RetireReason
from controller.core.events import pool as pool_events
from controller.core.function import status as function_status
from controller.records import Key
from tests.unit.core.world import ENVIRONMENT, FUNCTION, QUOTA, World


def warm(pods=1, environment=ENVIRONMENT, **spec):
    """A world whose function has so many pods, none of them leased, and their addresses."""
    world = World(environment)
    world.store(**spec)
    addresses = []
    for _ in range(pods):
        world.fill_pool()
        world.call()
        addresses.append(world.end_load())
    for address in addresses:
        world.untap(address)
    world.fill_pool()
    return world, addresses


def answer(world):
    """One whole call, which must not wait."""
    (address,) = world.call()
    assert isinstance(address, str), address
    world.untap(address)
    return address


def start_load(world):
    world.fill_pool()
    world.pass_time(0.2)
    assert world.loads


def ready(world):
    condition = function_status.ready(world.state.functions["uid"], world.now)
    return condition.status, condition.reason


def reasons(world):
    return [reason for reason, _ in world.retirements.values()]


def cordon_its_node(world):
    for pod in list(world.pods.values()):
        world.change(pod.uid, node="old")
    world.settle()
    world.cordon("old")


CHANGES = {
    "refreshed": World.rotate_secret,
    "function-changed": lambda world: world.store(entrypoint="other", rollout="safe"),
    "environment-changed": lambda world: world.edit_environment(runtime_hash="other"),
    "cordoned": cordon_its_node,
}


@pytest.mark.parametrize("reason", CHANGES)
def test_an_outdated_pod_serves_until_its_replacement_is_loaded_and_recorded(reason):
    world, (old,) = warm(concurrency=1)
    CHANGES[reason](world)
    start_load(world)
    assert answer(world) == old
    new = world.end_load()
    assert answer(world) == new and not reasons(world)
    world.settle()
    if reason == "function-changed":  # which is `safe`
        world.pass_time(60)
    assert reasons(world) == [reason] and answer(world) == new


@pytest.mark.parametrize("reason", CHANGES)
def test_with_no_pod_to_be_had_it_serves_on_and_the_pools_stock_is_left_to_callers(reason):
    world, (old,) = warm()
    CHANGES[reason](world)
    world.diagnose(QUOTA)
    for _ in range(100):
        world.pass_time(60)
        world.settle()
        assert answer(world) == old
    assert len(world.pool.ready) == 1 and not world.loads
    assert ready(world) in (("False", "Quota"), ("True", "ReplacementBlocked"))


@pytest.mark.parametrize("change", [{"idle_timeout": 7}, {"requests_per_pod": 2}, {"package_version": "9"}])
def test_an_edit_that_leaves_the_revision_alone_keeps_the_pod_also_over_a_failover(change):
    world, (address,) = warm()
    world.store(**change)
    assert answer(world) == address
    world.lead()  # before the new generation is recorded
    assert answer(world) == address and not world.loads


def test_new_limits_apply_to_the_pods_that_stay():
    world, addresses = warm(3)
    world.store(concurrency=1, requests_per_pod=2)
    first, second, third = (world.call()[0] for _ in range(3))
    assert first == second and first in addresses and third.status == 429
    assert reasons(world) == ["function-changed"] * 2


def test_an_immediate_edit_retires_at_once_and_loads_from_the_stock_with_no_call():
    world, _ = warm(2, replace(ENVIRONMENT, poolsize=2))
    world.store(entrypoint="other")
    assert reasons(world) == ["function-changed"] * 2 and len(world.loads) == 1
    waiting = world.call()
    assert [world.end_load()] == waiting
    start_load(world)  # the second pod


def test_an_immediate_edit_leaves_the_last_idle_pod_to_callers():
    world, _ = warm()
    world.store(entrypoint="other")
    assert not world.loads
    world.fill_pool()
    assert len(world.loads) == len(world.pool.ready) == 1


def test_the_clis_update_gives_the_next_call_the_new_code():
    world, (old,) = warm()
    world.code = "new"
    world.sync_all()
    assert answer(world) == old
    world.store(package_version="2")
    waiting = world.call()
    assert [world.end_load()] == waiting


def test_an_edit_of_limits_does_not_cut_short_a_pod_that_a_secret_has_outdated():
    world, (old,) = warm()
    world.rotate_secret()
    world.store(idle_timeout=7, package_version="2")
    assert answer(world) == old


def test_an_invalid_edit_leaves_the_pods_and_the_limits_as_they_were():
    world, (address,) = warm(requests_per_pod=2)
    world.store(error="spec.concurrency must not be negative", requests_per_pod=1, entrypoint="")
    assert world.call() == world.call() == [address]
    assert ready(world) == ("False", "InvalidFunction")


def test_a_broken_safe_edit_costs_one_pod_for_each_pause_and_the_last_old_pod_stays():
    world, addresses = warm(3, rollout="safe")
    world.store(entrypoint="broken")
    tries = []
    for second in range(1000):
        world.fill_pool()
        world.pass_time(1)
        if world.loads:
            tries.append(second)
            world.end_load(status=422)
        assert not world.loads
    pauses = [later - earlier for earlier, later in itertools.pairwise(tries)]
    for pause, least in zip(pauses, [2, 4, 8, 16, 32, 64, 128, 256, 300], strict=True):
        assert least <= pause <= least + 1  # a second for its pod to start
    assert reasons(world).count("idle") == 2 and answer(world) in addresses
    assert ready(world) == ("False", "LoadFailed")

    world.store(entrypoint="")  # rolled back
    assert ready(world) == ("True", "Available") and not world.pool.queues["replacement"]


def test_a_caller_waits_for_an_old_pod_rather_than_fail_for_a_broken_edit():
    world, (old,) = warm(rollout="safe")
    world.store(entrypoint="broken")
    world.call()
    waiting = world.call()
    world.end_load(status=422)
    assert not waiting
    world.untap(old)
    assert waiting == [old]


def test_a_safe_edit_that_names_a_missing_secret_serves_on():
    world, (old,) = warm(rollout="safe")
    world.secret = None
    world.store(entrypoint="other")
    assert answer(world) == old and ready(world) == ("False", "MissingSecret")


@pytest.mark.parametrize(
    ("status", "verdict"), [(200, ("True", "Available")), (422, ("False", "LoadFailed"))]
)
def test_a_cold_safe_function_gets_one_trial_load_and_its_verdict_outlives_the_leader(status, verdict):
    world, _ = warm(0, rollout="safe")
    assert ready(world) == ("Unknown", "NotLoaded")
    start_load(world)
    world.end_load(status=status)
    stored = function_status.ready(world.state.functions["uid"], world.now)
    world.functions["uid"] = replace(world.functions["uid"], ready=stored)
    for failover in (False, True):
        if failover:
            world.lead()
        for _ in range(20):
            world.fill_pool()
            world.pass_time(31)
        assert ready(world) == verdict and world.asked.total() == 1
        assert not world.state.functions["uid"].serving


def test_rotations_do_not_keep_an_unused_function_warm():
    world, _ = warm(idle_timeout=100)
    for _ in range(10):
        world.rotate_secret()
        world.fill_pool()
        world.pass_time(0.2)
        while world.loads:
            world.end_load()
        world.settle()
        world.pass_time(20)
    assert not world.state.functions["uid"].serving and world.asked.total() == 6


def test_the_leases_on_a_retiring_pod_count_against_the_limit():
    world, (old,) = warm(concurrency=1, queue=1)
    world.call()
    world.rotate_secret()
    start_load(world)
    new = world.end_load()
    world.settle()
    waiting = world.call()
    assert reasons(world) == ["refreshed"] and not waiting
    world.untap(old)
    assert waiting == [new]


def test_a_failover_in_mid_rollout_keeps_the_old_pod_serving():
    world, (old,) = warm(rollout="safe")
    world.store(entrypoint="other")
    start_load(world)
    world.end_load()  # and its record is lost
    world.lead()
    assert answer(world) == old
    start_load(world)
    new = world.end_load()
    world.settle()
    assert answer(world) == new


def test_a_shared_pod_serves_the_old_code_while_it_loads_the_new():
    world, (address,) = warm(environment=replace(ENVIRONMENT, shared=True), rollout="safe")
    world.store(entrypoint="broken")
    start_load(world)
    assert answer(world) == address
    world.end_load(status=422)
    world.store(entrypoint="mended")
    start_load(world)
    world.call()
    world.end_load()
    function = world.state.functions["uid"]
    assert (len(function.serving), len(function.outdated), function.leases) == (1, 0, 1)


@pytest.mark.parametrize(("why", "outdated"), [("cordon", RetireReason.SURPLUS), ("upgrade", None)])
def test_a_shared_pod_outside_its_replica_set_is_replaced_after_a_cordon_but_not_an_upgrade(why, outdated):
    world, _ = warm(environment=replace(ENVIRONMENT, shared=True))
    (pod,) = world.pool.members
    if why == "cordon":
        cordon_its_node(world)
        world.cordon()
    else:
        world.apply(pool_events.template_built, world.pool, "with a newer fetcher")
        world.apply(pool_events.withdraw, world.pool)
    world.settle()
    assert (pod.spare, pod.outdated) == (True, outdated)


def burst(callers):
    world = World(replace(ENVIRONMENT, poolsize=callers + 2))
    world.store()
    world.fill_pool()
    return world, [world.call() for _ in range(callers)]


@pytest.mark.parametrize("status", [408, 422, 502])
def test_one_failed_load_among_good_ones_fails_no_caller(status):
    world, outcomes = burst(10)
    world.end_load(status=status)
    while world.loads:
        world.end_load()
    assert all(isinstance(outcome, str) for (outcome,) in outcomes)


def test_a_burst_of_loads_that_all_fail_spends_no_more_pods_and_pauses_once():
    world, outcomes = burst(10)
    while world.loads:
        world.end_load(status=422)
    assert [outcome.status for (outcome,) in outcomes] == [422] * 10 and world.asked.total() == 10
    world.pass_time(2)
    assert not world.call() and world.loads


def test_the_last_pod_stays_while_its_package_is_rebuilt_and_if_that_fails():
    world, (old,) = warm()
    for world.build, reason in (("running", "Building"), ("failed", "FailedBuild")):
        world.sync_all()
        world.pass_time(1000)
        assert answer(world) == old and ready(world) == ("False", reason)


def test_a_trial_that_meets_faulty_pods_is_tried_again():
    world, _ = warm(0, rollout="safe")
    for _ in range(3):
        start_load(world)
        world.end_load(status=502)
    assert ready(world) == ("False", "PodsFailed")
    world.pass_time(2)
    start_load(world)
    world.end_load()
    assert ready(world) == ("True", "Available")


def test_a_new_runtime_is_tried_on_one_pod_first():
    world, _ = warm(5)
    world.edit_environment(runtime_hash="other")
    for _ in range(5):
        start_load(world)
    assert len(world.loads) == 1
    world.end_load(status=422)
    assert ready(world) == ("True", "ReplacementBlocked")


def test_an_edit_to_fewer_pods_leaves_no_vacancy_to_cut_a_later_handover_short():
    world, _ = warm(3)
    world.store(entrypoint="other", concurrency=1)
    start_load(world)
    answer_from = world.end_load()
    assert answer(world) == answer_from
    world.rotate_secret()
    start_load(world)
    world.end_load()
    assert "refreshed" not in reasons(world)  # until the new pod is recorded


def test_a_pod_that_started_during_one_cordon_is_moved_at_the_next():
    world = World()
    world.cordon("old")
    pod = world.add_pod(node="old", ready=False)
    world.change(pod.uid, ready=True)
    world.settle()
    assert not world.state.pods[pod.uid].outdated
    world.cordon()
    world.cordon("old")
    assert world.state.pods[pod.uid].outdated == "cordoned"


def test_a_revision_that_old_pods_still_hold_is_ready_again_when_it_is_rolled_back_to():
    world, _ = warm(2, rollout="safe")
    world.store(entrypoint="other")
    start_load(world)
    world.end_load()
    world.store(entrypoint="")
    assert ready(world) == ("True", "Available")


@pytest.mark.parametrize(("seconds", "replaced"), [(3, False), (8, True)])
def test_steady_cold_starts_hold_a_replacement_up_for_two_refill_times(seconds, replaced):
    world, _ = warm(retain_pods=1)
    world.rotate_secret()
    for number in range(seconds):  # each pod that starts finds a caller waiting
        cold = world.store(replace(FUNCTION, key=Key("ns", f"cold-{number}"), uid=f"cold-{number}"))
        world.call(cold.spec.uid), world.call(cold.spec.uid), world.pass_time(1)
        world.add_pod(), world.settle()
    assert any(load.specialization.function.uid == "uid" for load in world.loads) is replaced
