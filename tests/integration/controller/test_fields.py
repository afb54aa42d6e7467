"""Fields that came after Fission v1.27, and fields that nobody knows."""

import asyncio

import orjson

from hack import manifests
from hack.waiting import consistently, eventually
from shared import labels, signing
from tests.command import Warmpool
from tests.integration.controller.helpers import (
    QUICK,
    deleted,
    offered,
    specialized,
    status,
    stays,
    until,
)


async def test_an_unknown_field_is_served_and_named_in_an_event_explain_and_doctor(space, controller):
    await space.package("hello", deployment=manifests.literal("code") | {"secretRef": {"name": "login"}})
    function = await space.function(code=None, novelty=True)
    assert (await controller.call(function)).status == 200
    (event,) = await eventually(lambda: space.events("IgnoredSetting"))
    warmpool = Warmpool.of(space)
    explained = (await warmpool("explain", "hello", "-n", space.name)).out
    examined = (await warmpool("doctor", "-n", space.name)).raw.decode()
    for text in (event["message"], explained, examined):
        assert "spec.novelty is ignored" in text and "spec.deployment.secretRef is ignored" in text


async def test_a_stateful_function_gets_its_variables_and_a_token_that_follows_the_signing_key(space):
    await space.create("Secret", "auth", stringData={"secret": "first"})
    controller = await space.controller(*QUICK, "--auth-secret-name=auth", "--state-url=http://statesvc:8893")
    controller.secret = "first"
    await space.environment()
    function = await space.function(state={"keyspace": "carts"})
    pod = space.node.pod(await specialized(space, controller, function))
    variables = {item["name"]: item["value"] for item in pod.manifest["spec"]["containers"][0]["env"]}
    assert variables["FISSION_STATE_URL"] == "http://statesvc:8893"

    await space.patch("Secret", "auth", {"stringData": {"secret": "second"}})
    await eventually(lambda: len(space.node.loads(function)) == 2)
    for load, master in zip(space.node.loads(function), (b"first", b"second"), strict=True):
        order, token = (
            orjson.loads(load.body),
            signing.derive(master, "stateapi", f"{space.name}:carts").hex(),
        )
        assert order["Warmpool"]["stateToken"] == {
            "namespace": space.name,
            "keyspace": "carts",
            "token": token,
        }
        assert token not in str(order["LoadReq"]) + controller.logs


async def test_a_stateful_function_is_not_loaded_into_a_pod_from_before_the_state_url_was_set(
    space, controller
):
    old = {pod["metadata"]["name"] for pod in await space.idle()}
    await controller.stop()
    unready = space.node.hold_readiness(space.name)
    successor = await space.controller(*QUICK, "--state-url=http://statesvc:8893")
    await offered(successor, 2)
    function = await space.function(state={})
    call = asyncio.create_task(successor.get(function))
    await until(successor, function, lambda found: found["waiting"])
    unready.release()
    assert space.node.pod(await call).name not in old and len(space.node.loads(function)) == 1


async def test_a_function_that_does_not_follow_its_package_keeps_its_pod_until_it_is_updated(
    space, controller
):
    function = await space.function(functionTimeout=1)
    address = await specialized(space, controller, function)
    revision = (await status(controller, function))["rollout"]["revision"]
    await space.patch("Function", function, {"metadata": {"annotations": {labels.NO_AUTO_FOLLOW: "true"}}})
    await until(controller, function, lambda found: found["rollout"]["revision"] != revision)
    package = await space.patch("Package", function, {"spec": {"deployment": manifests.literal("new")}})
    await consistently(lambda: len(space.node.loads(function)) == 1)
    await controller.stop()
    successor = await space.controller(*QUICK)
    await stays(space, address)
    assert (await successor.call(function)).address == address

    reference = {"packageref": {"resourceversion": package["metadata"]["resourceVersion"]}}
    function = await space.patch("Function", function, {"spec": {"package": reference}})
    assert (await successor.call(function)).address != address
    await deleted(space, address)


async def test_an_environments_runtime_class_reaches_its_pods(space):
    await space.api.create({"kind": "RuntimeClass", "metadata": {"name": space.name}, "handler": "gvisor"})
    await space.controller()
    await space.environment(runtimeClassName=space.name)
    assert {pod["spec"]["runtimeClassName"] for pod in await space.warm()} == {space.name}
