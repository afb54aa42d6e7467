"""A Deployment for each Environment, and what can hold it back."""

import asyncio

from hack.local.node import SIMULATED_IMAGE
from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import (
    QUICK,
    deleted,
    deployment,
    recorded,
    refusal,
    specialized,
    stays,
    traffic,
    writes,
)


async def replicas(space, count):
    async def reached():
        return (await deployment(space))["spec"]["replicas"] == count

    await eventually(reached)


async def test_below_version_3_a_pool_has_three_pods(space):
    await space.controller()
    await space.environment(version=2, poolsize=7)
    await replicas(space, 3)


async def test_labels_reach_the_pods_and_can_be_edited_but_gitops_tracking_keys_stay_off(space):
    await space.controller()
    tracking = {"app.kubernetes.io/instance": "app"}, {"argocd.argoproj.io/tracking-id": "app:fission.io/x"}
    await space.environment(labels={"team": "a"} | tracking[0], annotations={"note": "n"} | tracking[1])
    pods, pool = await space.warm(), await deployment(space)
    assert (pods[0]["metadata"]["labels"]["team"], pods[0]["metadata"]["annotations"]["note"]) == ("a", "n")
    for item in (pool, *pods):
        assert not {*item["metadata"]["labels"], *item["metadata"]["annotations"]} & {
            *tracking[0],
            *tracking[1],
        }

    await space.patch("Environment", "python", {"metadata": {"labels": {"team": "b"}}})
    for pod in pods:
        await deleted(space, pod)
    assert {pod["metadata"]["labels"]["team"] for pod in await space.warm()} == {"b"}
    assert (await deployment(space))["metadata"]["uid"] == pool["metadata"]["uid"]


async def test_a_deleted_or_edited_deployment_is_put_back(space, controller):
    original = await deployment(space)
    container = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "other"}]
    unlabel = {"metadata": {"labels": {labels.POOL: None}}}
    for edit in ({"spec": {"replicas": 5}}, {"spec": {"paused": True}}, container, unlabel, None):
        await (space.patch("Deployment", original, edit) if edit else space.delete("Deployment", original))

        async def restored():
            found = await deployment(space)
            return found["spec"] == original["spec"] and labels.POOL in found["metadata"]["labels"]

        await eventually(restored)
    await space.warm()


async def test_a_rollout_restart_replaces_the_idle_pods_and_no_loaded_one(space, controller):
    address, idle = await specialized(space, controller, await space.function()), await space.warm()
    mark = {"kubectl.kubernetes.io/restartedAt": "2030-01-01T00:00:00Z"}
    await space.patch(
        "Deployment", await deployment(space), {"spec": {"template": {"metadata": {"annotations": mark}}}}
    )
    for pod in idle:
        await deleted(space, pod)
    assert all(mark.items() <= pod["metadata"]["annotations"].items() for pod in await space.warm())
    await stays(space, address)


async def test_long_names_give_valid_and_distinct_pools(space):
    far = await space.sibling(f"{space.name}-{'n' * 48}")
    controller = await space.controller(f"--namespaces={far.name}", "--function-services")
    for name in ("e" * 59 + "1", "e" * 59 + "2", "dotted." * 20 + "name"):
        await far.environment(name, poolsize=1)
        function = await far.function(name, name)
        reply = await controller.call(function)
        assert reply.json()["function"] == name
        await recorded(space, reply.address)
    assert len(await far.list("Deployment")) == 3


async def test_poolsize_0_keeps_no_idle_pod_and_starts_one_on_demand(space):
    controller = await space.controller(*QUICK)
    await space.environment(poolsize=0)
    function, pool = await space.function(), await deployment(space)
    assert not await space.pods()
    addresses = await asyncio.gather(controller.get(function), controller.get(function))

    async def scaled_down():  # until then, it replaces the claimed pods
        (found,) = await space.list("ReplicaSet")
        observed = found["status"].get("observedGeneration") == found["metadata"]["generation"]
        return observed and found["spec"]["replicas"] == 0

    await replicas(space, 0)
    await eventually(scaled_down)

    async def only_those():
        return {f"{pod['status'].get('podIP')}:8888" for pod in await space.pods()} == set(addresses)

    await eventually(only_those)
    await consistently(only_those)
    assert (await deployment(space))["metadata"]["uid"] == pool["metadata"]["uid"]


