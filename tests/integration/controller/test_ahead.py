"""Provisioned pods, timers, and the resources of one function."""

import asyncio
import json
import time
from datetime import UTC, datetime

import pytest

from hack import manifests, tools
from hack.waiting import consistently, eventually
from shared import labels
from tests.command import Warmpool
from tests.integration.controller.helpers import QUICK, deleted, specialized, status, until

SMALL = {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}
needs_resize = pytest.mark.skipif(tools.MINOR < 33, reason="pods are resized from 1.33 on")


def in_seconds(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).strftime("%S %M %H * * *")


async def has_status(space, function, reason, ready, target):
    async def found():
        stored = (await space.get("Function", function)).get("status", {})
        reasons = [item["reason"] for item in stored.get("conditions", []) if item["type"] == "Provisioned"]
        assert (reasons, stored.get("provisionedReady"), stored.get("provisionedTarget")) == (
            [reason],
            ready,
            target,
        )
        return True

    await eventually(found)


async def test_provisioned_pods_need_no_call_outlive_a_leader_and_follow_the_target(space):
    flags = (*QUICK, "--max-provisioned=3")
    controller = await space.controller(*flags)
    await space.environment(poolsize=0)
    function = await space.function(provisionedConcurrency={"target": 2}, idletimeout=0, functionTimeout=1)
    await has_status(space, function, "ProvisionedSatisfied", 2, 2)
    metrics, series = (
        (await controller.read("/metrics")).text,
        f'function_name="hello",function_namespace="{space.name}"',
    )
    assert f"fission_provisioned_ready{{{series}}} 2.0" in metrics
    assert f'fission_provisioned_eager_specializations_total{{{series},outcome="success"}} 2.0' in metrics

    await controller.stop()
    controller = await space.controller(*flags)
    await space.patch("Function", function, {"spec": {"provisionedConcurrency": {"target": 9}}})
    await has_status(space, function, "ProvisionedClamped", 3, 3)
    assert "cut to 3 by the operator's" in (await space.events("IgnoredSetting"))[0]["message"]
    loads = space.node.loads(function)
    assert len(loads) == 3 and not any(space.node.pod(load.pod).deleted for load in loads)

    await space.patch("Function", function, {"spec": {"provisionedConcurrency": None}})
    await has_status(space, function, "ProvisionedDisabled", None, None)
    for load in loads:
        await deleted(space, load.pod)


async def test_a_windows_pods_are_loaded_before_it_opens_and_a_bad_window_is_named(space, controller):
    windows = [{"start": in_seconds(45), "duration": "1h", "target": 3}, {"name": "typo", "start": "often"}]
    function = await space.function(annotations={labels.PROVISIONED: json.dumps({"windows": windows})})
    await until(
        controller, function, lambda found: [pod["state"] for pod in found["pods"]] == ["serving"] * 3
    )
    found = await status(controller, function)
    assert (found["provisioned"]["target"], found["provisioned"]["ahead"]) == (0, 3)
    assert "'typo' is ignored" in found["ignored"][0]


async def test_a_function_is_loaded_ahead_of_its_timer_and_not_run(space):
    await space.environment()
    controller = await space.controller(*QUICK, "--watch-timeout=1s")  # with no such CRD yet
    assert (await controller.read("/v2/status")).json()["controller"]["failingWatches"] == []
    soon, later = await space.function("soon"), await space.function("later")
    crd = await space.api.create(manifests.crd("TimeTrigger"))
    try:
        await eventually(lambda: _is_established(space, crd))
        await space.api.create(manifests.time_trigger(later, in_seconds(3000)))
        await space.api.create(manifests.time_trigger(soon, in_seconds(30)))
        (load,) = await eventually(lambda: space.node.loads(space.name))
        await consistently(lambda: space.node.loads(space.name) == [load], 1)
        assert load.function == "soon" and space.node.pod(load.pod).history.calls == 0
    finally:
        await space.api.delete(crd["kind"], crd["metadata"]["name"])


async def _is_established(space, crd):
    conditions = (await space.api.get(crd["kind"], crd["metadata"]["name"]))["status"]["conditions"] or []
    return ("Established", "True") in [(item["type"], item["status"]) for item in conditions]


def limits(space, pod):
    return space.node.pod(pod).manifest["spec"]["containers"][0]["resources"]["limits"]


@needs_resize
async def test_only_a_function_that_needs_more_memory_waits_for_its_resize(space):
    controller = await space.controller(*QUICK, "--function-resources", "--load-cpu-limit=2", proxy=True)
    await space.environment(resources=SMALL)
    for pod in await space.warm():
        await eventually(lambda pod=pod: limits(space, pod)["cpu"] == "2")
    light = await space.function("light", resources={"limits": {"cpu": "1"}})
    heavy = await space.function("heavy", resources={"limits": {"memory": "1Gi"}})
    resizes = controller.proxy.inject(where=lambda request: request.path.endswith("/resize"), hold=True)

    first, call = await controller.get(light), asyncio.create_task(controller.get(heavy))
    await resizes.reached(2)
    await consistently(lambda: not space.node.loads(heavy), 0.5)
    resizes.release()
    second = await call
    assert limits(space, second)["memory"] == "1Gi"
    await eventually(lambda: limits(space, first) == {"cpu": "1", "memory": "128Mi"})
    await eventually(lambda: limits(space, second) == {"cpu": "500m", "memory": "1Gi"})

    await space.patch("Function", light, {"spec": {"resources": None}})
    await eventually(lambda: limits(space, first) == SMALL["limits"])
    assert len(space.node.loads(space.name)) == 2


@needs_resize
async def test_a_resize_that_a_quota_refuses_is_named_and_the_function_serves(space):
    await space.create("ResourceQuota", "memory", spec={"hard": {"requests.memory": "1Gi"}})
    controller = await space.controller(*QUICK, "--function-resources")
    await space.environment(resources=SMALL)
    function = await space.function(resources={"requests": {"memory": "2Gi"}})
    await specialized(space, controller, function)
    assert "exceeded quota" in (await eventually(lambda: space.events("IgnoredSetting")))[0]["message"]
    assert "cannot be resized" in (await status(controller, function))["ignored"][0]


async def test_resources_that_the_operator_has_not_enabled_are_named(space, controller):
    function = await space.function(resources={"limits": {"memory": "1Gi"}})
    assert "functionResources" in (await eventually(lambda: space.events("IgnoredSetting")))[0]["message"]
    assert (
        "limits"
        not in space.node.pod(await controller.get(function)).manifest["spec"]["containers"][0]["resources"]
    )


async def test_doctor_finds_fissions_own_provisioner(space, controller):
    variables = [{"name": "EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED", "value": "true"}]
    spec = {"containers": [{"name": "executor", "image": "none", "env": variables}]}
    await space.create("Pod", "executor", metadata={"labels": {"svc": "executor"}}, spec=spec)
    done = await Warmpool.of(space)("doctor", "-n", space.name, "-o", "json")
    (finding,) = (item for item in json.loads(done.raw)["checks"] if item["check"] == "provisioner")
    assert finding["result"] == "failed" and "provisionedConcurrency.enabled=false" in finding["message"]
