"""The real router, asking warmpool for an address on every call."""

import asyncio

import pytest

from hack.waiting import eventually
from tests.compat.recorder import keep
from tests.compat.site import CODE, NEWDEPLOY


@pytest.fixture(autouse=True)
async def installed(site):
    await site.configure()
    await site.pool()


async def untapped(site, function, count):
    await eventually(lambda: len(site.recorder.seen("unTapService", function)) == count)


async def test_a_trigger_is_answered_cold_and_then_warm(site):
    fn = await site.deploy(name="hello", concurrency=1)
    (idle,) = await site.warm("example", 1)

    for count in (1, 2):
        assert (await site.call(fn))["pod"] == idle["metadata"]["name"]
        await untapped(site, fn, count)

    exchanges = site.recorder.seen("/", fn)
    assert [x.path for x in exchanges] == ["/v2/getServiceForFunction", "/v2/unTapService"] * 2
    assert {x.status for x in exchanges} == {200}
    keep(site.release, "router-lease", exchanges)


async def test_concurrency_and_requests_per_pod_hold(site):
    fn = await site.deploy(concurrency=2, requestsPerPod=2, functionTimeout=300)
    calls = [asyncio.create_task(site.call(f"{fn}?hold")) for _ in range(4)]
    assert await site.holding(fn, 4) == [2, 2]

    refused = await site.send(fn)
    assert refused.status == (429 if site.release.minor >= 27 else 500)
    assert [x.status for x in site.recorder.seen("getService", fn)] == [200] * 4 + [429] * 5

    await site.let_go(fn)
    pods = {answer["pod"] for answer in await asyncio.gather(*calls)}
    await untapped(site, fn, 4)
    assert (await site.call(fn))["pod"] in pods
    assert len(await site.ours(fn)) == 2


async def test_an_updated_function_gets_new_code_and_its_old_pod_goes(site):
    fn = await site.deploy(code=CODE.replace("TEXT", "old"))
    old = await site.call(fn)
    assert old["text"] == "old"

    await site.update(fn, CODE.replace("TEXT", "new"))

    async def updated():
        return (await site.call(fn))["text"] == "new"

    await eventually(updated, interval=0.3)
    await site.gone(old["pod"])
    assert await updated()


async def test_an_idle_pod_is_reaped_and_the_next_call_starts_cold(site):
    fn = await site.deploy(idletimeout=3)
    first = await site.call(fn)
    await site.gone(first["pod"], 50)  # less than a lease lasts, so the untap must have been understood
    assert (await site.call(fn))["pod"] != first["pod"]


async def test_a_function_that_cannot_load_is_not_retried(site):
    fn = await site.deploy(secrets=["absent"])
    assert (await site.send(fn)).status >= 400
    (exchange,) = site.recorder.seen("getService", fn)
    assert 400 <= exchange.status < 500
    assert "absent" in exchange.reply


@pytest.mark.since(20)  # newdeploy needed an autoscaling API that Kubernetes 1.26 removed
async def test_newdeploy_calls_and_taps_reach_the_stock_executor(site):
    fn = await site.deploy(name="steady", InvokeStrategy=NEWDEPLOY)
    assert (await site.call(fn))["pod"].startswith("newdeploy-")

    async def tapped():
        await site.call(fn)
        return site.recorder.seen("tapServices", fn)

    exchanges = [*site.recorder.seen("getService", fn)[:1], (await eventually(tapped, interval=0.5))[0]]
    assert {x.status for x in exchanges} == {200}
    assert not await site.ours(fn)
    keep(site.release, "router-newdeploy", exchanges)
