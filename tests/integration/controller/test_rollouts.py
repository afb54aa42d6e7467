"""Changes under traffic: a replacement is loaded first, and the old pod retires second."""

import asyncio
import contextlib
import sys

import pytest

from hack import manifests
from hack.local.node import NODES
from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import (
    QUICK,
    condition,
    deleted,
    offered,
    specialized,
    status,
    stays,
    traffic,
    until,
    writes,
)

SAFE = {labels.ROLLOUT: "safe"}
FLAGS = (*QUICK, "--probation=200ms")


@pytest.fixture
async def controller(space):
    await space.environment("python")
    controller = await space.controller(*FLAGS, proxy=True)
    await space.warm("python", 2)
    return controller


async def rotate(space, value="2"):
    await space.patch("Secret", "login", {"stringData": {"password": value}})


async def deploy(space, code="new code"):
    """As `fission fn update --code` does it."""
    package = await space.patch("Package", "hello", {"spec": {"deployment": manifests.literal(code)}})
    reference = {"packageref": {"resourceversion": package["metadata"]["resourceVersion"]}}
    return await space.patch("Function", "hello", {"spec": {"package": reference}})


async def edit_environment(space):
    await space.patch("Environment", "python", {"spec": {"runtime": {"image": f"{space.image}:2"}}})


async def warm_function(space, controller, **spec):
    await space.create("Secret", "login", stringData={"password": "1"})
    function = await space.function(secrets=["login"], **{"requestsPerPod": 5, **spec})
    address = await specialized(space, controller, function)
    await until(controller, function, lambda found: found["rollout"]["verdict"] == "proven")
    return function, address


async def flows(replies):
    count = len(replies)
    await eventually(lambda: len(replies) > count + 5)


async def warmpool(controller, *arguments):
    command = (sys.executable, "-m", "warmpool", *arguments, f"--url={controller.url}")
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return " ".join((await process.communicate())[0].decode().split())


@pytest.mark.parametrize("change", [rotate, deploy, edit_environment])
async def test_calls_go_on_while_the_replacement_loads(space, controller, change):
    function, old = await warm_function(space, controller, annotations=SAFE, concurrency=1)
    load = space.node.on_load(function, hold=True)
    async with traffic(controller, function) as replies:
        await change(space)
        await load.reached()
        await flows(replies)
        assert {reply.address for reply in replies} == {old}
        await offered(controller, 2)  # the load has not eaten the pool's stock
        load.release()
        await deleted(space, old)
        await flows(replies)
    assert replies[-1].address == space.node.pod(load.struck[0].pod).address
    assert not space.node.pod(old).history.cut
    await space.warm()


async def test_an_immediate_edit_loads_with_no_call_and_the_next_call_gets_the_new_code(space, controller):
    function, old = await warm_function(space, controller)
    load = space.node.on_load(function, hold=True)
    function = await space.patch("Function", function, {"spec": {"package": {"functionName": "main.other"}}})
    await load.reached()
    call = asyncio.create_task(controller.call(function))
    await until(controller, function, lambda found: found["waiting"] == 1)
    load.release()
    assert (await call).address != old and len(space.node.loads(function)) == 2


async def test_a_broken_safe_deploy_takes_no_traffic_and_says_so_until_it_is_mended(space, controller):
    function, old = await warm_function(space, controller, annotations=SAFE)
    await condition(space, function, "True")
    broken = space.node.on_load(function, status=500, text="SyntaxError: invalid syntax")
    async with traffic(controller, function) as replies:
        await deploy(space)
        ready = await condition(space, function, "False")
        assert (ready["reason"], ready["observedGeneration"]) == ("LoadFailed", 2)
        assert "older pods serve" in ready["message"] and "SyntaxError" in ready["message"]
        assert "SyntaxError" in (await eventually(lambda: space.events("RolloutBlocked")))[0]["message"]
        series = f'function_rollout_blocked{{function_name="hello",function_namespace="{space.name}"}} 1.0'
        assert series in (await controller.read("/metrics")).text
        assert "rolled back: load-failed" in await warmpool(controller, "status", "-n", space.name)
        explained = await warmpool(controller, "explain", "hello", "-n", space.name)
        assert "It was rolled back for load-failed" in explained and "the last good revision" in explained
        assert {reply.address for reply in replies} == {old}

        broken.release()
        await deploy(space, "mended")
        await deleted(space, old)
    assert (await condition(space, function, "True"))["observedGeneration"] == 3


