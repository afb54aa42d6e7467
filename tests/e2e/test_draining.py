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


async def test_an_evicted_pod_gets_its_grace_period_to_finish_a_request(release, space):
    await space.environment(poolsize=1, terminationGracePeriod=20)
    function = await space.function(code=WHO)
    name = await release.router.answer(function)
    address = await release.router.get(function)
    # Longer than the 5 s that the runtime itself waits after SIGTERM.
    slow = asyncio.create_task(release.router.invoke(function, address, "/?sleep=12"))
    await release.run(DRAIN, "--force")
    assert (await slow).text == name
    assert not await space.find("Pod", name)


async def test_a_cordon_moves_a_function_off_once_its_lease_has_ended(release, space):
    await space.environment(poolsize=1, terminationGracePeriod=1)
    function, router = await space.function(code=WHO, retainPods=1), release.router
    address = await router.get(function)
    name = (await router.invoke(function, address)).text

    async def stays():
        return "deletionTimestamp" not in (await space.get("Pod", name))["metadata"]

    async def gone():
        return not await space.find("Pod", name)

    await release.run(f"kubectl cordon {NAME}")
    await consistently(stays, 5)
    await router.untap(function, address)
    await eventually(gone)
    await release.run(DRAIN)  # which refuses a pod that has no controller, as a specialized one has none

    await release.run(f"kubectl uncordon {NAME}")
    assert await router.answer(function) != name
