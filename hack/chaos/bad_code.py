"""Deploys of code that loads, and then raises, hangs or exits. Each is mended before it returns."""

import asyncio
import random
import time

from controller.records import Loaded
from hack.chaos.contents import BAD_FOR, SEEN_BY_A_CHECK
from hack.chaos.failovers import moment
from hack.chaos.history import BadDeploy
from hack.chaos.traffic import Traffic
from hack.chaos.world import CHECKED, GUARDED, World
from hack.local.pod import Pod
from hack.local.simulated import Flaw
from hack.namespace import is_ready
from hack.waiting import eventually
from shared import labels

CALM = 3  # seconds without the bad code, after which its author stops watching


async def deploy_bad_code_safely(world: World, dice: random.Random) -> None:
    await _deploy(world, dice, GUARDED, dice.choice(list(Flaw)))


async def deploy_code_that_fails_its_check(world: World, dice: random.Random) -> None:
    await _deploy(world, dice, CHECKED, dice.choice(SEEN_BY_A_CHECK))


async def _deploy(world: World, dice: random.Random, name: str, flaw: Flaw) -> None:
    good, began = await moment(eventually(lambda: _proven_pod(world, name))), time.time()
    entrypoint = await world.deploy(name, flaw)
    try:
        loads = world.node.loads
        await moment(
            eventually(lambda: entrypoint in (load.entrypoint for load in loads(world.functions[name])))
        )
        loaded = time.time()
        await _call_until_it_is_well(world, dice, name)
        world.bad_deploys.append(BadDeploy(name, entrypoint, good.address, began, loaded, time.time()))
    finally:
        await world.deploy(name)


def _proven_pod(world: World, name: str) -> Pod | None:
    """As it is recorded. Without one there is no way back."""
    for pod in world.node.pods(world.space.name):
        records = Loaded.decode(pod.manifest["metadata"]["annotations"].get(labels.LOADED, ""))
        proven = any(record.function.name == name and not record.unproven for record in records)
        if proven and is_ready(pod.manifest) and not pod.deleted:
            return pod
    return None


async def _call_until_it_is_well(world: World, dice: random.Random, name: str) -> None:
    """Or for long enough that the judge will object."""
    traffic, began = Traffic(world, dice), time.time()
    unwell_at = began
    while time.time() < began + BAD_FOR + 2 * CALM:
        answer = await traffic.call(world.functions[name])
        if not answer or Flaw.of(answer["entrypoint"]):
            unwell_at = time.time()
        elif time.time() > unwell_at + CALM:
            return
        await asyncio.sleep(0.05)


ALL = (deploy_bad_code_safely, deploy_code_that_fails_its_check)
