"""New code of a `safe` function earns its place, and the last good code comes back if it does not."""

import asyncio
import json

import aiohttp
import pytest

from hack import manifests
from hack.local.router_metrics import RouterMetrics
from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import QUICK, condition, deleted, specialized, status, until

# Each entry point answers callers well, and differs in what it does with the check.
CHECKED = """
import time
from aiohttp import web

async def good(request):
    return "good"

async def fails(request):
    return web.Response(status=503 if request.path == "/health" else 200, text="fails")

async def hangs(request):
    time.sleep(1000 if request.path == "/health" else 0)
    return "hangs"

async def passes(request):
    if request.path != "/":
        sent = request.method, request.path_qs, request.headers["X-Order"], await request.json()
        assert sent == ("PUT", "/health?deep=1", "7", {"dry": True})
    return "passes"
"""


async def deploy(space, entry, check=None):
    spec, annotations = {"package": {"functionName": entry}}, {labels.ROLLOUT: "safe", labels.CHECK: check}
    return await space.patch("Function", "hello", {"metadata": {"annotations": annotations}, "spec": spec})


async def verdict(controller, function, wanted):
    await until(controller, function, lambda found: found["rollout"]["verdict"] == wanted)


async def proven(space, controller, entry="good", **spec):
    """The function, and the address of its one pod. It is not `safe` yet, so to load is enough."""
    function = await space.function(entry=entry, concurrency=1, **spec)
    return function, await specialized(space, controller, function)


async def keeps_a_reserve(controller, function):
    await until(controller, function, lambda found: any(pod["reserve"] for pod in found["pods"]))


async def was_rolled_back(space, controller, function, cause):
    """As the Event, the metrics and the status tell it. Gives the Event's message."""
    (event,) = await eventually(lambda: space.events("RolledBack"))
    metrics, named = (
        (await controller.read("/metrics")).text,
        f'function_name="hello",function_namespace="{space.name}"',
    )
    assert f'warmpool_function_rollbacks_total{{cause="{cause}",{named}}} 1.0' in metrics
    assert f"warmpool_function_rolled_back{{{named}}} 1.0" in metrics
    rollout = (await status(controller, function))["rollout"]
    assert (rollout["verdict"], rollout["rolledBack"], rollout["blocker"]["cause"]) == ("failed", True, cause)
    assert rollout["revision"] in event["message"] and rollout["lastGood"]["revision"] in event["message"]
    return event["message"]


async def test_no_call_gets_code_whose_check_fails_or_hangs_and_code_that_passes_takes_over(space):
    await space.environment(real=True, poolsize=1, terminationGracePeriod=0)
    controller = await space.controller(*QUICK, "--probation=1s")
    function, old = await proven(space, controller, "main.good", code=CHECKED, functionTimeout=1)

    async def old_code_serves_until_blocked_by(text):
        while text not in str((await status(controller, function))["rollout"]["blocker"]):
            assert (await controller.call(function)).text == "good"
            await asyncio.sleep(0.05)
        assert (await controller.call(function)).address == old

    function = await deploy(space, "main.fails", "/health")
    await asyncio.wait_for(old_code_serves_until_blocked_by("got status 503"), 60)
    assert "GET /health" in await was_rolled_back(space, controller, function, "check-failed")
    function = await deploy(space, "main.hangs", '{"path": "/health"}')
    await asyncio.wait_for(old_code_serves_until_blocked_by("got no answer within 1 s"), 60)

    check = {"method": "put", "path": "/health?deep=1", "headers": {"X-Order": "7"}, "body": {"dry": True}}
    function = await deploy(space, "main.passes", json.dumps(check))
    await deleted(space, old)
    assert (await controller.call(function)).text == "passes"
    await verdict(controller, function, "proven")


async def test_a_probation_outlives_its_leader_and_so_does_the_verdict_on_a_crash(space, controller):
    function, old = await proven(space, controller)
    function = await deploy(space, "exits")
    await keeps_a_reserve(controller, function)
    await condition(space, function, "True")  # Ready, which must not pass for a verdict
    await controller.stop()

    second = await space.controller(*QUICK)
    await verdict(second, function, "probation")
    await keeps_a_reserve(second, function)
    with pytest.raises(aiohttp.ClientError):
        await second.call(function)
    assert "exit" in await was_rolled_back(space, second, function, "crashed")
    assert (await second.call(function)).address == old
    await condition(space, function, "False", "Crashed")
    await second.stop()

    third = await space.controller(*QUICK)
    assert (await third.call(function)).address == old
    await verdict(third, function, "failed")
    await consistently(lambda: len(space.node.loads(function)) == 2, 1)


async def test_a_routers_counts_roll_back_code_that_raises_and_the_last_good_code_gets_new_pods(space):
    await space.environment()
    await space.create("Secret", "login", stringData={"password": "1"})

    async def answer():
        reply = await controller.call(function)
        router.count(function, reply.status)
        return reply.json()

    async def answers(entrypoint, password):
        told = await answer()
        return (told["entrypoint"], told["secrets"]["login"]["password"]) == (entrypoint, password)

    async with RouterMetrics() as router:
        controller = await space.controller(*QUICK, router.flag)
        function, old = await proven(space, controller, secrets=["login"])
        function = await deploy(space, "raises")
        await keeps_a_reserve(controller, function)
        assert await answers("raises", "1")
        await eventually(lambda: answers("good", "1"))
        assert "status of 500 or more" in await was_rolled_back(space, controller, function, "server-errors")
        assert (await controller.call(function)).address == old

        name = space.node.pod(old).name
        assert name in str((await status(controller, function))["pods"])
        await space.delete("Pod", name, grace=0)
        await until(controller, function, lambda found: name not in str(found["pods"]))
        assert await answers("good", "1")
        await space.patch("Package", "hello", {"spec": {"deployment": manifests.literal("not mended")}})
        await eventually(lambda: answers("raises", "1"))  # any change is tried anew
