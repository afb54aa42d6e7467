"""Specialized pods outlive the controllers that loaded them."""

import asyncio
import time

import aiohttp
import pytest

from hack.node import images
from hack.router import Refused, Router
from hack.waiting import eventually
from shared import labels
from tests.e2e.release import HOME, VALUES, WHO, patch, uids
from tests.e2e.traffic import repeating

ROUTER_PATIENCE = 15  # its waits between attempts add up to this


async def serving(release, count):
    """That many functions, each with one pod, which the cluster shows as loaded."""
    space = release.space
    await space.environment(terminationGracePeriod=1)
    functions = [
        await space.function(f"f{index}", code=WHO, concurrency=1, requestsPerPod=100, idletimeout=900)
        for index in range(count)
    ]
    names = [await release.router.answer(function) for function in functions]

    async def recorded():
        pods = [await space.get("Pod", name) for name in names]
        return all(labels.LOADED in pod["metadata"]["annotations"] for pod in pods)

    await eventually(recorded)
    return functions, names


@pytest.mark.parametrize("fate", ["restarted", "gone"])
async def test_after_sigkill_of_the_leader_the_same_pods_serve_within_15_seconds(release, space, fate):
    functions, names = await serving(release, 2)
    before = (await release.home.get("Lease", "warmpool"))["spec"]["holderIdentity"]
    (leader,) = [pod for pod in await release.pods("controller") if pod["metadata"]["name"] in before]
    container = leader["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")

    async def served():
        try:
            return await Router.get(release.router, functions[0])  # with no retry to wait out
        except (Refused, aiohttp.ClientError):
            return None

    await release.run("ctr --namespace=k8s.io tasks kill --signal=SIGKILL", container)
    killed = time.monotonic()
    if fate == "gone":  # so that another controller has to wait out the Lease
        await release.home.delete("Pod", leader, grace=0)
    async with asyncio.timeout(ROUTER_PATIENCE):
        address = await eventually(served, interval=0.1)
    print(f"served again after {time.monotonic() - killed:.1f} s")
    await release.router.untap(functions[0], address)

    assert [await release.router.answer(function) for function in functions] == names
    assert (await release.home.get("Lease", "warmpool"))["spec"]["holderIdentity"] != before
    assert await release.router.answer(await space.function("new", code=WHO)) not in names

    async def two_again():
        states = [pod["status"].get("containerStatuses", [{}])[0] for pod in await release.pods("controller")]
        return [state.get("ready") and container not in state["containerID"] for state in states] == [
            True
        ] * 2

    await eventually(two_again, 120, interval=0.3)


async def test_an_upgrade_under_traffic_fails_no_call_refuses_no_pod_and_loses_none(release, space):
    functions, names = await serving(release, 2)
    once = await space.function("once", code=WHO, onceOnly=True)
    router, ours = release.router, uids(await release.pods("controller", "webhook"))
    tags = [f"docker.io/library/{name}" for name in (images.WARMPOOL, "warmpool:next")]
    await release.run("ctr --namespace=k8s.io images tag --force", *tags)

    async def pool_is_new():
        pods = await space.idle()
        containers = [container for pod in pods for container in pod["spec"]["containers"]]
        assert {item["image"] for item in containers if item["name"] == "fetcher"} == {"warmpool:next"}
        assert {item["env"][0]["value"] for item in containers if item["name"] == "python"} == {"upgraded"}
        return True

    async with (
        repeating(lambda: router.answer(functions[0], "/?sleep=0.05"), callers=3) as quick,
        repeating(lambda: router.answer(functions[1], "/?sleep=2"), callers=2) as slow,
        repeating(lambda: router.answer(once), pause=3) as cold,
        repeating(release.admit) as admitted,
    ):
        await release.install(image={"tag": "next"}, podSpecPatch=patch("upgraded"))
        await eventually(pool_is_new, 180, interval=0.5)
    print(f"{len(quick) + len(slow)} warm calls, {len(cold)} cold starts, {len(admitted)} admissions")

    assert not ours & uids(await release.pods("controller", "webhook"))
    assert [set(quick), set(slow)] == [{name} for name in names]
    assert len(set(cold)) == len(cold)
    assert len({pod["metadata"]["annotations"][labels.STAMP] for pod in admitted}) == 2
    assert await release.refusals() == []


async def test_a_bad_patch_stalls_the_upgrade_and_the_old_replicas_go_on(release, space):
    await space.environment(poolsize=1, terminationGracePeriod=1)
    await space.warm("python", 1)
    await release.install(podSpecPatch=VALUES["podSpecPatch"] | {"nodeSelecter": {"a": "b"}}, wait=False)

    async def complains():
        pods = await release.pods("webhook")
        states = [item["lastState"] for pod in pods for item in pod["status"].get("containerStatuses", ())]
        return any("nodeSelecter" in state.get("terminated", {}).get("message", "") for state in states)

    await eventually(complains, 120, interval=0.5)
    assert await release.router.answer(await space.function(code=WHO))
    await space.warm("python", 1)
    await release.run(f"helm rollback warmpool --namespace={HOME} --wait")
