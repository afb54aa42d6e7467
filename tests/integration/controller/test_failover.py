"""Restarts, standbys, and leaders that die or are cut off."""

import asyncio
import signal

import pytest

from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import (
    QUICK,
    deleted,
    deployment,
    offered,
    recorded,
    refusal,
    specialized,
    stays,
    traffic,
    writes,
)

SHORT = (*QUICK, "--lease-duration=4s")


async def test_a_restart_keeps_every_pod_writes_to_no_loaded_one_and_still_reaps(space, controller):
    await space.patch(
        "Environment", "python", {"metadata": {"annotations": {labels.MAX_SIZE: "2", labels.MIN_SIZE: "2"}}}
    )
    function = await space.function(functionTimeout=1, idletimeout=600)
    address = await specialized(space, controller, function)
    await space.warm()
    pool = await deployment(space)
    assert await controller.stop() == 0

    successor = await space.controller(*QUICK, proxy=True)
    assert (await successor.call(function)).address == address
    await successor.tap(function, address)
    await space.warm()
    assert not any(pod.deleted for pod in space.node.pods(space.name))
    assert (await deployment(space))["metadata"]["generation"] == pool["metadata"]["generation"]
    assert space.node.pod(address).name not in {request.name for request in writes(successor.proxy, "pods")}

    brief = await space.function("brief", functionTimeout=1)
    address = (await successor.call(brief)).address
    await successor.stop()
    await space.controller(*QUICK, "--idle-timeout=1s")
    await deleted(space, address)


async def test_what_was_deleted_while_no_controller_ran_is_cleaned_up(space):
    flags = (*QUICK, "--disable-owner-references", "--function-services")
    controller = await space.controller(*flags)
    await space.environment()
    function = await space.function()
    await controller.call(function)
    await eventually(lambda: space.list("Service"))
    await controller.stop()
    await space.delete("Function", function), await space.delete("Environment", "python")
    await space.controller(*flags)

    async def clean():
        return not (await space.list("Deployment") or await space.list("Service") or await space.pods())

    await eventually(clean, 120)  # a pod of an unknown function is given the default timeout of 60 s


async def test_turning_function_services_off_removes_them(space):
    controller = await space.controller("--function-services")
    await space.environment()
    await controller.call(await space.function())
    await eventually(lambda: space.list("Service"))
    await space.controller(), await controller.stop()

    async def removed():
        return not await space.list("Service")

    await eventually(removed)


async def test_the_standby_is_ready_passes_calls_on_and_takes_over_at_once_after_a_clean_stop(space):
    leader = await space.controller("--lease-duration=10m", secret="key")  # which no test would outwait
    await space.environment()
    await space.warm()
    standby = await space.controller("--lease-duration=10m", secret="key", proxy=True)
    function = await space.function(concurrency=2)
    async with traffic(standby, function) as replies:
        await eventually(lambda: len({reply.address for reply in replies}) == 2)
        assert not writes(standby.proxy)
        assert await leader.stop() == 0
        count = len(replies)
        await eventually(lambda: len(replies) > count + 10)
    assert standby.logged("leading") and len(space.node.loads(function)) == 2
    await space.warm()
    assert not any(pod.deleted for pod in space.node.pods(space.name))


@pytest.mark.parametrize("ending", ["stop", "kill"])
async def test_a_successor_whose_watch_is_behind_lends_no_pod_that_the_leader_deleted(space, ending):
    leader = await space.controller(*SHORT, proxy=True)
    await space.environment()
    function = await space.function(idletimeout=1)
    address = await leader.get(function)
    await recorded(space, address)
    standby = await space.controller(*SHORT, proxy=True)
    standby.proxy.stall_watches("pods")
    gone = space.node.pod(address)
    await leader.untap(function, address)
    await deleted(space, address)
    renewals = leader.proxy.inject(method="PUT", resource="leases", delay=0.001)
    await eventually(lambda: len(renewals.struck) > 2)
    await getattr(leader, ending)()

    assert space.node.pod(await standby.get(function)) is not gone


async def test_a_new_leader_serves_from_a_growing_pool_while_kubernetes_lags(space):
    leader = await space.controller()
    await space.environment(poolsize=2)
    await space.warm("python", 2)
    function = await space.function()
    assert await leader.stop() == 0
    with space.cluster.plane.manager_frozen():
        await space.patch("Environment", "python", {"spec": {"poolsize": 3}})
        successor = await space.controller()
        async with asyncio.timeout(30):
            await specialized(space, successor, function)


async def test_a_replica_set_that_never_makes_its_deletions_does_not_stop_the_pool(space):
    controller = await space.controller()
    await space.environment(poolsize=3)
    await offered(controller, 3)
    with space.cluster.plane.manager_frozen():
        await space.patch("Environment", "python", {"spec": {"poolsize": 2}})

        async def shrunk():
            found = await deployment(space)
            return found["spec"]["replicas"] == 2 and found["metadata"]

        metadata = await eventually(shrunk)
        path = f"/apis/apps/v1/namespaces/{space.name}/deployments/{metadata['name']}/status"
        seen = await space.api.request("GET", path)
        seen["status"] |= {"observedGeneration": metadata["generation"], "replicas": 3}
        await space.api.request("PUT", path, seen)
        await eventually(lambda: sum(not pod.deleted for pod in space.node.pods(space.name)) == 2)


async def test_a_call_that_waits_at_a_stopping_leader_is_served_by_the_next(space, controller):
    standby, function = await space.controller(), await space.function()
    unready = space.node.hold_readiness(space.name)
    await controller.get(function), await controller.get(function)
    call = asyncio.create_task(standby.get(function))
    await unready.reached()
    await controller.stop()
    unready.release()
    assert (await standby.invoke(function, await call)).status == 200


