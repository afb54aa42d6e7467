"""Pods that hang, crash or never start go, and take nothing else down."""

import asyncio
import contextlib

import aiohttp
import pytest

from hack.router import Refused
from hack.waiting import eventually
from tests.integration.controller.helpers import QUICK, deleted, offered, specialized, status

TIMEOUT = 2

# It blocks the runtime's only thread.
HANGS = """
import time

async def main(request):
    time.sleep(1000 if request.path == "/hang" else 0)
    return "well"
"""


@pytest.mark.parametrize("services", [False, True], ids=["lease", "no lease"])
async def test_after_a_hung_call_its_pod_goes_and_the_next_call_is_served(space, services):
    await space.environment(real=True, poolsize=1, terminationGracePeriod=0)
    controller = await space.controller(*QUICK, *["--function-services"] * services)
    function = await space.function(code=HANGS, concurrency=1, functionTimeout=TIMEOUT)
    stuck = await specialized(space, controller, function)
    pod = space.node.pod(stuck)

    if services:
        (service,) = await eventually(lambda: space.list("Service"))
        selector = service["spec"]["selector"].items()
        await eventually(lambda: selector <= pod.manifest["metadata"]["labels"].items())
    else:
        assert await controller.get(function) == stuck
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(controller.invoke(function, stuck, "/hang"), TIMEOUT)
    if services:  # a tap does not say how the call ended
        await controller.tap(function, stuck)
        await eventually(lambda: not selector <= pod.manifest["metadata"]["labels"].items(), 5 * TIMEOUT)
    else:
        await controller.untap(function, stuck)

    assert (await controller.call(function)).text == "well"
    (event,) = await eventually(lambda: space.events("CallTimeout"))
    assert pod.name in event["message"]
    assert (await status(controller, function))["lastCrash"]["cause"] == "call-timeout"
    assert [line["reason"] for line in controller.logged("retiring") if pod.name in line["pod"]] == [
        "timed-out"
    ]
    if not services:  # else it gets half a minute, for calls that routers may have begun
        await deleted(space, stuck)


async def test_a_crash_loop_is_paused_and_leaves_its_neighbours_their_pods(space, controller):
    function, refusals = await space.function(entry="exits", concurrency=2), []

    async def caller():
        while len(refusals) < 40:
            try:
                with contextlib.suppress(aiohttp.ClientError):
                    await controller.call(function)
            except Refused as refusal:
                refusals.append(refusal.text)
            await asyncio.sleep(0.05)

    async with asyncio.timeout(30):
        await asyncio.gather(caller(), caller())
    assert "crashed" in refusals[-1]
    assert len(space.node.loads(function)) <= 6
    await offered(controller, 2)
    assert (await controller.call(await space.function("neighbour"))).status == 200


async def test_a_pod_that_never_starts_holds_no_rollout_back(space, controller):
    await space.create("Secret", "login", stringData={"password": "1"})
    function = await space.function(secrets=["login"])
    old = await specialized(space, controller, function)
    await space.warm()
    never = space.node.hold_readiness(space.name)
    never.times = 1
    await space.patch("Secret", "login", {"stringData": {"password": "2"}})
    stuck = await never.reached()
    await deleted(space, old)
    assert stuck.deleted
    assert (await controller.call(function)).json()["secrets"] == {"login": {"password": "2"}}
