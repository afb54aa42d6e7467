"""Lists what went wrong. It asks the pods, the callers and the API server, and believes no controller."""

import functools
from collections.abc import Iterator

from hack.chaos.traffic import LONG_WAIT, Traffic
from hack.chaos.world import PATIENCE, World
from hack.namespace import is_ready, name_of
from hack.waiting import eventually
from shared import labels
from shared.wire import Json


def double_loads(world: World) -> Iterator[str]:
    """Being asked counts, since Fission's fetcher would not refuse."""
    for pod in world.node.pods(world.space.name):
        if len(pod.loads) > 1:
            yield f"loaded twice: {pod.name}, with {', '.join(load.function for load in pod.loads)}"


def wrong_answers(world: World, traffic: Traffic) -> Iterator[str]:
    for answer in traffic.answers:
        called, reply = answer.function["metadata"], answer.reply
        if reply.status != 200:
            if reply.address not in world.harmed:  # no controller can know of a crash before it is told
                yield f"empty pod: {called['name']} was sent to {world.node.pod(reply.address).name}"
        elif (got := reply.json())["uid"] != called["uid"]:
            yield f"wrong function: {got['function']} in {got['pod']} answered for {called['name']}"
        elif got["generation"] < called["generation"] and labels.ROLLOUT not in called.get("annotations", {}):
            yield f"old code: {got} answered for generation {called['generation']}"


async def stuck_rollouts(world: World, traffic: Traffic) -> list[str]:
    """Once the faults have ended, every function must come to run its latest code."""

    async def is_current(function: Json) -> bool:
        answered = await traffic.call(function, LONG_WAIT)
        return (
            answered and traffic.answers[-1].reply.json()["generation"] >= function["metadata"]["generation"]
        )

    stuck = []
    for name, function in world.functions.items():
        try:
            await eventually(functools.partial(is_current, function), PATIENCE, interval=0.2)
        except AssertionError:
            stuck.append(f"stuck rollout: {name} still runs old code")
    return stuck


def crashes(world: World) -> Iterator[str]:
    for controller in world.space.controllers:
        if controller in world.controllers and controller.process.returncode is not None:
            yield f"crash: {controller.name} exited with status {controller.process.returncode}"
        if "Traceback" in controller.logs:
            yield f"crash: {controller.name} logged a traceback"


async def leaks(world: World) -> list[str]:
    """Without calls, only full pools of unused pods may remain; without Environments, nothing."""
    space = world.space

    async def only_pools() -> bool:
        pods = await space.pods(terminating=True)
        for pod in pods:
            state = pod["metadata"]["labels"][labels.STATE]
            unused = state == labels.IDLE and is_ready(pod) and not world.node.pod(pod).loads
            assert unused, f"{name_of(pod)} remains, {state}"
        found = [pod["metadata"]["labels"][labels.ENVIRONMENT_NAME] for pod in pods]
        sizes = {env: found.count(env) for env in world.sizes}
        assert sizes == world.sizes, f"the pools hold {sizes}, not {world.sizes}"
        return True

    async def nothing() -> bool:
        for kind in ("Deployment", "ReplicaSet", "Pod", "Service", "PodDisruptionBudget"):
            left = await space.list(kind)
            assert not left, f"{kind} {name_of(left[0])} remains"
        return True

    try:
        await eventually(only_pools, PATIENCE, what="the pools to settle", interval=0.2)
        for env in world.sizes:
            await space.delete("Environment", env)
        await eventually(nothing, PATIENCE, what="the pools to go", interval=0.2)
    except AssertionError as error:
        return [f"leak: {error}{await world.describe()}"]
    return []
