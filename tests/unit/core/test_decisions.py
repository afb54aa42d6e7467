"""Single scenarios that need much time to pass, or a state that is hard to reach on a cluster."""

from dataclasses import replace

import pytest

from controller.core.events import call as call_events
from controller.core.events import pool as pool_events
from controller.core.pod.leases import lease_time
from controller.core.pod.state import TRANSITIONS, IllegalTransition, Phase
from controller.core.pool import diagnosis, update
from controller.records import Deployment, Function, ReplicaSets
from hack import manifests
from tests.unit.core.world import ENVIRONMENT, POOL, World


def world_of_one_pod(**pod):
    world = World()
    return world, world.add_pod(**pod)


def load(world, **fields):
    world.settle()
    function = world.store(**fields).spec
    world.call(caller="doomed")
    specialization = world.loads[0].specialization
    world.end_load()
    world.settle()
    return function, specialization


def test_a_dead_routers_leases_expire_on_a_pod_that_others_keep_busy():
    world, _ = world_of_one_pod()
    function, specialization = load(world, requests_per_pod=3, concurrency=1)
    assert world.apply(call_events.lend, function, "doomed")
    for second in range(1, 67):
        world.now += 1
        address = world.apply(call_events.lend, function, "alive")
        world.tap(address, "uid", "alive")
        world.untap(address, "uid", "alive")
        world.pass_time(0)
        assert len(specialization.leases) == (2 if second < 65 else 0)


def test_a_pod_that_is_full_for_an_hour_never_gets_a_lease_too_many():
    world, _ = world_of_one_pod()
    function, specialization = load(world, requests_per_pod=2, concurrency=1)
    for _ in range(3600):
        world.now += 1
        assert world.apply(call_events.lend, function, "doomed")
        world.pass_time(0)
        assert not world.apply(call_events.lend, function, "doomed")
        world.untap(specialization.address, "uid", "doomed")


def test_a_replica_set_is_suspected_only_after_a_while_without_pods_and_never_while_it_owns_one():
    world, pod = world_of_one_pod(owned=True)
    world.state.namespace_uids.clear()  # or the claim itself would take the pod from its ReplicaSet

    def stalled(after):
        world.now += after
        return diagnosis.suspiciously_short(world.pool, world.state.pods.values(), world.now)

    world.settle()
    assert not (stalled(0) or stalled(60))
    load(world)
    assert not (stalled(0) or stalled(60))
    world.change(pod.uid, owned=False)
    world.settle()
    assert stalled(0)


def test_a_dead_leaders_pod_with_a_stale_stamp_is_left_to_the_fence():
    world, pod = world_of_one_pod(term="dead")
    world.fetchers_answer = False
    world.store(timeout=45)
    world.deliver()
    world.apply(pool_events.replace_stale, world.pool, "another stamp")
    world.settle()
    assert world.retirements == {pod.uid: ("fenced", world.now)}
    world.now += 44
    world.settle()
    assert pod.uid in world.pods
    world.now += 1
    world.settle()
    assert not world.pods


def test_a_pod_that_a_load_may_have_reached_can_never_be_held_again():
    reachable, frontier = set(), {Phase.USED, Phase.REJOINING}
    while frontier := {after for phase in frontier for after in TRANSITIONS[phase]} - reachable:
        reachable |= frontier
    assert reachable == {Phase.USED, Phase.DRAINING, Phase.GONE}

    world, _ = world_of_one_pod()
    _, specialization = load(world)
    with pytest.raises(IllegalTransition, match="used cannot become held"):
        specialization.pod.hold("10.0.0.1", world.environment)


DEPLOYMENT = Deployment(POOL, "uid", 1, POOL, 3, "template", "shape", trimmed=True, problem=None, seen=True)


def step_of(progress, replicas, current, replica_sets, now, cleared=True):
    read = replica_sets if update.needs_replica_sets(progress, current) else None
    wanted = update.Wanted("template", replicas, "shape")
    return update.next_step(progress, wanted, current, read, cleared, now)


def test_a_deployment_is_scaled_down_only_once_the_pool_has_stayed_cleared():
    progress = update.Update()
    for now, cleared, changes, stage, action in (
        (0.0, False, {}, "withdrawing", "withdraw"),
        (0.1, True, {}, "cleared", "wait"),
        (0.2, False, {}, "withdrawing", "withdraw"),  # a cold start has claimed a pod
        (0.3, True, {}, "cleared", "wait"),
        (0.5, True, {}, "cleared", "wait"),
        (0.6, True, {}, "applying", "scale"),
        (0.7, True, {"replicas": 2, "trimmed": False}, "applying", "await deletions"),
        (0.8, True, {"replicas": 2}, "steady", "maintain"),
        (0.9, False, {"replicas": 1}, "steady", "scale"),  # growing deletes nothing
    ):
        step = step_of(progress, 2, replace(DEPLOYMENT, **changes), ReplicaSets(2, True), now, cleared)
        progress = step.update
        assert (progress.stage.value, step.action.value) == (stage, action), now


def test_deletions_that_a_replica_set_never_makes_are_awaited_only_so_long():
    progress, behind = update.Update(update.Stage.APPLYING), ReplicaSets(3, caught_up=False)
    for now, seen, stage, action in (
        (0, False, "applying", "await deletions"),
        (100, False, "applying", "await deletions"),  # the wait begins once Kubernetes has seen the write
        (101, True, "applying", "await deletions"),
        (116, True, "applying", "await deletions"),
        (117, True, "steady", "maintain"),
    ):
        step = step_of(progress, 3, replace(DEPLOYMENT, seen=seen, trimmed=seen), behind, now)
        progress = step.update
        assert (progress.stage.value, step.action.value) == (stage, action), now


@pytest.mark.parametrize(
    ("replica_sets", "stage"),
    [
        (ReplicaSets(2, True), "steady"),
        (ReplicaSets(4, True), "applying"),
        (ReplicaSets(3, False), "applying"),
    ],
)
def test_an_inherited_deployment_serves_at_once_unless_a_deletion_is_to_come(replica_sets, stage):
    unseen = replace(DEPLOYMENT, seen=False, trimmed=False)
    step = step_of(update.Update(update.Stage.INHERITED), 3, unseen, replica_sets, 0)
    assert step.update.stage.value == stage


@pytest.mark.parametrize("zero", [{"poolsize": 0}, {"max_size": 0}])
def test_in_a_pool_of_zero_a_starting_pod_outlives_its_caller(zero):
    world = World(replace(ENVIRONMENT, **zero))
    world.store()
    world.call()
    assert len(world.fill_pool(ready=False)) == 1
    assert world.resize() == 1
    world.time_out(*world.waiters)
    for seconds, size in ((0, 1), (29, 1), (2, 0)):
        world.now += seconds
        assert world.resize() == size


def test_a_streams_lease_covers_the_wait_for_its_headers_and_its_first_tap():
    manifest = manifests.function("f", "ns", "python", streaming={"idleTimeoutSeconds": 600})
    assert lease_time(Function.parse(manifest)) == 640
