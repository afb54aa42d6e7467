"""One namespace's trouble stays its own, and the operator's ceilings hold."""

import asyncio
import resource
from collections import Counter

import pytest

from hack.api import ApiError
from hack.waiting import consistently, eventually
from shared import labels
from tests.command import Warmpool
from tests.integration.controller.helpers import QUICK, deployment, offered, refusal, status, writes
from tests.integration.webhooks import mutating_webhook


async def test_a_namespace_whose_writes_hang_holds_up_no_others_cold_starts(space):
    slow = await space.sibling()
    controller = await space.controller(f"--namespaces={slow.name}", proxy=True)
    hung = controller.proxy.inject(method="PATCH", resource="pods", path=f"/{slow.name}/", hold=True)
    await slow.environment(poolsize=40)
    await hung.reached(32)
    await space.environment(poolsize=1)
    function = await space.function(onceOnly=True)
    for _ in range(3):
        assert (await controller.call(function)).status == 200
    assert not controller.logged("reconcile failed")  # so no hanging write had to time out first


async def test_an_annotation_does_not_pass_the_pool_size_limit_and_its_owner_is_told(space):
    controller = await space.controller("--pool-size-limit=2")
    await space.environment(annotations={labels.MIN_SIZE: "200"})
    await space.warm("python", 2)
    assert (await deployment(space))["spec"]["replicas"] == 2
    (event,) = await eventually(lambda: space.events("PodLimit"))
    assert "kept at 2 idle pods, and not 200" in event["message"]
    assert "pod-limit" in (await Warmpool.of(space)("status", "-n", space.name, "--url", controller.url)).out


async def test_a_full_namespace_refuses_by_name_and_its_pool_comes_back_with_room(space):
    controller = await space.controller(*QUICK, "--namespace-pod-limit=2")
    await space.environment(poolsize=2, terminationGracePeriod=0)
    first, second = await space.function("first", idletimeout=0), await space.function("second")
    addresses = [await controller.get(first), await controller.get(first)]
    refused = await refusal(controller.get(second))
    assert refused.status == 429 and "--namespace-pod-limit" in refused.text
    assert (await status(controller, second))["blocker"]["cause"] == "pod-limit"
    await space.warm("python", 0)

    await controller.untap(first, addresses[0])
    await offered(controller, 1)
    assert (await controller.call(second)).status == 200


async def test_with_room_for_1024_files_a_crowd_is_refused_by_name_and_others_are_served(space):
    controller = await space.controller()
    resource.prlimit(controller.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    await space.environment()
    busy = await space.function("busy", concurrency=1, annotations={labels.QUEUE: "2000"})
    other = await space.function("other")
    await controller.get(busy)
    crowd = []
    for _ in range(24):  # or our own loop would leave connections silent for so long that they are closed
        crowd += [asyncio.create_task(controller.post("/v2/getServiceForFunction", busy)) for _ in range(50)]
        await asyncio.sleep(0.02)
    try:
        await eventually(lambda: sum(call.done() for call in crowd) >= 1200 - 1024 // 3)
        assert set(Counter(call.result().status for call in crowd if call.done())) <= {429, 503}
        assert (await controller.read("/healthz")).status == 200

        async def served():
            return (await controller.post("/v2/getServiceForFunction", other)).status == 200

        await eventually(served)
    finally:
        for call in crowd:
            call.cancel()


async def test_a_reconcile_that_keeps_failing_shows_in_the_metrics_and_in_status(space):
    controller = await space.controller(proxy=True)
    fault = controller.proxy.inject(method="POST", resource="deployments", status=500, text="etcd is full")
    await space.environment()

    async def counted():
        series = f'warmpool_reconciles_failing{{object_namespace="{space.name}",queue="pools"}} 1.0'
        return series in (await controller.read("/metrics")).text

    async def cleared():
        return not await counted()

    await eventually(counted)
    shown = (await Warmpool.of(space)("status", "-n", space.name, "--url", controller.url)).out
    assert "Reconciling pools has failed" in shown and "etcd is full" in shown
    fault.release()
    await eventually(cleared)


async def test_a_stale_role_and_role_binding_are_put_right(space):
    stale = [{"kind": "ServiceAccount", "name": "warmpool-fetcher", "namespace": "where-pools-were"}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "warmpool-fetcher"}
    await space.create("Role", "warmpool-fetcher", rules=[])
    await space.create("RoleBinding", "warmpool-fetcher", roleRef=role, subjects=stale)
    await space.controller(), await space.environment(), await space.warm()
    assert (await space.get("RoleBinding", "warmpool-fetcher"))["subjects"][0]["namespace"] == space.name
    assert "secrets" in (await space.get("Role", "warmpool-fetcher"))["rules"][0]["resources"]


async def test_a_replica_set_that_is_merely_slow_is_left_alone(space):
    controller = await space.controller(proxy=True)
    await space.environment(poolsize=1)
    function = await space.function()
    await space.warm("python", 1)
    with space.cluster.plane.manager_frozen():
        await controller.get(function)
        await eventually(lambda: writes(controller.proxy, "replicasets"))
        await consistently(
            lambda: all(r.method != "DELETE" for r in writes(controller.proxy, "replicasets")), 8
        )
    await space.warm("python", 1)


@pytest.mark.parametrize("size", [1, 2])
async def test_a_replica_set_that_waits_for_a_pod_that_it_never_saw_is_replaced(space, size):
    """Its first pod is made as nobody's, so Kubernetes expects news of it for five minutes."""
    disowned = []

    def disown_the_first(request):
        if request["dryRun"]:
            return None
        if disowned:
            return []
        disowned.append(request["uid"])
        return [{"op": "remove", "path": f"/metadata/{field}"} for field in ("ownerReferences", "labels")]

    async def registered():
        pod = {"kind": "Pod", "metadata": {"name": "probe", "namespace": space.name}}
        try:
            await space.api.create(
                pod | {"spec": {"containers": [{"name": "a", "image": "a"}]}}, dryRun="All"
            )
        except ApiError as error:
            return "denied" in str(error)

    async with mutating_webhook(space, f"z-{space.name}", disown_the_first):
        await eventually(registered)
        controller = await space.controller()
        await space.environment(poolsize=size)
        await space.warm("python", size)
    assert disowned and controller.logged("replacing a ReplicaSet that makes no pods")
    assert not any(pod.deleted for pod in space.node.pods(space.name))
