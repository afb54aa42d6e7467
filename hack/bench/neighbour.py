"""Cold starts in one namespace, while a policy webhook holds up every write to the pods of another."""

import asyncio
import contextlib
import statistics
from collections.abc import AsyncIterator

from hack.bench.common import BRIEF, each, timed
from hack.bench.report import Report, in_turns
from hack.local.cluster import Cluster
from hack.local.programs import Controller
from hack.local.space import Space
from hack.waiting import eventually
from shared.wire import Json

ALONE, BESIDE = SIDES = "with no write held up", "beside the stalled namespace"


async def run(report: Report, cluster: Cluster) -> None:
    repeats: dict[str, list[list[float]]] = {side: [] for side in SIDES}
    for side in in_turns(SIDES, report.size(3, 1)):
        async with Space(cluster) as space:
            repeats[side].append(await _repeat(space, report.size(100, 10), stalled=side == BESIDE))
    alone, beside = (report.latency(side, repeats[side]) for side in SIDES)
    ratio = statistics.median(beside) / statistics.median(alone)
    report.verdict(f"beside a stalled namespace: {ratio:.2f} times as long", "at most 2", ratio <= 2)


async def _repeat(space: Space, pods: int, *, stalled: bool) -> list[float]:
    """The neighbour takes all its pods at once. Our pool has one, so each call waits for it to refill."""
    neighbour = await space.sibling()
    controller = await space.controller(f"--namespaces={neighbour.name}")
    await space.environment(poolsize=1, **BRIEF)
    await neighbour.environment(poolsize=pods, **BRIEF)
    ours, theirs = await space.function(onceOnly=True), await neighbour.function()
    await asyncio.gather(space.warm("python", 1), neighbour.warm("python", pods, timeout=300))
    if not stalled:
        return await _back_to_back(controller, ours)
    async with _silent_webhook(neighbour) as held:
        await each(range(pods), lambda _: controller.get(theirs))
        await eventually(lambda: held)
        return await _back_to_back(controller, ours)


async def _back_to_back(controller: Controller, function: Json) -> list[float]:
    await controller.call(function)  # takes the pod that was ready
    return [(await timed(controller.call(function)))[0] for _ in range(15)]


@contextlib.asynccontextmanager
async def _silent_webhook(space: Space) -> AsyncIterator[list[asyncio.StreamWriter]]:
    """Each update of a pod waits 5 s for it, and is then let through. Yields the connections that it got."""
    held: list[asyncio.StreamWriter] = []
    server = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
    kind = "ValidatingWebhookConfiguration"
    hook = {
        "name": "silent.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "failurePolicy": "Ignore",
        "timeoutSeconds": 5,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await space.api.create({"kind": kind, "metadata": {"name": space.name}, "webhooks": [hook]})
    try:
        await asyncio.sleep(2)  # for the API server to take it up
        yield held
    finally:
        await space.api.delete(kind, space.name)
        server.close()
        for writer in held:
            writer.close()
