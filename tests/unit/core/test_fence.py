"""What a fetcher's word lets a leader do: keep a dead leader's idle pods, and load without the Lease."""

from dataclasses import replace

import pytest

from controller.core.pod.holding import FenceReply
from tests.unit.core.world import ENVIRONMENT, World, returning


def warm_world(fetcher="builtin"):
    world = World(replace(ENVIRONMENT, poolsize=3))
    world.fetcher = fetcher
    world.store()
    return world, {pod.uid for pod in world.fill_pool()}


def ready(world):
    return {pod.observed.uid for pod in world.pool.ready}


def test_a_new_leader_keeps_the_unused_pods_and_drains_the_one_whose_load_was_never_recorded():
    world, pods = warm_world()
    world.call()
    (used,) = world.asked
    world.lead()
    world.settle()
    assert ready(world) == pods - {used}
    assert world.retirements == {used: ("fenced", world.now)} and world.pods[used].claimed


@pytest.mark.parametrize("fetcher", ["builtin", "fission"])
def test_it_keeps_none_whose_fetcher_cannot_say(fetcher):
    world, pods = warm_world(fetcher)
    world.fetchers_answer = False
    world.lead()
    world.settle()
    assert not ready(world) and world.retirements.keys() == pods


def test_it_keeps_none_that_the_dead_leader_was_scaling_away():
    world, _ = warm_world()
    world.apply(lambda state, now: next(iter(world.pool.ready)).withdraw())
    world.settle()
    world.lead()
    world.settle()
    assert len(ready(world)) == 2


def test_a_pod_that_a_later_leader_has_asked_is_never_offered():
    world = World()
    world.context.fetchers.fence = returning(lambda pod, host: FenceReply.REFUSED)
    pod = world.add_pod()
    world.settle()
    assert not ready(world) and pod.uid in world.retirements


def test_without_the_lease_cold_starts_go_on_for_five_minutes_until_the_pool_is_empty():
    world, _ = warm_world()
    world.store(timeout=1000)
    world.claiming = False
    for _ in range(3):
        world.pass_time(100)
        assert world.call() == [world.end_load()]
    (refusal,) = world.call()
    assert (refusal.status, refusal.cause) == (503, "no-leader")


def test_without_the_lease_a_pod_whose_fetcher_took_no_epoch_is_not_loaded():
    world, _ = warm_world("fission")
    world.claiming = False
    assert world.call()[0].status == 503 and not world.asked


def test_a_fetcher_that_does_not_answer_is_asked_again_then_named_and_at_last_replaced():
    world = World()
    world.fetchers_answer = False
    (pod,) = world.fill_pool()
    for seconds, problem, retired in ((1, None, False), (4, "container", False), (40, None, True)):
        for _ in range(4 * seconds if retired else 2 * seconds):
            world.pass_time(0.25 if retired else 0.5), world.settle()
        world.diagnose()
        assert not ready(world) and (pod.uid in world.retirements) == retired
        assert (world.pool.problem and world.pool.problem.cause) == problem
