"""Faults and changes that a leader must ride out. Each returns only if it struck."""

import asyncio
import random
from collections.abc import Callable, Sequence
from typing import Any

from hack.chaos.failovers import moment
from hack.chaos.world import BROKEN, ENVIRONMENTS, MAX_POOL_SIZE, SECRET, World, retried
from hack.local.faults import Fault
from hack.local.node import NODES
from hack.local.pod import Pod
from hack.local.proxy import Proxy, Request
from hack.namespace import is_ready
from hack.waiting import eventually


async def _endure(faults: Sequence[Fault[Any]], dice: random.Random) -> None:
    """Until one has struck, and a while longer."""
    try:
        await moment(eventually(lambda: any(fault.struck for fault in faults)))
        await asyncio.sleep(dice.uniform(0.3, 2))
    finally:
        for fault in faults:
            fault.release()


async def _end_watches(world: World, end: Callable[[Proxy], int]) -> None:
    await moment(eventually(lambda: sum(end(controller.proxy) for controller in world.controllers)))


async def cut_watches(world: World, dice: random.Random) -> None:
    mid_line = dice.random() < 0.5
    await _end_watches(world, lambda proxy: proxy.cut_watches(mid_line=mid_line))


async def expire_watches(world: World, dice: random.Random) -> None:
    await _end_watches(world, Proxy.expire_watches)


async def stall_watches(world: World, dice: random.Random) -> None:
    resource = dice.choice(("pods", ""))
    await _endure([controller.proxy.stall_watches(resource) for controller in world.controllers], dice)


async def _spoil_writes(world: World, dice: random.Random, **how: Any) -> None:
    spared = dice.choice(("leases", ""))

    def is_write(request: Request) -> bool:
        return request.method != "GET" and request.resource != spared

    await _endure([controller.proxy.inject(where=is_write, **how) for controller in world.controllers], dice)


async def fail_writes(world: World, dice: random.Random) -> None:
    await _spoil_writes(world, dice, status=dice.choice((409, 429, 500, 503)))


async def lose_replies_to_writes(world: World, dice: random.Random) -> None:
    await _spoil_writes(world, dice, after=True, drop=True)


async def lose_replies_to_loads(world: World, dice: random.Random) -> None:
    await _endure([world.node.on_load(world.space.name, after=True, drop=True, times=2)], dice)


async def _victims(world: World, dice: random.Random, count: int) -> list[Pod]:
    def running() -> list[Pod]:
        return [
            pod for pod in world.node.pods(world.space.name) if is_ready(pod.manifest) and not pod.deleted
        ]

    pods = await moment(eventually(running))
    pods = dice.sample(pods, min(count, len(pods)))
    world.harmed.update(pod.address for pod in pods)
    return pods


async def kill_pods(world: World, dice: random.Random) -> None:
    async def kill(pod: Pod) -> None:
        await retried(lambda: world.space.delete("Pod", pod.name, grace=0))

    await asyncio.gather(*map(kill, await _victims(world, dice, dice.randint(1, 5))))


async def crash_a_runtime(world: World, dice: random.Random) -> None:
    (pod,) = await _victims(world, dice, 1)
    await moment(pod.restart_runtime())


async def resize_a_pool(world: World, dice: random.Random) -> None:
    env = dice.choice(ENVIRONMENTS)
    world.sizes[env] = dice.choice([size for size in range(MAX_POOL_SIZE + 1) if size != world.sizes[env]])
    await world.change("Environment", env, {"poolsize": world.sizes[env]})


async def roll_a_pool(world: World, dice: random.Random) -> None:
    image = f"{world.space.image}:{next(world.serial)}"
    await world.change("Environment", dice.choice(ENVIRONMENTS), {"runtime": {"image": image}})


async def _deploy(world: World, name: str, entry: str = "") -> None:
    entry = entry or f"main.main{next(world.serial)}"
    world.functions[name] = await world.change("Function", name, {"package": {"functionName": entry}})


async def edit_a_function(world: World, dice: random.Random) -> None:
    await _deploy(world, dice.choice(sorted(world.functions)))


async def deploy_broken_code_safely(world: World, dice: random.Random) -> None:
    """And mend it, once a load of it has failed."""
    name, loads = f"{dice.choice(ENVIRONMENTS)}-safe", world.node.loads
    before = len(loads(world.functions[name]))
    await _deploy(world, name, BROKEN)
    try:
        await moment(
            eventually(
                lambda: any(BROKEN.encode() in load.body for load in loads(world.functions[name])[before:])
            )
        )
        await asyncio.sleep(dice.uniform(0, 2))
    finally:
        await _deploy(world, name)


async def rotate_the_secret(world: World, dice: random.Random) -> None:
    password = str(next(world.serial))
    await retried(lambda: world.space.patch("Secret", SECRET, {"stringData": {"password": password}}))


async def cordon_a_node(world: World, dice: random.Random) -> None:
    node = dice.choice(NODES)
    await retried(lambda: world.node.cordon(node))
    await asyncio.sleep(dice.uniform(1, 4))
    await retried(lambda: world.node.cordon(node, False))


ALL = (
    cut_watches,
    expire_watches,
    stall_watches,
    fail_writes,
    lose_replies_to_writes,
    lose_replies_to_loads,
    kill_pods,
    crash_a_runtime,
    resize_a_pool,
    roll_a_pool,
    edit_a_function,
    deploy_broken_code_safely,
    rotate_the_secret,
    cordon_a_node,
)
