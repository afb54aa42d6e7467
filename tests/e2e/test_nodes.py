"""A worker leaves, or goes silent. The controllers and the webhooks stay on the first node."""

import asyncio
import contextlib

import pytest

from hack.node import workers
from hack.node.configuration import NAME
from hack.waiting import eventually
from shared import labels
from tests.e2e.release import WHO
from tests.e2e.traffic import repeating

# These tests call as a router does, from the first node, whose own processes only its own pods admit.
POLICY = {"callers": [{"ipBlock": {"cidr": f"{workers.address(workers.GATEWAY)}/32"}}]}
SLOW_TO_LOAD = f"import time\ntime.sleep(2)\n{WHO}"


@pytest.fixture(scope="module")
async def machines(session_release):
    await session_release.install(networkPolicy=POLICY)
    with workers.started(session_release.node) as started:
        yield {worker.name: worker for worker in started}


@pytest.fixture
def space(release):
    return release.space


async def warm_on_a_worker(release, space):
    """Gives a function, and the name of its pod's node."""
    podspec = {"containers": [], "nodeSelector": workers.LABEL}
    await space.environment(poolsize=2, terminationGracePeriod=1, runtime={"podspec": podspec})
    assert {pod["spec"]["nodeName"] for pod in await space.warm("python", 2)} == set(workers.NUMBERS)
    function = await space.function(code=SLOW_TO_LOAD, requestsPerPod=10, concurrency=1)
    pod = await space.get("Pod", await release.router.answer(function))
    await space.warm("python", 2)
    return function, pod["spec"]["nodeName"]


async def test_a_drain_fails_no_call_and_has_none_wait_for_a_load(machines, release, space):
    function, node = await warm_on_a_worker(release, space)

    async def call():
        return await release.router.answer(function, "/?sleep=0.2")

    try:
        async with repeating(call, callers=2) as pods:
            await release.run(f"kubectl drain {node} --delete-emptydir-data --timeout=120s")
    finally:
        await release.run(f"kubectl uncordon {node}")
    (entry,) = (await release.router.read("/v2/status")).json()["functions"]
    assert [start["reason"] for start in entry["recentColdStarts"]] == ["callers", "departure"]
    assert len(set(pods)) == 2 and not await space.list("PodDisruptionBudget")


async def test_a_silent_node_is_found_before_kubernetes_finds_it(machines, release, space):
    function, node = await warm_on_a_worker(release, space)

    async def answers_elsewhere():
        with contextlib.suppress(TimeoutError):
            pod = await space.get("Pod", await asyncio.wait_for(release.router.answer(function), 5))
            return pod["spec"]["nodeName"] not in (node, NAME)

    machines[node].cut()
    try:
        await eventually(answers_elsewhere)
        await release.router.answer(await space.function("cold", code=WHO))
        report = await release.run("python -m warmpool doctor --check=nodes")
        conditions = (await release.api.get("Node", node))["status"]["conditions"]
    finally:
        machines[node].restore()
    assert f"Node {node} is silent" in report
    assert {item["type"]: item["status"] for item in conditions}["Ready"] == "True"

    async def pool_is_back_to_size():
        return len(await space.pods(f"{labels.STATE}={labels.IDLE}")) == 2

    await eventually(pool_is_back_to_size)
