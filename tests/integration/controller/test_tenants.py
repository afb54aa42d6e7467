"""One namespace's trouble stays its own, and the operator's ceilings hold."""

import asyncio
import base64
import resource
import ssl
from collections import Counter

import orjson
from aiohttp import web

from hack.api import ApiError
from hack.process import free_port
from hack.waiting import consistently, eventually
from shared import labels
from shared.serving import listen
from tests.command import Warmpool
from tests.integration.controller.helpers import QUICK, deployment, offered, refusal, status, writes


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
    crowd = [asyncio.create_task(controller.post("/v2/getServiceForFunction", busy)) for _ in range(1200)]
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
        await consistently(lambda: all(request.method != "DELETE" for request in writes(controller.proxy)), 8)
    await space.warm("python", 1)


async def test_a_replica_set_that_waits_for_a_pod_that_it_never_saw_is_replaced(space):
    """Its first pod is made as nobody's, so Kubernetes expects news of it for five minutes."""
    disowned = []

    async def disown_the_first(request):
        review = (await request.json())["request"]
        patch = [{"op": "remove", "path": f"/metadata/{field}"} for field in ("ownerReferences", "labels")]
        response = {"uid": review["uid"], "allowed": True}
        if not disowned and review["object"]["metadata"].get("ownerReferences"):
            disowned.append(review["uid"])
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
        elif review["dryRun"]:
            response["allowed"] = False
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    async def registered():
        pod = {"kind": "Pod", "metadata": {"name": "probe", "namespace": space.name}}
        try:
            await space.api.create(
                pod | {"spec": {"containers": [{"name": "a", "image": "a"}]}}, dryRun="All"
            )
        except ApiError as error:
            return "denied" in str(error)

    app, port, plane = web.Application(), free_port(), space.cluster.plane
    app.router.add_post("/", disown_the_first)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(plane.certificate, plane.key)
    hook = {
        "name": "disown.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/",
            "caBundle": base64.b64encode(plane.ca.encode()).decode(),
        },
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind, name = "MutatingWebhookConfiguration", f"z-{space.name}"
    async with listen(app, "127.0.0.1", port, tls=tls, drain=0.1):
        await space.api.create({"kind": kind, "metadata": {"name": name}, "webhooks": [hook]})
        try:
            await eventually(registered)
            controller = await space.controller()
            await space.environment(poolsize=1)
            await space.warm("python", 1)
        finally:
            await space.api.delete(kind, name)
    assert disowned and controller.logged("replacing a ReplicaSet that makes no pods")
