"""Who may have an address, for how long, and when its pod is reaped."""

import asyncio
from collections import Counter

import orjson

from hack.router import Refused
from hack.waiting import eventually
from shared import labels
from tests.integration.controller.helpers import QUICK, deleted, refusal, status, stays, until


async def test_a_caller_that_leaves_during_a_cold_start_leaves_a_pod_for_the_next(space, controller):
    function = await space.function(concurrency=1, idletimeout=2)
    slow = space.node.on_load(function, hold=True)
    call = asyncio.create_task(controller.get(function))
    await slow.reached()
    call.cancel()
    await until(controller, function, lambda found: found["waiting"] == 0)
    slow.release()
    address = (await controller.call(function)).address
    assert len(space.node.loads(function)) == 1
    await deleted(space, address)


async def test_a_lease_that_is_never_untapped_expires_unless_it_is_tapped(space, controller):
    lost = await space.function("lost", concurrency=1, functionTimeout=1, idletimeout=0)
    tapped = await space.function("tapped", concurrency=1, functionTimeout=1, idletimeout=0)
    kept, forgotten = await controller.get(tapped), await controller.get(lost)

    async def reaped():
        await controller.tap(tapped, kept)
        return space.node.pod(forgotten).deleted

    await eventually(reaped, interval=0.3)
    assert (await refusal(controller.get(tapped))).status == 429
    assert await controller.get(lost) != forgotten


async def test_an_untap_frees_the_slot_whatever_its_resource_version_and_never_twice(space, controller):
    function = await space.function(concurrency=1)
    address = await controller.get(function)
    function["metadata"]["resourceVersion"] = "1"
    for _ in range(3):
        await controller.untap(function, address)
    assert await controller.get(function) == address
    assert (await refusal(controller.get(function))).status == 429


async def test_an_address_is_matched_whole_and_unknown_ones_do_no_harm(space, controller):
    function = await space.function(concurrency=1)
    address = await controller.get(function)
    stranger = {"metadata": {"name": "nobody", "namespace": space.name, "uid": "unknown"}}
    for whose, where in ((function, address[1:]), (function, address + "8"), (stranger, address)):
        await controller.untap(whose, where)
        assert (await refusal(controller.tap(whose, where))).status == 404
    assert (await status(controller, function))["pods"][0]["leases"] == 1


async def test_a_burst_of_first_calls_fills_each_pod_and_stays_within_the_concurrency(space, controller):
    function = await space.function(concurrency=2, requestsPerPod=3)
    slow = space.node.on_load(function, hold=True)
    first = [asyncio.create_task(controller.get(function)) for _ in range(3)]
    await until(controller, function, lambda found: found["waiting"] == 3 and found["pods"])
    assert len((await status(controller, function))["pods"]) == 1
    second = [asyncio.create_task(controller.get(function)) for _ in range(3)]
    await until(controller, function, lambda found: found["waiting"] == 6)
    refused = await refusal(controller.get(function))
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    slow.release()
    assert sorted(Counter(await asyncio.gather(*first, *second)).values()) == [3, 3]


async def test_hundreds_of_callers_cause_bounded_loads_and_the_rest_get_429(space):
    controller = await space.controller("--max-loads=3", "--max-waiting=7")
    await space.environment(poolsize=6)
    hot, other = await space.function("hot"), await space.function("other")
    await space.warm(size=6)
    await until(controller, other, bool)
    slow = space.node.on_load(space.name, hold=True)
    calls = [asyncio.create_task(controller.get(hot)) for _ in range(300)]
    await eventually(lambda: sum(call.done() for call in calls) == 297)
    calls += [asyncio.create_task(controller.get(other)) for _ in range(2)]
    await slow.reached(5)
    assert (
        f"2 calls of Function {space.name}/other are waiting" in (await refusal(controller.get(other))).text
    )
    slow.release()
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert Counter(o.status if isinstance(o, Refused) else 200 for o in outcomes) == {200: 5, 429: 297}
    assert len(space.node.loads(space.name)) == 5


async def test_a_function_can_queue_at_its_limit(space, controller):
    function = await space.function(concurrency=1, annotations={labels.QUEUE: "1"})
    address = await controller.get(function)
    queued = asyncio.create_task(controller.get(function))
    await until(controller, function, lambda found: found["waiting"] == 1)
    assert (await refusal(controller.get(function))).status == 429
    await controller.untap(function, address)
    assert await queued == address


async def test_taps_alone_keep_a_pod_past_its_idle_timeout(space, controller):
    function, idle = await space.function(idletimeout=3), await space.function("idle", idletimeout=4)
    reaped, address = (await controller.call(idle)).address, (await controller.call(function)).address

    async def outlived():
        await controller.tap(function, address)
        return space.node.pod(reaped).deleted

    await eventually(outlived, interval=0.2)
    assert not space.node.pod(address).deleted
    await deleted(space, address)


async def test_a_pod_is_not_reaped_under_a_long_request_nor_straight_after_it(space, controller):
    function = await space.function(idletimeout=5)
    address = await controller.get(function)
    await stays(space, address, 6)
    await controller.untap(function, address)
    (pod,) = (await status(controller, function))["pods"]
    assert pod["state"] == "serving" and pod["reapInSeconds"] > 0
    await deleted(space, address)


async def test_retained_pods_outlast_the_reaper(space, controller):
    function = await space.function(idletimeout=0, retainPods=1)
    older, newer = await controller.get(function), await controller.get(function)
    await controller.untap(function, older), await controller.untap(function, newer)
    await deleted(space, older)
    await stays(space, newer)


async def test_once_only_gives_each_call_its_own_pod_within_the_concurrency(space, controller):
    function = await space.function(onceOnly=True, concurrency=1, requestsPerPod=5)
    first = await controller.get(function)
    assert (await refusal(controller.get(function))).status == 429
    await controller.untap(function, first)
    assert await controller.get(function) != first
    await deleted(space, first)


async def test_a_pod_near_its_own_cpu_limit_is_passed_over_and_one_without_a_limit_never_is(space):
    controller = await space.controller(
        *QUICK, "--metrics-interval=100ms", "--fetcher-cpu-limit=10m", proxy=True
    )
    await space.environment("limited", resources={"limits": {"cpu": "1"}})
    await space.environment("free")
    limited, free = (
        await space.function("limited", "limited", concurrency=1),
        await space.function("free", "free"),
    )
    addresses = [(await controller.call(function)).address for function in (limited, free)]

    async def report(cpu):
        items = [
            {
                "metadata": {"name": space.node.pod(address).name},
                "containers": [{"name": name, "usage": {"cpu": cpu}}],
            }
            for address, name in zip(addresses, ("limited", "free"), strict=True)
        ]
        text = orjson.dumps({"metadata": {}, "items": items}).decode()
        await controller.proxy.inject(path="metrics.k8s.io", status=200, text=text).reached(2)

    await eventually(
        lambda: any("metrics.k8s.io" in r.path and r.status == 404 for r in controller.proxy.requests)
    )
    await report("860000000n")
    assert (await refusal(controller.get(limited))).status == 429
    assert (await controller.call(free)).address == addresses[1]
    await report("840m")
    assert (await controller.call(limited)).address == addresses[0]