async def test_a_self_sizing_pool_grows_with_demand_and_shrinks_without_rolling(space):
    controller = await space.controller(*QUICK)
    await space.environment(poolsize=1, annotations={labels.MIN_SIZE: "1", labels.MAX_SIZE: "4"})
    function = await space.function()
    await space.warm(size=1)
    unready = space.node.hold_readiness(space.name)
    calls = asyncio.gather(*(controller.get(function) for _ in range(12)))
    await replicas(space, 4)
    await space.patch("Environment", "python", {"metadata": {"annotations": {labels.MIN_SIZE: "4"}}})
    unready.release()
    for address in (addresses := await calls):
        await recorded(space, address)
    grown = await space.warm(size=4)
    bounds = {labels.MIN_SIZE: "2", labels.MAX_SIZE: "2"}
    await space.patch("Environment", "python", {"metadata": {"annotations": bounds}})
    kept = await space.warm(size=2)
    assert {pod["metadata"]["uid"] for pod in kept} < {pod["metadata"]["uid"] for pod in grown}
    assert len(await space.list("ReplicaSet")) == 1
    assert not any(space.node.pod(address).deleted for address in addresses)


async def test_shrinking_under_traffic_loses_no_claimed_pod(space, controller):
    function = await space.function(onceOnly=True)
    async with traffic(controller, function, path="/?sleep=0.3"):
        for size in (6, 1, 5, 2, 4, 1):
            await space.patch("Environment", "python", {"spec": {"poolsize": size}})
            await replicas(space, size)
    reasons = {line["reason"] for line in controller.logged("retiring")}
    assert "once-only" in reasons and "deleted" not in reasons


async def test_a_pool_in_another_namespace_has_no_owner_and_is_adopted_refreshed_and_removed_there(space):
    """Only the namespace `default` can have its pools elsewhere."""
    home = type(space)(space.cluster, "default")
    flags = (*QUICK, "--default-namespace=default", f"--function-namespace={space.name}")
    controller = await space.controller(*flags)
    try:
        await home.environment(space.name)
        function = await home.function(space.name, space.name, functionTimeout=1)
        address = (await controller.call(function)).address
        assert space.node.pod(address).namespace == space.name
        assert "ownerReferences" not in (await deployment(space))["metadata"]
        await controller.stop()
        controller = await space.controller(*flags)
        assert (await controller.call(function)).address == address
        await home.patch("Function", function, {"spec": {"package": {"functionName": "main.other"}}})
        await deleted(space, address)
        await controller.call(function)
    finally:
        for kind in ("Environment", "Function", "Package"):
            await home.delete(kind, space.name)

    async def clean():
        return not await space.list("Deployment") and not await space.pods()

    await eventually(clean)


async def test_a_bad_environment_is_refused_by_name_and_stalls_no_other(space, controller):
    unsafe = {"securityContext": {"privileged": True}}
    for name, runtime, cause in (
        ("container", {"container": {"name": "container"} | unsafe}, "privileged"),
        ("podspec", {"podspec": {"containers": [{"name": "podspec"} | unsafe]}}, "privileged"),
        ("invalid", {"container": {"name": "invalid", "imagePullPolicy": "Sometimes"}}, "imagePullPolicy"),
    ):
        await space.environment(name, runtime=runtime)
        refused = await refusal(controller.get(await space.function(name, name)))
        assert refused.status == 422 and cause in refused.text
    assert (await controller.call(await space.function())).status == 200


async def test_an_edit_that_kubernetes_rejects_leaves_the_pool_as_it_was(space, controller):
    pods = await space.warm()
    container = {"name": "python", "imagePullPolicy": "Sometimes"}
    await space.patch("Environment", "python", {"spec": {"runtime": {"container": container}}})
    await eventually(lambda: space.events("InvalidEnvironment"))
    await space.patch("Environment", "python", {"spec": {"runtime": {"container": None}}})
    await stays(space, pods[0])
    assert space.node.pod(await controller.get(await space.function())).uid in {
        p["metadata"]["uid"] for p in pods
    }


