"""A call that waits for its pod, with the event loop's turns under the test's control."""

import asyncio
import gc
from dataclasses import replace
from types import SimpleNamespace

import pytest

from controller.core.function.state import Waiter
from controller.leader.function.allocator import Allocator, Call
from controller.leader.function.census import Census
from controller.problem import Blocked
from tests.unit.core.world import FUNCTION, World


async def waiting_call(pods=1, **settings):
    """The world, and the task of a call that has had its first turn."""
    world = World(**settings)
    for _ in range(pods):
        world.add_pod()
    world.settle()

    async def sync(*_):
        return world.store()

    pods = SimpleNamespace(healthy_in=bool)
    caches = SimpleNamespace(function=lambda *_: None, pods=pods, functions=SimpleNamespace(covers=bool))
    recorder = SimpleNamespace(refused=lambda *_: None, waited=lambda *_: None)
    context = replace(world.context, caches=caches, recorder=recorder)
    allocator = Allocator(context, SimpleNamespace(sync=sync), Census(context), bool)
    call = asyncio.create_task(allocator.acquire(Call(FUNCTION.key, FUNCTION.uid)))
    await asyncio.sleep(0)
    return world, call


async def test_a_call_outwaits_the_pod_ready_timeout_only_while_its_pod_is_loading():
    world, loading = await waiting_call(pod_ready_timeout=0.01)
    empty, podless = await waiting_call(pods=0, pod_ready_timeout=0.05)
    with pytest.raises(Blocked, match="got no pod within"):
        await podless
    assert not empty.state.functions["uid"].waiters

    address = world.end_load()
    assert await loading == address


@pytest.mark.parametrize("leaves_first", [True, False])
async def test_a_caller_that_leaves_in_the_turn_of_its_answer_keeps_no_lease(leaves_first):
    world, call = await waiting_call()
    specialization = world.loads[0].specialization
    events = [call.cancel, world.end_load]
    for event in events if leaves_first else reversed(events):
        event()
    assert len(specialization.leases) == 1
    with pytest.raises(asyncio.CancelledError):
        await call
    assert len(specialization.leases) == 0


async def test_a_cold_start_is_freed_without_the_cycle_collector_which_the_controller_seldom_runs():
    def waiters():
        return sum(type(item) is Waiter for item in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = waiters()
        world, call = await waiting_call()
        world.end_load()
        await call
        assert waiters() == before
    finally:
        gc.enable()