async def test_kubectl_wait_gates_a_safe_function_with_no_call_also_when_only_its_package_changes(space):
    await space.controller(*FLAGS, "--rollout=safe")
    await space.environment(real=True, poolsize=0, terminationGracePeriod=1)
    function = await space.function()
    assert (
        await kubectl(space, "wait", "--for=condition=Ready", "functions.fission.io/hello", "--timeout=90s")
        == 0
    )
    await space.patch("Package", "hello", {"spec": {"deployment": manifests.literal("def main(:")}})
    assert "SyntaxError" in (await condition(space, function, "False"))["message"]


async def test_a_cold_function_is_no_longer_called_ready_once_its_package_has_changed(space):
    controller = await space.controller(*QUICK)
    await space.environment()
    function, address = await warm_function(space, controller, idletimeout=0)
    await condition(space, function, "True")
    await deleted(space, address)
    await controller.stop()
    await space.patch("Package", "hello", {"spec": {"deployment": manifests.literal("new code")}})
    await space.controller(*QUICK)
    assert (await condition(space, function, "Unknown"))["reason"] == "NotLoaded"
    assert len(space.node.loads(function)) == 1


async def test_an_update_straight_after_a_call_meets_no_write_of_ours(space, controller):
    function = await space.function()
    for round_ in range(3):
        await controller.call(function)
        read = await space.get("Function", function)
        await space.patch("Package", "hello", {"spec": {"deployment": manifests.literal(f"code {round_}")}})
        await consistently(lambda: not writes(controller.proxy, "functions"), 0.5)
        unchanged = {"resourceVersion": read["metadata"]["resourceVersion"]}
        edit = {"package": {"packageref": {"resourceversion": str(round_)}}}
        function = await space.patch("Function", function, {"metadata": unchanged, "spec": edit})


async def stop_the_webhook(space):
    await space.cluster.webhook.stop()
    await rotate(space)
    return space.cluster.webhook.start


async def fill_the_quota(space):
    await space.create("ResourceQuota", "pods", spec={"hard": {"pods": "3"}})

    async def counted():
        return (await space.get("ResourceQuota", "pods"))["status"].get("used", {}).get("pods") == "3"

    await eventually(counted)
    await rotate(space)
    return lambda: space.delete("ResourceQuota", "pods")


async def cordon_every_node(space):
    (used,) = await space.pods(**{labels.STATE: labels.CLAIMED})
    for node in sorted(NODES, key=lambda node: node == used["spec"]["nodeName"]):  # its own one last
        await space.node.cordon(node)
    return space.node.restore


@pytest.mark.parametrize(
    ("block", "cause", "ready"),
    [
        (stop_the_webhook, "admission", ("False", "Admission")),
        (fill_the_quota, "quota", ("False", "Quota")),
        (cordon_every_node, "scheduling", ("True", "ReplacementBlocked")),
    ],
)
async def test_with_no_replacement_to_be_had_the_old_pod_serves_on_and_cold_starts_work(
    space, controller, block, cause, ready
):
    function, old = await warm_function(space, controller)
    await space.warm()
    async with traffic(controller, function) as replies:
        unblock = await block(space)
        await until(
            controller, function, lambda found: (found["rollout"]["blocker"] or {}).get("cause") == cause
        )
        await eventually(lambda: space.events("RolloutBlocked"))
        await condition(space, function, *ready)
        assert (await controller.call(await space.function("cold"))).status == 200
        await flows(replies)
        assert {reply.address for reply in replies} == {old}
        await unblock()
        await until(controller, function, lambda found: not found["rollout"]["inProgress"])
    await condition(space, function, "True", "Available")


