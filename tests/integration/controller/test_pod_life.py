"""What happens to a loaded pod: failures, websockets, cordons, and its end."""

import asyncio

from controller.records.pod import SAFE_TO_EVICT
from hack.manifests import pod_event
from hack.waiting import eventually
from shared import labels
from tests.integration.controller.helpers import QUICK, deleted, recorded, specialized, stays, until

OPENED, CLOSED = "WsConnectionStarted", "NoActiveConnections"


async def test_a_deleted_pod_is_not_lent(space, controller):
    function = await space.function(concurrency=1)
    address = (await controller.call(function)).address
    await space.delete("Pod", space.node.pod(address).name)
    await until(controller, function, lambda found: not found["pods"])
    assert await controller.get(function) != address


async def test_an_unready_pod_is_not_lent_until_it_recovers_and_is_deleted_if_it_does_not(space, controller):
    function = await space.function()
    pod = space.node.pod((await controller.call(function)).address)
    for ready in (False, True, False):
        await pod.set_ready(ready)
        await until(controller, function, lambda found, ready=ready: found["pods"][0]["ready"] == ready)
        assert ((await controller.call(function)).address == pod.address) == ready
    await deleted(space, pod.address)


async def test_a_pod_whose_runtime_restarted_is_retired_also_when_found_so_at_adoption(space, controller):
    function = await space.function()
    first, second = await controller.get(function), await controller.get(function)
    await space.node.pod(first).restart_runtime()
    await deleted(space, first)

    await controller.stop()
    await space.node.pod(second).restart_runtime()
    reply = await (await space.controller(*QUICK)).call(function)
    assert reply.status == 200 and reply.address not in (first, second)
    await deleted(space, second)


async def test_a_restarted_fetcher_costs_no_pod(space, controller):
    function = await space.function()
    address = (await controller.call(function)).address
    await space.node.pod(address).restart_fetcher()
    await stays(space, address)
    assert (await controller.call(function)).address == address


async def test_a_websocket_outlives_the_idle_timeout_its_event_and_a_restart(space, controller):
    function = await space.function(idletimeout=0, functionTimeout=1)
    address = await controller.get(function)
    event = await space.api.create(pod_event(space.node.pod(address).manifest, OPENED))
    manifest = await recorded(space, address, labels.WEBSOCKET)
    await controller.untap(function, address)
    await space.delete("Event", event)
    await stays(space, address)

    await controller.stop()
    await space.controller(*QUICK)
    await stays(space, address, 3)
    await space.api.create(pod_event(manifest, CLOSED))
    await deleted(space, address)


async def test_inactivity_takes_a_pod_out_of_the_cache_and_deletes_it_after_its_leases(space, controller):
    function = await space.function(requestsPerPod=2)
    address = await controller.get(function)
    for reason in (OPENED, CLOSED):
        await space.api.create(pod_event(space.node.pod(address).manifest, reason))
    await until(controller, function, lambda found: found["pods"][0]["state"] == "retired")
    assert await controller.get(function) != address
    await stays(space, address)
    await controller.untap(function, address)
    await deleted(space, address)


async def test_replayed_late_and_misdirected_events_do_no_harm(space, controller):
    function = await space.function(idletimeout=0)
    address = await controller.get(function)
    manifest = space.node.pod(address).manifest
    late, opened = pod_event(manifest, CLOSED), pod_event(manifest, OPENED)
    opened["metadata"]["name"] = "not.the." + opened["metadata"]["name"]  # the pod is in involvedObject
    namesake = pod_event(manifest, CLOSED)
    namesake["involvedObject"]["uid"] = "an-earlier-pod"
    for event in (opened, late, namesake):
        await space.api.create(event)
    await recorded(space, address, labels.WEBSOCKET)
    await controller.untap(function, address)
    controller.proxy.expire_watches("events")
    await stays(space, address, 2)
    assert await controller.get(function) == address


async def test_pods_leave_a_cordoned_node_but_one_with_a_websocket_waits_for_its_end(space):
    controller = await space.controller(*QUICK, "--drain-timeout=1s")
    await space.node.cordon("node-b")
    await space.environment()
    retained, socket = await space.function("retained", retainPods=1), await space.function("socket")
    addresses = [await specialized(space, controller, function) for function in (retained, socket)]
    await space.api.create(pod_event(space.node.pod(addresses[1]).manifest, OPENED))
    busy = await recorded(space, addresses[1], labels.WEBSOCKET)
    idle = await space.warm()
    assert {pod["metadata"]["annotations"][SAFE_TO_EVICT] for pod in (busy, *idle)} == {"true"}

    await space.node.cordon("node-b", False)
    await space.node.cordon("node-a")
    await deleted(space, addresses[0])
    await stays(space, addresses[1], 4)
    await space.api.create(pod_event(space.node.pod(addresses[1]).manifest, CLOSED))
    for pod in (addresses[1], *idle):
        await deleted(space, pod)
    assert space.node.pod(await controller.get(retained)).manifest["spec"]["nodeName"] == "node-b"


async def test_a_pool_that_names_a_cordoned_node_is_not_replaced_over_and_over(space, controller):
    await space.node.cordon("node-a")
    await space.environment("pinned", runtime={"podspec": {"containers": [], "nodeName": "node-a"}})
    pods = await space.warm("pinned")
    await stays(space, pods[0])


async def test_a_never_used_pod_ends_without_sleeping_and_a_used_one_gets_its_grace_period(space):
    controller = await space.controller(*QUICK)
    await space.environment(real=True, poolsize=1)
    function = await space.function()
    used = space.node.pod(await specialized(space, controller, function))
    (idle,) = await space.warm(size=1)
    assert all("exec" not in item["lifecycle"]["preStop"] for item in idle["spec"]["containers"])

    await asyncio.gather(space.delete("Pod", used.name), space.delete("Pod", idle))
    await eventually(lambda: space.node.pod(idle).finished)  # which gives up sooner than the grace period
    assert used.manifest["metadata"]["deletionGracePeriodSeconds"] == 90
    assert (await controller.invoke(function, used.address)).text == "Hello, world!\n"
