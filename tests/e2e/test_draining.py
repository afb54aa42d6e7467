"""How pods end under a real kubelet. The grace period is an hour, so one that waits it out fails its test."""

import asyncio

import pytest

from hack.node.configuration import NAME
from hack.waiting import consistently, eventually
from shared import labels
from tests.e2e.release import WHO, uids

HOUR = 3600
DRAIN = f"kubectl drain {NAME} --pod-selector={labels.POOL} --delete-emptydir-data --timeout=120s"


@pytest.fixture(autouse=True)
async def uncordon(release):
    yield
    await release.run(f"kubectl uncordon {NAME}")


async def test_never_used_pods_end_at_once_when_their_node_is_drained(release, space):
    await space.environment(terminationGracePeriod=HOUR)
    before = await space.warm("python", 2)
    assert before[0]["spec"]["terminationGracePeriodSeconds"] == HOUR
    await release.run(DRAIN)
    assert not uids(before) & uids(await space.pods(terminating=True))


async def test_never_used_pods_end_at_once_with_their_environment(space):
    await space.environment(terminationGracePeriod=HOUR)
    await space.warm("python", 2)
    await space.delete("Environment", "python")

    async def gone():
        return not await space.pods(labels.POOL, terminating=True)

    await eventually(gone)


async def test_a_drain_needs_no_force_and_an_evicted_pod_finishes_its_request(release, space):
    await space.environment(poolsize=1, terminationGracePeriod=20)
    function = await space.function(code=WHO)
    name = await release.router.answer(function)
    await release.router.untap(function, address := await release.router.get(function))
    drain = asyncio.create_task(release.run(DRAIN))

    async def evicted():  # once it is clear that there is no node to move to
        return "deletionTimestamp" in (await space.get("Pod", name))["metadata"]

    await eventually(evicted, 90)
    # Longer than the 5 s that the runtime itself waits after SIGTERM.
    assert (await release.router.invoke(function, address, "/?sleep=12")).text == name
    await drain
    assert not await space.find("Pod", name)


async def test_a_cordon_of_the_only_node_takes_no_pod_away(release, space):
    await space.environment(poolsize=1, terminationGracePeriod=1)
    function, router = await space.function(code=WHO), release.router
    name = await router.answer(function)
    (idle,) = await space.warm("python", 1)

    async def same_pod():
        return await router.answer(function) == name

    await release.run(f"kubectl cordon {NAME}")
    await eventually(lambda: space.events("RolloutBlocked"))
    await consistently(same_pod, 3)
    assert await router.answer(await space.function("cold", code=WHO)) == idle["metadata"]["name"]