async def test_the_caller_and_the_events_say_that_a_pod_cannot_be_pulled_or_scheduled(space):
    controller = await space.controller("--pod-ready-timeout=4s")
    await space.environment("unpullable", image="nowhere/python")
    await space.environment(
        "homeless", runtime={"podspec": {"containers": [], "nodeSelector": {"gpu": "yes"}}}
    )
    for name, reason, cause in (
        ("unpullable", "ImagePull", "nowhere/python cannot be pulled"),
        ("homeless", "Scheduling", "cannot be scheduled"),
    ):
        events = await eventually(lambda reason=reason: space.events(reason))
        assert events[0]["involvedObject"]["name"] == name and cause in events[0]["message"]
        assert cause in (await refusal(controller.get(await space.function(name, name)))).text


async def test_a_pool_held_back_by_a_quota_refills_when_it_frees(space):
    await space.create("ResourceQuota", "pods", spec={"hard": {"pods": "1"}})
    await space.controller()
    await space.environment(poolsize=3)
    await space.warm(size=1)
    await eventually(lambda: space.events("Quota"))
    await space.delete("ResourceQuota", "pods")
    await space.warm(size=3)


async def test_while_the_webhook_is_down_others_are_unaffected_and_the_replica_set_is_kept_trying(
    space, controller
):
    function = await space.function()
    await space.cluster.webhook.stop()
    address = await specialized(space, controller, function)
    await space.create("Pod", "bystander", spec={"containers": [{"name": "x", "image": SIMULATED_IMAGE}]})

    async def nudge():
        return (await space.list("ReplicaSet"))[0]["metadata"]["annotations"].get(labels.NUDGE)

    async def nudged_again():
        return await nudge() != first

    first = await eventually(nudge)
    await eventually(nudged_again)
    assert (await controller.call(function)).address == address
    await space.cluster.webhook.start()
    await space.warm()


async def test_a_new_patch_replaces_idle_pods_one_by_one_and_no_specialized_pod(space, tmp_path):
    controller = await space.controller(*QUICK)
    await space.environment(poolsize=3)
    function = await space.function(functionTimeout=1)
    address = await specialized(space, controller, function)
    old = [space.node.pod(pod) for pod in await space.warm(size=3)]

    (patch := tmp_path / "patch.yaml").write_text("hostname: patched\n")
    await space.cluster.webhook.start(f"--pod-spec-patch={patch}")
    await controller.stop()
    unready = space.node.hold_readiness(space.name)
    await space.controller(*QUICK, f"--pod-spec-patch={patch}")
    await unready.reached()
    await consistently(lambda: sum(pod.deleted for pod in old) == 1)
    unready.release()
    await eventually(lambda: all(pod.deleted for pod in old))
    assert {pod["spec"]["hostname"] for pod in await space.warm(size=3)} == {"patched"}
    assert not space.node.pod(address).deleted


async def test_a_pod_that_missed_admission_is_never_used(space):
    controller, webhook = await space.controller(), space.cluster.webhook
    await space.api.delete("MutatingWebhookConfiguration", webhook.CONFIGURATION)
    try:
        probe = {"metadata": {"name": "probe", "namespace": space.name, "labels": {labels.POOL: "x"}}}
        probe |= {"kind": "Pod", "spec": {"containers": [{"name": "x", "image": "x"}]}}

        async def bypassed():
            return labels.STAMP not in str(await space.api.create(probe, dryRun="All"))

        await eventually(bypassed)
        await space.environment(poolsize=1)
        call = asyncio.create_task(controller.get(await space.function()))
        await eventually(lambda: any(pod.deleted for pod in space.node.pods(space.name)))
        assert not call.done()
    finally:
        await webhook.register()
    assert labels.STAMP in space.node.pod(await call).manifest["metadata"]["annotations"]


async def test_objects_that_are_not_ours_are_never_touched(space):
    spec = {"containers": [{"name": "x", "image": SIMULATED_IMAGE}]}
    theirs = {"executorType": "poolmgr", "environmentName": "python", "managed": "false"}
    await space.create("Pod", "stock", metadata={"labels": theirs}, spec=spec)
    template = {"metadata": {"labels": {"app": "x"}}, "spec": spec}
    copy = {"labels": {labels.POOL: "copied"}, "annotations": {labels.ENVIRONMENT: f"{space.name}/gone"}}
    await space.create(
        "Deployment",
        "copy",
        metadata=copy,
        spec={"selector": {"matchLabels": {"app": "x"}}, "template": template},
    )
    controller = await space.controller(*QUICK, proxy=True)
    await space.environment()
    await space.warm()
    await consistently(
        lambda: not any(r.name.startswith(("stock", "copy")) for r in writes(controller.proxy))
    )