async def test_a_broken_edit_of_an_environment_leaves_its_idle_pods_serving_also_under_a_new_leader(
    space, controller
):
    idle = {pod["metadata"]["name"] for pod in await space.warm()}
    await space.patch("Environment", "python", {"spec": {"runtime": {"image": "misspelt"}}})
    await eventually(lambda: space.events("ImagePull"))
    first = await controller.get(await space.function("first"))
    await controller.stop()
    successor = await space.controller(*QUICK)
    await offered(successor, 1)
    second = await successor.get(await space.function("second"))
    assert {space.node.pod(address).name for address in (first, second)} == idle


async def test_the_new_pod_is_in_the_functions_service_before_the_old_one_leaves(space):
    controller = await space.controller(*FLAGS, "--function-services")
    await space.environment()
    function, old = await warm_function(space, controller, annotations=SAFE)
    (service,) = await eventually(lambda: space.list("Service"))
    selector, members = service["spec"]["selector"], {space.node.pod(old).name}
    version = (await space.create("ConfigMap", "clock"))["metadata"]["resourceVersion"]
    await space.patch("Function", function, {"spec": {"idletimeout": 500}})
    await deploy(space)
    async with (
        asyncio.timeout(60),
        contextlib.aclosing(space.api.watch("Pod", version, space.name)) as events,
    ):
        async for _, pod in events:
            selected = selector.items() <= pod["metadata"]["labels"].items()
            (members.add if selected else members.discard)(pod["metadata"]["name"])
            assert members
            if space.node.pod(old).name not in members:
                break
    assert (await space.get("Service", service))["spec"]["selector"] == selector


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_a_failover_in_mid_rollout_keeps_the_old_pod_until_the_successor_has_replaced_it(space, end):
    flags = (*FLAGS, "--lease-duration=4s")
    leader = await space.controller(*flags)
    await space.environment()
    function, old = await warm_function(space, leader, annotations=SAFE, functionTimeout=2)
    standby, load = await space.controller(*flags), space.node.on_load(function, hold=True)
    function = await deploy(space)
    await load.reached()
    await getattr(leader, end)()
    await load.reached(2)
    assert (await standby.call(function)).address == old
    load.release()
    await deleted(space, old)
    assert (await standby.call(function)).address == space.node.pod(load.struck[1].pod).address


async def test_a_bad_annotation_gets_an_event_and_changes_nothing(space, controller):
    function, address = await warm_function(space, controller, retainPods=1, idletimeout=0)
    await space.patch("Function", function, {"metadata": {"annotations": {labels.QUEUE: "yes"}}})
    await space.patch("Environment", "python", {"metadata": {"annotations": {labels.MAX_SIZE: "ten"}}})

    async def both():
        events = await space.events("IgnoredSetting")
        return {event["involvedObject"]["kind"] for event in events} == {"Function", "Environment"}

    await eventually(both)
    await stays(space, address)
    assert (await controller.call(function)).address == address
    assert (await controller.call(await space.function("cold"))).status == 200
    assert "'yes' is not" in (await status(controller, function))["ignored"][0]
    assert "'ten' is not" in await warmpool(controller, "explain", "hello", "-n", space.name)


async def test_a_fetchers_own_fault_costs_only_its_pod(space, controller):
    function = await space.function()
    fault = space.node.on_load(function, times=1, status=507, text="no space left")
    assert (await controller.call(function)).status == 200
    await deleted(space, fault.struck[0].pod)


async def kubectl(space, *arguments):
    cluster = space.cluster
    options = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={space.name}")
    return await (
        await asyncio.create_subprocess_exec(cluster.programs / "kubectl", *options, *arguments)
    ).wait()
