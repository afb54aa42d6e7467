"""Lists what went wrong. It asks the pods, the callers and the API server, and believes no controller."""

import functools
from collections.abc import Iterable, Iterator

from hack.chaos.contents import SECRET
from hack.chaos.history import Answer, Losses
from hack.chaos.traffic import Traffic
from hack.chaos.world import INFINITE, PATIENCE, World
from hack.local.pod import Pod
from hack.local.real import Real
from hack.local.simulated import Flaw
from hack.namespace import is_ready, name_of
from hack.waiting import eventually
from shared import labels
from shared.wire import Json

BAD_CODE = "bad code"  # which `contents` judges


def loads_of(pod: Pod) -> int:
    """Of a simulated pod, all that got past its fence. Of a real one, those that succeeded."""
    return len(pod.loads) + _fetcher_log(pod).count('"loaded a function"')


def _fetcher_log(pod: Pod) -> str:
    fetcher = pod.sandbox.processes.get(labels.FETCHER_CONTAINER) if isinstance(pod.sandbox, Real) else None
    return fetcher.logs if fetcher else ""


def _is_shared(pod: Pod) -> bool:
    return bool(pod.manifest["metadata"]["labels"][labels.ENVIRONMENT_NAME] == INFINITE)


def double_loads(world: World) -> Iterator[str]:
    """A simulated pod takes a second load, which a real one would refuse, so the fence alone must stop it."""
    for pod in world.node.pods(world.space.name):
        if loads_of(pod) > 1 and not _is_shared(pod):
            yield f"loaded twice: {pod.name}, with {', '.join(load.function for load in pod.loads)}"


def mistake(answer: Answer) -> str:
    """What is wrong with it, if anything."""
    called, got = answer.function["metadata"], answer.body
    if got is None and Flaw.of(answer.entrypoint):
        return BAD_CODE
    if got is None:
        return "gone or empty pod"
    if got["function"] != called["name"]:
        return "wrong function"
    if got["generation"] < called["generation"] and labels.ROLLOUT not in called.get("annotations", {}):
        return "old code"
    return ""


def wrong_answers(answers: Iterable[Answer], losses: Losses) -> Iterator[str]:
    for answer in answers:
        # A fault that ends a pod breaks the calls in it, though their address was right when it was lent.
        until = answer.time + (answer.seconds if answer.body is None else 0)
        if (what := mistake(answer)) not in ("", BAD_CODE) and not losses.cover(
            answer.address, answer.time, until
        ):
            called = f"{name_of(answer.function)}, generation {answer.function['metadata']['generation']}"
            yield f"{what}: {called}, got {answer.body} from {answer.address} at {answer.time:.3f}"


async def stuck_rollouts(world: World, traffic: Traffic) -> list[str]:
    """Once the faults have ended, every function must come to run its latest code, with today's Secret."""

    async def is_current(function: Json) -> bool:
        answer = await traffic.insist(function)
        rotated = answer["secrets"][SECRET]["password"] == world.rotations[-1].value
        return bool(rotated and answer["generation"] >= function["metadata"]["generation"])

    stuck = []
    for name, function in world.functions.items():
        try:
            await eventually(functools.partial(is_current, function), PATIENCE, interval=0.2)
        except AssertionError:
            stuck.append(f"stuck rollout: {name} still has old code or an old Secret")
    return stuck


def crashes(world: World) -> Iterator[str]:
    for controller in world.space.controllers:
        if controller in world.controllers and controller.process.returncode is not None:
            yield f"crash: {controller.name} exited with status {controller.process.returncode}"
        if "Traceback" in controller.logs:
            yield f"crash: {controller.name} logged a traceback"
    for pod in world.node.pods(world.space.name):
        if "Traceback" in _fetcher_log(pod):
            yield f"crash: the fetcher of {pod.name} logged a traceback"
    if world.node.errors:
        yield f"crash: the stand-in node failed: {world.node.errors}"


async def leaks(world: World) -> list[str]:
    """Without calls, only full pools of unused or shared pods may remain; without Environments, nothing."""
    space = world.space

    async def only_pools() -> bool:
        pods = await space.pods(terminating=True)
        for pod in pods:
            state = pod["metadata"]["labels"][labels.STATE]
            seen = world.node.pod(pod)
            unused = state == labels.IDLE and not loads_of(seen)
            assert is_ready(pod) and (unused or _is_shared(seen)), f"{name_of(pod)} remains, {state}"
        found = [pod["metadata"]["labels"][labels.ENVIRONMENT_NAME] for pod in pods]
        sizes = {env: found.count(env) for env in world.sizes}
        assert sizes == world.sizes, f"the pools hold {sizes}, not {world.sizes}"
        return True

    async def nothing() -> bool:
        for kind in ("Deployment", "ReplicaSet", "Pod", "Service"):
            left = await space.list(kind)
            assert not left, f"{kind} {name_of(left[0])} remains"
        return True

    await space.patch(
        "Function", "blue-provisioned", {"metadata": {"annotations": {labels.PROVISIONED: None}}}
    )
    try:
        await eventually(only_pools, PATIENCE, what="the pools to settle", interval=0.2)
        for env in world.sizes:
            await space.delete("Environment", env)
        await eventually(nothing, PATIENCE, what="the pools to go", interval=0.2)
    except AssertionError as error:
        return [f"leak: {error}{await world.describe()}"]
    return []
