"""Faults and changes that a leader must ride out. Each returns only if it struck."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import aiohttp

from hack.chaos import bad_code
from hack.chaos.contents import BROKEN, SECRET
from hack.chaos.failovers import moment
from hack.chaos.history import Change
from hack.chaos.world import BUSY, INFINITE, MAX_POOL_SIZE, STEADY, World, retried
from hack.local.faults import Fault
from hack.local.node import NODES
from hack.local.pod import Pod
from hack.local.proxy import Proxy, Request
from hack.namespace import is_ready
from hack.waiting import eventually
from shared import labels

NOTICED_WITHIN = 15  # seconds for a controller to learn of a pod's end; it gives up a silent watch after 10
SILENCES = (3, 12)  # seconds: over before a leader can be sure, and long enough to outlast a failover too


async def _endure(faults: Sequence[Fault[Any]], dice: random.Random, longest: float = 2) -> None:
    """Until one has struck, and a while longer."""
    try:
        await moment(eventually(lambda: any(fault.struck for fault in faults)))
        await asyncio.sleep(dice.uniform(0.3, longest))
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


async def slow_down_the_api_server(world: World, dice: random.Random) -> None:
    """Each request takes effect at once, and its reply comes late."""
    delay = dice.uniform(0.3, 2)
    proxies = [controller.proxy for controller in world.controllers]
    await _endure([proxy.inject(delay=delay, after=True, watch=False) for proxy in proxies], dice, longest=6)


async def restart_the_webhook(world: World, dice: random.Random) -> None:
    webhook = world.space.cluster.webhook
    await webhook.stop()
    await asyncio.sleep(dice.uniform(0, 1))
    await webhook.start()


async def lose_replies_to_loads(world: World, dice: random.Random) -> None:
    await _endure([world.node.on_load(world.space.name, after=True, drop=True, times=2)], dice)


async def _some_pods(world: World, dice: random.Random, count: int) -> list[Pod]:
    def running() -> list[Pod]:
        return [
            pod for pod in world.node.pods(world.space.name) if is_ready(pod.manifest) and not pod.deleted
        ]

    pods = await moment(eventually(running))
    return dice.sample(pods, min(count, len(pods)))


async def _harm(world: World, dice: random.Random, count: int, how: Callable[[Pod], Awaitable[None]]) -> None:
    async def harm(pod: Pod) -> None:
        began = time.time()
        try:
            await how(pod)
        finally:
            world.losses.add(pod.address, began, time.time() + NOTICED_WITHIN)

    await asyncio.gather(*map(harm, await _some_pods(world, dice, count)))


async def kill_pods(world: World, dice: random.Random) -> None:
    async def kill(pod: Pod) -> None:
        await retried(lambda: world.space.delete("Pod", pod.name, grace=0))

    await _harm(world, dice, dice.randint(1, 5), kill)


async def crash_a_runtime(world: World, dice: random.Random) -> None:
    """New code of a `safe` function is blamed for it, so its author deploys again."""

    async def crash(pod: Pod) -> None:
        began = time.time()
        try:
            await moment(pod.restart_runtime())
        finally:
            for name in {load.function for load in pod.loads} & world.functions.keys():
                if labels.ROLLOUT in world.functions[name]["metadata"].get("annotations", {}):
                    await world.deploy(name)
                    world.crashes.add(name, began, time.time())

    await _harm(world, dice, 1, crash)


async def resize_a_pool(world: World, dice: random.Random) -> None:
    env = dice.choice(BUSY)
    world.sizes[env] = dice.choice([size for size in range(MAX_POOL_SIZE + 1) if size != world.sizes[env]])
    await world.change("Environment", env, {"poolsize": world.sizes[env]})


async def roll_a_pool(world: World, dice: random.Random) -> None:
    image = f"{world.space.image}:{next(world.serial)}"
    env, began = dice.choice((*BUSY, INFINITE, STEADY)), time.time()
    await world.change("Environment", env, {"runtime": {"image": image}})
    world.upheaval(began, time.time() + NOTICED_WITHIN, env)


async def edit_a_function(world: World, dice: random.Random) -> None:
    await world.deploy(dice.choice(sorted(world.functions)))


async def deploy_broken_code_safely(world: World, dice: random.Random) -> None:
    """And mend it, once a load of it has failed."""
    name, loads = f"{dice.choice(BUSY)}-safe", world.node.loads
    before = len(loads(world.functions[name]))
    await world.deploy(name, broken=True)
    try:
        await moment(
            eventually(
                lambda: any(BROKEN.encode() in load.body for load in loads(world.functions[name])[before:])
            )
        )
        await asyncio.sleep(dice.uniform(0, 2))
    finally:
        await world.deploy(name)


async def rotate_the_secret(world: World, dice: random.Random) -> None:
    password = str(next(world.serial))
    world.rotations.append(Change(time.time(), password))
    await retried(lambda: world.space.patch("Secret", SECRET, {"stringData": {"password": password}}))


async def cordon_a_node(world: World, dice: random.Random) -> None:
    node, began = dice.choice(NODES), time.time()
    await retried(lambda: world.node.cordon(node))
    await asyncio.sleep(dice.uniform(1, 4))
    await retried(lambda: world.node.cordon(node, False))
    world.upheaval(began, time.time())


async def taint_a_node(world: World, dice: random.Random) -> None:
    node, began = dice.choice(NODES), time.time()
    await retried(lambda: world.node.taint(node, "karpenter.sh/disrupted"))
    await asyncio.sleep(dice.uniform(1, 4))
    await retried(lambda: world.node.taint(node))
    world.upheaval(began, time.time())


async def evict_pods(world: World, dice: random.Random) -> None:
    """As the webhook and the API server would, for an evictor that soon gives up. It excuses no lost call."""

    async def evict(pod: Pod) -> None:
        for _ in range(8):
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                route = f"/v2/eviction?namespace={pod.namespace}&name={pod.name}"
                reply = await asyncio.wait_for(dice.choice(world.controllers).post(route, b""), 1)
                if (reply.status, reply.text) == (200, ""):
                    await retried(lambda: world.space.delete("Pod", pod.name))
                    return
            await asyncio.sleep(0.3)

    began = time.time()
    await asyncio.gather(*map(evict, pods := await _some_pods(world, dice, dice.randint(1, 5))))
    for name in {load.function for pod in pods for load in pod.loads}:
        world.upheavals.add(name, began, time.time() + NOTICED_WITHIN)


async def silence_a_node(world: World, dice: random.Random) -> None:
    began, seconds = time.time(), dice.choice(SILENCES)
    async with world.node.silent(dice.choice(NODES), world.space.name) as pods:
        for pod in pods:
            world.losses.add(pod.address, began, began + seconds + NOTICED_WITHIN)
        world.upheaval(began, began + seconds + NOTICED_WITHIN)
        await asyncio.sleep(seconds)


ALL = (
    cut_watches,
    expire_watches,
    stall_watches,
    fail_writes,
    lose_replies_to_writes,
    slow_down_the_api_server,
    restart_the_webhook,
    lose_replies_to_loads,
    kill_pods,
    crash_a_runtime,
    resize_a_pool,
    roll_a_pool,
    edit_a_function,
    deploy_broken_code_safely,
    *bad_code.ALL,
    rotate_the_secret,
    cordon_a_node,
    taint_a_node,
    evict_pods,
    silence_a_node,
)
