"""A burst's pods stay in their ReplicaSet while they load, so that no new pod starts beside them."""

from dataclasses import replace

import pytest

from controller.core.pool import refills
from tests.unit.core.world import ENVIRONMENT, World


def burst(calls, size, nodes=("a",), **environment):
    world = World(replace(ENVIRONMENT, poolsize=size, **environment))
    for number, pod in enumerate(world.fill_pool()):
        world.change(pod.uid, node=nodes[number % len(nodes)])
    world.store()
    world.settle()
    for _ in range(calls):
        world.call()
    assert len(world.loads) == calls
    return world


def claimed(world, after=1):
    world.now += after
    world.settle()
    return sum(pod.claimed for pod in world.pods.values())


def test_each_pod_of_a_burst_is_claimed_when_its_load_ends():
    world = burst(3, size=4)
    assert claimed(world) == 0
    assert sum(bool(pod.function_uid) for pod in world.pods.values()) == 3  # which policies may select by
    world.end_load()
    assert claimed(world) == 1
    world.end_load()
    assert claimed(world) == 3  # since one load is no burst


def test_slow_loads_hold_the_refill_back_only_for_a_moment():
    world = burst(2, size=3)
    assert claimed(world, refills.LONGEST_WAIT - 1) == 0
    assert claimed(world) == 2


def test_the_refill_begins_as_soon_as_the_pool_is_empty():
    world = burst(2, size=3)
    assert claimed(world) == 0
    world.call()
    assert claimed(world, 2 * refills.LOOK_EVERY) == 3


@pytest.mark.parametrize("case", [{"nodes": ("a", "b")}, {"max_size": 9}], ids=["spread", "self-sizing"])
def test_other_refills_never_wait(case):
    assert claimed(burst(2, size=3, **case)) == 2
