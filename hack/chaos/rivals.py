"""Faults that leave two controllers which each believe that they lead, and have both load the same pods."""

import asyncio
import contextlib
import random
import signal
import time
from collections.abc import AsyncIterator

from hack.chaos.failovers import moment
from hack.chaos.traffic import Traffic
from hack.chaos.world import PATIENCE, QUIET, Stalled, World, terms_of
from hack.local.programs import Controller
from hack.waiting import eventually


@contextlib.asynccontextmanager
async def _deposing(world: World) -> AsyncIterator[Controller]:
    """Gives a leader that has pods to contest. Afterwards it must come to see that its term is over."""

    async def with_pods() -> Controller | None:
        leader = await world.leader()
        reply = await leader.read("/v2/status")
        pools = reply.json()["pools"] if reply.status == 200 else []
        return leader if any(pool["name"] == QUIET and pool["ready"] > 1 for pool in pools) else None

    old = await moment(eventually(with_pods, PATIENCE, interval=0.2))
    began, pods = time.time(), world.node.pods(world.space.name)
    finished = {pod for pod in pods if pod.finished}
    yield old
    try:
        await eventually(
            lambda: terms_of(old)[-1].end < time.time() or terms_of(old)[-1].start > began, PATIENCE
        )
    except AssertionError:
        raise Stalled(f"{old.name} still leads {PATIENCE} s after another took the Lease") from None
    for pod in world.node.pods(world.space.name):
        if pod.finished and pod not in finished:
            world.losses.add(pod.address, began, time.time())


async def _contest(world: World, dice: random.Random, old: Controller) -> None:
    """Once `old` has a successor, asks each of the two for every pod of the pools that nobody else uses."""
    traffic = Traffic(world, dice)
    new = await world.leader(other_than=old)
    await asyncio.sleep(dice.choice((0, 0.1, 0.5)))  # to race with the fence, or to follow it
    await asyncio.gather(
        *(
            traffic.call(function, 1.5, at=controller)
            for env, function in world.contested.items()
            for _ in range(world.sizes[env])
            for controller in (old, new)
        )
    )


async def cut_the_leader_off_from_the_api_server(world: World, dice: random.Random) -> None:
    """Callers and pods still reach it. It loads a pod at once, which only that pod's fetcher then knows."""
    async with _deposing(world) as old:
        await old.proxy.refuse()
        try:
            await Traffic(world, dice).call(world.contested[QUIET], at=old)
            await _contest(world, dice, old)
        finally:
            await old.proxy.open()


async def cut_the_leader_off_from_its_lease(world: World, dice: random.Random) -> None:
    """It still sees the pods, and can write to them."""
    async with _deposing(world) as old:
        cut = old.proxy.inject(resource="leases", drop=True)
        old.proxy.cut_watches("leases")
        try:
            await _contest(world, dice, old)
        finally:
            cut.release()


async def freeze_the_leader_past_its_lease(world: World, dice: random.Random) -> None:
    """Calls pile up in its sockets meanwhile, and it wakes to them with its pods still held in memory."""
    async with _deposing(world) as old, asyncio.TaskGroup() as tasks:
        old.signal(signal.SIGSTOP)
        try:
            await world.leader(other_than=old)
            tasks.create_task(_contest(world, random.Random(dice.random()), old))
            await asyncio.sleep(dice.uniform(0.2, 1.2))
        finally:
            old.signal(signal.SIGCONT)


ALL = (
    cut_the_leader_off_from_the_api_server,
    cut_the_leader_off_from_its_lease,
    freeze_the_leader_past_its_lease,
)
