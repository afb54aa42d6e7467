"""Faults that take the leader, or its API server, away. Each returns only if it struck as its name says."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from hack.chaos.world import BUSY, REAL, World
from hack.local.faults import Fault
from hack.local.programs import Controller
from hack.local.proxy import Request
from hack.router import Refused
from hack.waiting import eventually
from shared import labels
from shared.wire import Json

T = TypeVar("T")

AIM = 20  # seconds to wait for the moment at which a fault is to strike


class Missed(Exception):
    """The moment did not come, as when another fault got in the way. It is not counted."""


async def moment(coming: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(coming, AIM)
    except (TimeoutError, Refused) as error:
        raise Missed(repr(error)) from error


@dataclass(frozen=True)
class ColdStart:
    """Of a new function, which nobody else calls."""

    leader: Controller
    function: Json

    @contextlib.asynccontextmanager
    async def under_way(self) -> AsyncIterator[None]:
        call = asyncio.create_task(self.leader.get(self.function))
        try:
            yield
        finally:
            call.cancel()
            await asyncio.gather(call, return_exceptions=True)


@contextlib.asynccontextmanager
async def _cold_start(
    world: World, dice: random.Random, leader: Controller, envs: Sequence[str] = (*BUSY, REAL)
) -> AsyncIterator[ColdStart]:
    name = f"new-{next(world.serial)}"
    function = await world.function(name, dice.choice(envs))
    try:
        yield ColdStart(leader, function)
    finally:
        leader.proxy.clear()
        for kind in ("Function", "Package"):
            await world.space.delete(kind, name)


def _hold_records(leader: Controller, **how: Any) -> Fault[Request]:
    def is_record(request: Request) -> bool:
        return labels.CLAIMED in request.body or labels.LOADED in request.body

    return leader.proxy.inject(method="PATCH", resource="pods", where=is_record, hold=True, **how)


async def kill_before_the_fetcher_call(world: World, dice: random.Random) -> None:
    leader = await world.leader()
    leader.proxy.stall_watches("functions")  # so the cold start must read the Function, and waits there
    async with _cold_start(world, dice, leader) as cold:
        read = leader.proxy.inject(path=f"/functions/{cold.function['metadata']['name']}", hold=True)
        async with cold.under_way():
            await moment(read.reached())
            await world.end(leader)


async def kill_during_the_load(world: World, dice: random.Random) -> None:
    async with _cold_start(world, dice, await world.leader(), BUSY) as cold:  # a real load cannot be held
        load = world.node.on_load(cold.function, hold=True)
        try:
            async with cold.under_way():
                await moment(load.reached())
                await asyncio.sleep(dice.choice((0, 0.3)))  # before the claim is written, or after
                await world.end(cold.leader)
        finally:
            load.release()


async def kill_before_the_record_and_lose_it(world: World, dice: random.Random) -> None:
    async with _cold_start(world, dice, await world.leader()) as cold:
        records = _hold_records(cold.leader, drop=True)
        await moment(cold.leader.get(cold.function))
        await moment(records.reached())
        await world.end(cold.leader)


async def kill_before_the_record_and_deliver_it_late(world: World, dice: random.Random) -> None:
    async with _cold_start(world, dice, await world.leader()) as cold:
        records = _hold_records(cold.leader)
        await moment(cold.leader.get(cold.function))
        await moment(records.reached())
        await world.end(cold.leader)
        await world.leader()
        await asyncio.sleep(dice.choice((0, 0.1, 0.5)))  # to race with the fence, or to follow it


async def kill_after_the_record(world: World, dice: random.Random) -> None:
    async with _cold_start(world, dice, await world.leader()) as cold:
        pod = world.node.pod(await moment(cold.leader.get(cold.function)))
        await moment(eventually(lambda: labels.LOADED in pod.manifest["metadata"]["annotations"]))
        await world.end(cold.leader)


async def stop_the_leader_cleanly(world: World, dice: random.Random) -> None:
    await world.end(await world.leader(), cleanly=True)


async def restart_the_api_server(world: World, dice: random.Random) -> None:
    await world.space.cluster.stop_api_server()
    await asyncio.sleep(dice.uniform(0, 2))
    await world.space.cluster.start_api_server()


async def restart_etcd(world: World, dice: random.Random) -> None:
    await world.space.cluster.plane.restart_etcd(after=dice.uniform(0, 2))


OUTAGES = (restart_the_api_server, restart_etcd)
ALL = (
    kill_before_the_fetcher_call,
    kill_during_the_load,
    kill_before_the_record_and_lose_it,
    kill_before_the_record_and_deliver_it_late,
    kill_after_the_record,
    stop_the_leader_cleanly,
    *OUTAGES,
)
