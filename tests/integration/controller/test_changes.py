"""Edits and deletions of what a function is made of."""

import pytest

from hack import manifests
from hack.waiting import consistently, eventually
from tests.integration.controller.helpers import (
    QUICK,
    deleted,
    deployment,
    refusal,
    specialized,
    status,
    stays,
    traffic,
    until,
)


async def test_each_real_change_drains_the_pod_and_edits_of_metadata_or_limits_do_not(space, controller):
    await space.create("Secret", "login", stringData={"password": "hunter2"})
    await space.create("ConfigMap", "flags", data={"a": "1"})
    function = await space.function(secrets=["login"], configmaps=["flags"], requestsPerPod=9)
    address = await controller.get(function)

    edits = {
        ("Function", "hello"): {"spec": {"package": {"functionName": "main.other"}}},
        ("Package", "hello"): {"spec": {"deployment": manifests.literal("new code")}},
        ("Secret", "login"): {"stringData": {"password": "hunter3"}},
        ("ConfigMap", "flags"): {"data": {"a": "2"}},
        ("Environment", "python"): {"spec": {"resources": {"limits": {"memory": "1Gi"}}}},
    }
    for kind, name in edits:
        await space.patch(kind, name, {"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}})
    await space.patch("Package", "hello", {"status": {"buildstatus": "succeeded"}}, subresource="status")
    await space.patch("Environment", "python", {"spec": {"poolsize": 1}})
    await space.patch("Function", "hello", {"spec": {"functionTimeout": 50}})
    await space.warm(size=1)
    await stays(space, address)
    assert (await controller.call(await space.get("Function", "hello"))).address == address

    for (kind, name), edit in edits.items():
        await space.patch(kind, name, edit)
        await until(controller, function, lambda found: any(p["state"] == "retired" for p in found["pods"]))
        old, address = address, await controller.get(function)
        assert address != old and not space.node.pod(old).deleted, kind
        await controller.untap(function, old)
        await until(controller, function, lambda found: len(found["pods"]) == 1)
        await deleted(space, old)
    assert "hunter" not in controller.logs + (await controller.read("/v2/status")).text


async def test_a_secret_of_many_functions_has_their_pods_replaced_at_a_bounded_rate(space):
    controller = await space.controller(*QUICK, "--refresh-rate=4")
    await space.environment(poolsize=4)
    await space.create("Secret", "login", stringData={"a": "1"})
    functions = [await space.function(f"f{number}", secrets=["login"]) for number in range(8)]
    addresses = [(await controller.call(function)).address for function in functions]
    await space.patch("Secret", "login", {"stringData": {"a": "2"}})
    await space.delete("Pod", space.node.pod(addresses[-1]).name, grace=0)  # one that is gone stops nothing
    for address in addresses:
        await deleted(space, address)
    times = [load.time for load in space.node.loads(space.name)[8:]]
    assert len(times) >= 7 and times[-1] - times[0] > 0.2 * (len(times) - 1)


async def test_a_new_runtime_image_under_traffic_fails_no_call(space, controller):
    function, image = await space.function(), f"{space.image}:2"
    async with traffic(controller, function) as replies:
        await eventually(lambda: len(replies) > 5)
        old = space.node.pods(space.name)
        await space.patch("Environment", "python", {"spec": {"runtime": {"image": image}}})
        await eventually(lambda: all(pod.deleted for pod in old))
        count = len(replies)
        await eventually(lambda: len(replies) > count + 5)
    assert space.node.pod(replies[-1].address).manifest["spec"]["containers"][0]["image"] == image
    assert not any(pod.history.cut for pod in old)


@pytest.mark.parametrize("size", [0, 2])
async def test_an_image_that_cannot_be_pulled_takes_down_no_serving_pod_and_a_good_one_replaces_it(
    space, size
):
    controller = await space.controller(*QUICK)
    await space.environment(poolsize=size)
    function = await space.function()
    address = await specialized(space, controller, function)
    await space.patch("Environment", "python", {"spec": {"runtime": {"image": "misspelt"}}})
    await eventually(lambda: space.events("ImagePull"))
    await stays(space, address)
    assert (await controller.call(function)).address == address
    await space.patch("Environment", "python", {"spec": {"runtime": {"image": f"{space.image}:2"}}})
    await deleted(space, address)
    await space.warm(size=size)


async def test_an_upgrade_of_the_fetcher_image_rolls_idle_pods_and_keeps_specialized_ones(space, controller):
    function = await space.function(functionTimeout=1)
    address = await specialized(space, controller, function)
    old = await space.warm()
    await controller.stop()
    upgraded = await space.controller(*QUICK, "--fetcher-image=warmpool:next")
    for pod in old:
        await deleted(space, pod)
    assert {pod["spec"]["containers"][1]["image"] for pod in await space.warm()} == {"warmpool:next"}
    await stays(space, address)
    assert (await upgraded.call(function)).address == address


async def test_a_deleted_function_is_drained_and_forgotten(space, controller):
    function = await space.function(retainPods=2)
    busy, idle = await controller.get(function), (await controller.call(function)).address
    await space.delete("Function", function)
    await deleted(space, idle)
    assert (await refusal(controller.get(function))).status == 404
    await stays(space, busy, 0.5)
    await controller.untap(function, busy)
    await deleted(space, busy)
    assert "hello" not in (await controller.read("/metrics")).text

    again = await space.function(code=None)
    assert (await controller.call(again)).json()["uid"] == again["metadata"]["uid"]
    assert (await status(controller, again))["coldStarts"] == 1


async def test_a_deleted_environment_is_drained_and_others_go_on(space, controller):
    function = await space.function()
    await space.environment("go"), await space.warm("go")
    other, address = await space.function("other", "go"), await controller.get(function)
    await eventually(
        lambda: "ReplicaSet" not in str(space.node.pod(address).manifest["metadata"].get("ownerReferences"))
    )
    await space.environment("fleeting"), await space.delete("Environment", "fleeting")
    await space.delete("Environment", "python")
    assert (await deployment(space))["metadata"]["labels"]["environmentName"] == "go"
    await stays(space, address)
    await controller.untap(function, address)

    async def none_left():
        pools = (await controller.read("/v2/status")).json()["pools"]
        return not await space.pods("environmentName!=go") and [pool["name"] for pool in pools] == ["go"]

    await eventually(none_left)
    assert (await controller.call(other)).status == 200


async def test_nothing_is_destroyed_while_only_the_cache_lacks_an_environment_or_function(space, controller):
    function = await space.function()
    address, pool = (await controller.call(function)).address, await deployment(space)
    version = (await space.create("ConfigMap", "clock"))["metadata"]["resourceVersion"]
    empty = f'{{"metadata": {{"resourceVersion": "{version}"}}, "items": []}}'
    for resource in ("environments", "functions"):
        lie = controller.proxy.inject(
            resource=resource, watch=False, where=lambda r: not r.name, status=200, text=empty, times=1
        )
        await eventually(lambda resource=resource: controller.proxy.expire_watches(resource))
        await lie.reached()
    await consistently(lambda: not any(pod.deleted for pod in space.node.pods(space.name)))
    assert (await deployment(space))["metadata"]["uid"] == pool["metadata"]["uid"]
    assert (await controller.call(function)).address == address
