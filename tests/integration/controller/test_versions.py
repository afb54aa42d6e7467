"""Published versions, and the aliases that point at them."""

import orjson
import pytest

from hack import manifests
from hack.waiting import consistently, eventually
from shared import labels
from tests.command import Warmpool
from tests.integration.controller.helpers import QUICK, deleted, install_kind, recorded, refusal, stays

FLAGS = (*QUICK, "--function-services")


@pytest.fixture
async def controller(space):
    await install_kind(space, "FunctionVersion"), await install_kind(space, "FunctionAlias")
    await space.environment(poolsize=3)
    return await space.controller(*FLAGS)


async def publish(space, function, sequence):
    """Gives the version as a router names it, and the Function after its next edit."""
    package = function["spec"]["package"] | {"functionName": f"main.v{sequence}"}
    version = await space.api.create(manifests.version(function, sequence, package=package))
    metadata = function["metadata"] | {"labels": {labels.FUNCTION_VERSION: version["metadata"]["name"]}}
    edited = await space.patch("Function", function, {"spec": {"functionTimeout": sequence}})
    return {"metadata": metadata, "spec": {"package": {"functionName": "forged"}}}, edited


def entry_points(space):
    return [orjson.loads(load.body)["LoadReq"]["functionName"] for load in space.node.loads(space.name)]


async def test_a_version_has_its_own_pods_limit_and_service_and_never_answers_an_unversioned_call(
    space, controller
):
    v1, live = await publish(space, await space.function(concurrency=1), 1)
    old = await controller.get(v1)
    assert (await refusal(controller.get(v1))).status == 429
    await controller.untap(v1, old)
    new = await controller.get(live)
    assert new != old and entry_points(space) == ["main.v1", "main.main"]
    assert await controller.get(v1) == old
    await controller.tap(live, old)  # which is how a router taps a version

    async def published():
        found = {}
        for service in await space.list("Service", "functionName=hello"):
            pods = await space.pods(**service["spec"]["selector"])
            found[service["metadata"]["labels"].get(labels.FUNCTION_VERSION)] = [
                space.node.pod(p).address for p in pods
            ]
        return found == {"hello-v1": [old], None: [new]}

    await eventually(published)
    as_fission_finds_them = await space.pods(functionUid=live["metadata"]["uid"], environmentName="python")
    assert {space.node.pod(pod).address for pod in as_fission_finds_them} == {old, new}
    await controller.untap(v1, old)
    warmpool = Warmpool.of(space)
    assert (await warmpool("status", "-n", space.name)).row("hello:hello-v1")["PODS"] == "1"
    called = await warmpool("invoke", "hello:hello-v1", "-n", space.name)
    assert called.json()["pod"] == space.node.pod(old).name

    await controller.stop()
    assert await (await space.controller(*FLAGS)).get(v1) == old


async def test_a_version_that_is_not_stored_or_is_anothers_is_refused(space, controller):
    v1, live = await publish(space, await space.function(), 1)
    other = await space.function("other")
    for metadata in (
        v1["metadata"] | {"labels": {labels.FUNCTION_VERSION: "hello-v9"}},
        other["metadata"] | {"labels": v1["metadata"]["labels"]},
        v1["metadata"] | {"uid": "of-an-earlier-function"},
    ):
        assert (await refusal(controller.get({"metadata": metadata}))).status == 404
    assert not entry_points(space) and await controller.get(live)


async def test_a_moved_alias_loads_its_new_version_before_any_call_and_retains_only_that(space):
    await install_kind(space, "FunctionVersion"), await install_kind(space, "FunctionAlias")
    await space.environment(poolsize=3)
    controller = await space.controller(*QUICK)
    v1, live = await publish(space, await space.function(idletimeout=1), 1)
    v2, live = await publish(space, live, 2)
    await space.create("FunctionAlias", "prod", spec={"functionName": "hello", "version": "hello-v1"})
    await consistently(lambda: not entry_points(space), 1)
    old = (await controller.call(v1)).address
    await stays(space, old, 3)

    await space.patch("FunctionAlias", "prod", {"spec": {"version": "hello-v2"}})
    await eventually(lambda: entry_points(space) == ["main.v1", "main.v2"])
    await deleted(space, old)
    new = (await controller.call(v2)).address
    assert len(entry_points(space)) == 2
    assert (await recorded(space, new))["metadata"]["labels"][labels.FUNCTION_VERSION] == "hello-v2"
    await space.delete("FunctionVersion", "hello-v2")
    await deleted(space, new)