async def test_after_a_kill_recorded_pods_serve_unused_ones_are_kept_and_an_unrecorded_load_is_drained(space):
    leader = await space.controller(*SHORT, proxy=True)
    await space.environment()
    known, unknown = (
        await space.function("known", functionTimeout=8),
        await space.function("unknown", functionTimeout=8),
    )
    kept = await leader.get(known)
    await recorded(space, kept)
    held = await space.warm()
    await offered(leader, 2)
    standby = await space.controller(*SHORT)
    leader.proxy.inject(method="PATCH", resource="pods", status=500)
    lost = await leader.get(unknown)
    await leader.kill()

    assert await standby.get(known) == kept
    assert not space.node.pod(lost).deleted  # a request may be running in it
    (unused,) = (pod for pod in map(space.node.pod, held) if pod is not space.node.pod(lost))
    assert space.node.pod(await standby.get(unknown)) is unused
    await deleted(space, lost)
    await space.warm()
    assert not unused.deleted


async def test_a_successor_deletes_no_adopted_pod_under_an_earlier_call(space, controller):
    function = await space.function(idletimeout=0, functionTimeout=600)
    address = await controller.get(function)
    call = asyncio.create_task(controller.invoke(function, address, "/?sleep=600"))
    await controller.stop()
    successor = await space.controller(*QUICK)
    await space.patch("Function", function, {"spec": {"package": {"functionName": "main.other"}}})
    await eventually(lambda: successor.logged("retiring"))
    await stays(space, address)
    call.cancel()
    await successor.untap(function, address)
    await deleted(space, address)


async def test_a_frozen_leader_that_wakes_loads_no_pod_twice_and_becomes_the_standby(space):
    frozen = await space.controller(*SHORT)
    await space.environment()
    function = await space.function(functionTimeout=1)
    await offered(frozen, 2)
    standby = await space.controller(*SHORT)
    frozen.signal(signal.SIGSTOP)
    pending = asyncio.create_task(frozen.post("/v2/getServiceForFunction", function))
    await standby.get(function)
    frozen.signal(signal.SIGCONT)
    assert (await pending).status in (200, 503)
    await eventually(lambda: frozen.logged("no longer leading"))
    assert (await frozen.call(function)).status == 200
    loaded = [load.pod for load in space.node.loads(function) if load.applied]
    assert len(loaded) == len(set(loaded))


async def test_without_the_api_server_calls_go_on_until_the_pool_is_empty_and_nothing_is_lost(space):
    controller = await space.controller(*SHORT, proxy=True)
    await space.environment()
    warm, cold = await space.function("warm"), await space.function("cold")
    address = await specialized(space, controller, warm)
    await offered(controller, 2)
    await controller.proxy.refuse()

    async def lapsed():
        return "warmpool_leader 0.0" in (await controller.read("/metrics")).text

    await eventually(lapsed)
    assert (await controller.call(warm)).address == address and await controller.ready()
    loaded = [await controller.get(cold), await controller.get(cold)]
    assert (await refusal(controller.get(cold))).status == 503
    await controller.proxy.open()

    async def renewed():
        return not await lapsed()

    await eventually(renewed)
    for address in loaded:
        await recorded(space, address)
    assert (await controller.call(cold)).status == 200
    assert not any(pod.deleted for pod in space.node.pods(space.name))


async def test_an_api_server_that_answers_late_costs_no_cold_start_and_no_term(space, controller):
    function = await space.function(onceOnly=True)
    await offered(controller, 2)
    slow = controller.proxy.inject(delay=3.5, after=True, watch=False)

    async def leads():
        return "warmpool_leader 1.0" in (await controller.read("/metrics")).text

    await consistently(leads, 12)  # longer than a Lease lasts
    assert len(slow.struck) > 1
    for _ in range(3):  # the third needs a new pod, and so a write
        assert (await controller.call(function)).status == 200


async def test_a_deleted_lease_is_put_back_without_a_change_of_leader(space, controller):
    standby = await space.controller()
    holder = (await space.get("Lease", "warmpool"))["spec"]["holderIdentity"]
    await space.delete("Lease", "warmpool")
    assert (await eventually(lambda: space.find("Lease", "warmpool")))["spec"]["holderIdentity"] == holder
    await consistently(lambda: not standby.logged("leading"), 1)


async def test_a_hold_is_conditional_so_a_pod_that_another_took_is_not_used(space):
    controller = await space.controller(*QUICK, proxy=True)
    hold = controller.proxy.inject(method="PATCH", resource="pods", hold=True, times=1)
    await space.environment(poolsize=1)
    function = await space.function(functionTimeout=1)
    name = (await hold.reached()).name
    taken = {"annotations": {labels.TERM: "a rival"}, "labels": {labels.FUNCTION_UID: "theirs"}}
    await space.patch("Pod", name, {"metadata": taken})
    hold.release()
    assert space.node.pod(await controller.get(function)).name != name
    await deleted(space, name)


async def test_records_are_retried_until_they_land_even_if_replies_are_lost(space, controller):
    function = await space.function()
    await offered(controller, 2)
    controller.proxy.inject(method="PATCH", resource="pods", body="claimed", drop=True, after=True, times=1)
    controller.proxy.inject(method="PATCH", resource="pods", body="claimed", status=500, times=3)
    address = await specialized(space, controller, function)
    await recorded(space, address)
    await space.warm()
    assert (await controller.call(function)).address == address
