"""Routers from v1.26 on, which find warm pods in EndpointSlices and ask warmpool only for more."""

import asyncio

import pytest

from hack.waiting import consistently, eventually
from shared import labels
from tests.compat.recorder import keep
from tests.compat.site import CODE

pytestmark = pytest.mark.since(26)


@pytest.fixture(autouse=True)
async def installed(site):
    await site.configure(fission={"functionServices": True})
    await site.pool()


async def published(site, function):
    """Calls it until the router no longer asks for an address. Returns the pod."""

    async def unasked():
        before = len(site.recorder.seen("getService", function))
        pod = (await site.call(function))["pod"]
        return len(site.recorder.seen("getService", function)) == before and pod

    return await eventually(unasked, interval=0.3)


async def test_warm_calls_go_on_while_no_controller_runs(site):
    fn = await site.deploy(concurrency=1)
    pod = await published(site, fn)

    async def same_pod():
        return (await site.call(fn))["pod"] == pod

    async with site.no_controllers():
        await consistently(same_pod, 15)
        assert site.recorder.seen("tapServices", fn)[-1].status == 502
    await consistently(same_pod, 10)
    assert [p["metadata"]["name"] for p in await site.ours(fn)] == [pod]


async def test_a_busy_function_grows_to_its_concurrency(site):
    fn = await site.deploy(name="busy", concurrency=2, functionTimeout=300)
    await published(site, fn)
    calls = []
    for count in (1, 2):
        calls.append(asyncio.create_task(site.call(f"{fn}?hold")))
        held = await site.holding(fn, count)
    assert held == [1, 1]
    (grown,) = site.recorder.seen("ensureCapacity", fn)
    assert grown.status == 200

    # The router does not count the call that we lent a pod for, so it may admit one more there.
    calls += [asyncio.create_task(site.send(f"{fn}?hold")) for _ in range(2)]
    await eventually(lambda: site.recorder.seen("ensureCapacity", fn)[-1].status == 429)
    assert len(await site.ours(fn)) == 2
    await site.let_go(fn)
    await asyncio.gather(*calls)

    taps = await eventually(lambda: site.recorder.seen("tapServices", fn))
    assert taps[0].status == 200
    keep(site.release, "router-data-plane", [site.recorder.seen("getService", fn)[0], grown, taps[0]])


async def test_taps_keep_a_pod_and_silence_removes_it_in_steps(site):
    fn = await site.deploy(concurrency=1, idletimeout=12, functionTimeout=10)
    pod = await published(site, fn)

    async def same_pod():
        return (await site.call(fn))["pod"] == pod

    await consistently(same_pod, 30, interval=1)

    async def unpublished():
        meta = (await site.get("Pod", pod))["metadata"]
        return labels.SERVED not in meta["labels"] and meta

    assert "deletionTimestamp" not in await eventually(unpublished, interval=0.2)
    await site.gone(pod)
    assert not await same_pod()


async def test_no_call_fails_through_safe_deploys(site):
    fn = await site.deploy(code=CODE.replace("TEXT", "old"), concurrency=1, requestsPerPod=10)
    await site.patch("Function", fn, {"metadata": {"annotations": {"warmpool/rollout": "safe"}}})
    old = await published(site, fn)
    answers = []

    async def call_until(condition):
        async def reached():
            answers.append(await site.call(fn))  # a failure is not tried again
            return await condition()

        async with asyncio.timeout(120):
            while not await reached():
                await asyncio.sleep(0.02)

    async def refused():
        conditions = (await site.get("Function", fn)).get("status", {}).get("conditions", [])
        return any(
            c["type"] == "Ready" and c["status"] == "False" and "Syntax" in c["message"] for c in conditions
        )

    async def old_pod_is_gone():
        return not await site.find("Pod", old)

    await site.update(fn, "def main(:")
    await call_until(refused)
    assert {answer["pod"] for answer in answers} == {old}

    await site.update(fn, CODE.replace("TEXT", "new"))
    await call_until(old_pod_is_gone)
    assert answers[-1]["text"] == "new"


async def test_an_update_moves_the_service_to_the_new_generation(site):
    fn = await site.deploy(concurrency=1)
    old = await published(site, fn)
    await site.update(fn, CODE.replace("TEXT", "new"))

    async def moved():
        return await published(site, fn) != old

    await eventually(moved)
    await site.gone(old)

    await site.delete("Function", fn)

    async def no_service():
        return not await site.list("Service", f"functionName={fn}")

    await eventually(no_service)
