"""Signing, the routers' data plane, and forwarding to Fission's own executor."""

import base64
import time

import orjson
import pytest
from aiohttp import web

from hack import registry
from hack.process import free_port
from hack.waiting import consistently, eventually
from shared import labels, serving, signing
from tests.integration.controller.helpers import QUICK, deleted, recorded, refusal, specialized, stays, until

GET, MASTER = "/v2/getServiceForFunction", "the master key"
NEWDEPLOY = {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}


@pytest.fixture
async def stock():
    """Stands for Fission's executor: it checks signatures and notes what it is sent."""
    received, port = [], free_port()

    async def handle(request):
        body, keys = await request.read(), [signing.derive(MASTER.encode(), "executor")]
        if not signing.verify(keys, request.method, request.raw_path, body, request.headers, time.time()):
            return web.Response(status=401)
        received.append((request.path, orjson.loads(body)))
        return web.Response(status=429 if b"saturated" in body else 200, text="stock:80")

    app = web.Application()
    app.router.add_post("/v2/{route}", handle)
    async with serving.listen(app, "127.0.0.1", port, drain=0.1):
        yield f"--forward-url=http://127.0.0.1:{port}", received


async def test_a_generated_key_is_kept_required_and_never_given_to_pods(space):
    flags = ("--auth-secret-name=auth", "--generate-auth-secret")
    controller = await space.controller(*flags)
    await space.environment(real=True, poolsize=1)
    function = await space.function()
    assert (await refusal(controller.get(function))).status == 401
    for path in ("/v2/unTapService", "/v2/tapServices", "/v2/ensureCapacity"):
        assert (await controller.post(path, {})).status == 401
    stored = (await space.get("Secret", "auth"))["data"]["secret"]
    controller.secret = base64.b64decode(stored).decode()
    assert (await controller.call(function)).text == "Hello, world!\n"

    keys = (await space.get("Secret", "warmpool-fetcher-keys"))["data"]
    fetcher_key = signing.derive(controller.secret.encode(), "fetcher", space.name)
    assert base64.b64decode(keys["fetcherKey"]).decode() == fetcher_key.hex()
    assert stored not in keys.values() and controller.secret not in controller.logs + str(await space.pods())
    for name in ("auth", "warmpool-fetcher-keys"):
        refused = await refusal(controller.get(await space.function(name, secrets=[name])))
        assert "holds the platform's keys" in refused.text
    await space.delete("Secret", "auth")
    assert (await eventually(lambda: space.find("Secret", "auth")))["data"]["secret"] == stored


async def test_a_changed_secret_is_picked_up_and_replaces_idle_pods_only(space):
    await space.create("Secret", "auth", stringData={"secret": "first"})
    controller = await space.controller(*QUICK, "--auth-secret-name=auth")
    controller.secret = "first"
    await space.environment(real=True, poolsize=1)
    warm, cold = await space.function("warm"), await space.function("cold")
    address = await specialized(space, controller, warm)
    (idle,) = await space.warm(size=1)

    await space.patch("Secret", "auth", {"stringData": {"secret": "second", "oldSecret": "first"}})
    await deleted(space, idle)
    for controller.secret in ("first", "second"):
        assert (await controller.call(warm)).address == address
    assert (await controller.call(cold)).status == 200

    await space.patch("Secret", "auth", {"data": {"oldSecret": None}})
    controller.secret = "first"

    async def rejected():
        return (await controller.post("/v2/tapServices", [])).status == 401

    await eventually(rejected)
    await space.delete("Secret", "auth")
    await consistently(rejected, 1)


async def test_a_missing_secret_keeps_the_controller_from_serving(space):
    controller = await space.controller("--auth-secret-name=auth", ready=False)
    await eventually(lambda: controller.logged("signing Secret is missing"))
    assert (await controller.post("/v2/tapServices", [])).status == 503
    await space.create("Secret", "auth", stringData={"secret": "key"})
    await controller.until_ready()


async def test_the_data_plane_publishes_served_pods_and_withdraws_them_before_they_are_deleted(space):
    controller = await space.controller(*QUICK, "--function-services")
    await space.environment()
    function = await space.function(concurrency=2)
    await controller.call(await space.function("once", onceOnly=True))
    first = (await controller.call(function)).address
    second = (await controller.post("/v2/ensureCapacity", {"function": function})).text
    assert second != first
    assert (await controller.post("/v2/ensureCapacity", {"function": function})).status == 429

    async def published(*addresses):
        """By the Service's selector, since an EndpointSlice cannot hold these loopback addresses."""

        async def listed():
            services = await space.list("Service", "fission.io/managed-by=fission,functionName=hello")
            assert services
            pods = await space.pods(**services[0]["spec"]["selector"])
            found = [space.node.pod(pod).address for pod in pods]
            return sorted(found) == sorted(addresses)

        await eventually(listed)

    await published(first, second)
    (service,) = await space.list("Service")
    await space.delete("Service", service)
    assert (await eventually(lambda: space.find("Service", service)))["spec"]["clusterIP"] == "None"

    edit = {"idletimeout": 2, "package": {"functionName": "main.other"}, "concurrency": 1}
    await controller.untap(function, second)
    function = await space.patch("Function", function, {"spec": edit})
    third = await controller.get(function)
    await published(third)
    await controller.untap(function, third)
    await published()
    await stays(space, third)
    await space.delete("Function", function)

    async def removed():
        return not await space.list("Service")

    await eventually(removed)


async def test_what_is_not_ours_is_forwarded_with_its_status(space, stock):
    flag, received = stock
    controller = await space.controller(*QUICK, flag, "--serve=selected", secret=MASTER)
    await space.environment()
    chosen = {labels.SERVE: "true"}
    ours = await space.function("ours", annotations=chosen)
    others = [
        await space.function("unselected"),
        await space.function("newdeploy", InvokeStrategy=NEWDEPLOY, annotations=chosen),
        await space.function("variables", envFrom=[{"secretRef": {"name": "login"}}], annotations=chosen),
        {"metadata": {"name": "elsewhere", "namespace": "unwatched"}},
    ]
    assert [await controller.get(function) for function in others] == ["stock:80"] * 4
    assert received == [(GET, function) for function in others] and not space.node.loads(space.name)
    assert (await refusal(controller.get(await space.function("saturated")))).status == 429

    address = await controller.get(ours)
    taps = [
        {"FnMetadata": function["metadata"], "FnExecutorType": kind, "ServiceURL": f"http://{where}"}
        for function, kind, where in (
            (ours, "poolmgr", address),
            (others[1], "newdeploy", "x"),
            (ours, "poolmgr", "y"),
        )
    ]
    received.clear()
    assert (await controller.post("/v2/tapServices", taps)).status == 200
    await controller.untap(ours, address), await controller.untap(others[0], "stock:80")
    assert received[0] == ("/v2/tapServices", taps[1:])
    assert [body["ServiceURL"] for _, body in received[1:]] == ["stock:80"]

    await space.patch("Function", ours, {"metadata": {"annotations": {labels.SERVE: "false"}}})
    await deleted(space, address)
    assert await controller.get(ours) == "stock:80"


async def test_with_nowhere_to_forward_a_function_is_refused_by_name(space, controller):
    for function, cause in (
        (await space.function("agent", agent={}), "it sets spec.agent"),
        (await space.function("deployed", InvokeStrategy=NEWDEPLOY), "executor type is newdeploy"),
    ):
        refused = await refusal(controller.get(function))
        assert (
            refused.status == 400 and function["metadata"]["name"] in refused.text and cause in refused.text
        )
    assert not space.node.loads(space.name)


async def test_the_mark_of_fissions_adoption_is_removed_from_our_pods(space, controller):
    function = await space.function()
    pod = await recorded(space, await controller.get(function))
    await space.patch("Pod", pod, {"metadata": {"annotations": {labels.INSTANCE_ID: "abcd1234"}}})

    async def unmarked():
        return labels.INSTANCE_ID not in (await space.get("Pod", pod))["metadata"]["annotations"]

    await eventually(unmarked)
    await until(controller, function, lambda found: found["pods"][0]["state"] == "serving")


async def test_debug_info_leaves_one_dump(space, tmp_path):
    controller = await space.controller(env={"TMPDIR": str(tmp_path)})
    await space.function()
    await until(controller, await space.get("Function", "hello"), bool)
    assert [(await controller.read("/v2/debugInfo")).status for _ in range(2)] == [200, 200]
    (dump,) = tmp_path.glob("fission-dump-*.txt")
    assert '"hello"' in dump.read_text()


async def test_under_istio_each_idle_pod_and_each_function_gets_a_valid_service_of_its_own(space):
    await space.controller("--enable-istio")
    await space.environment()
    await space.function("f" * 63)

    async def made():
        services = await space.list("Service")
        return len(services) == 3 and services

    selectors = [service["spec"]["selector"] for service in await eventually(made)]
    pods = {pod["metadata"]["labels"].get(labels.POD) for pod in await space.pods()}
    assert {selector.get(labels.POD) for selector in selectors if "functionUid" not in selector} == pods


async def test_a_sticky_function_with_no_service_and_an_image_that_we_may_not_pull_go_to_fission(
    space, stock, tmp_path
):
    if not registry.installed():
        pytest.skip("docker-registry is not installed")
    async with registry.Registry.running(tmp_path, password=True) as images:
        controller = await space.controller(stock[0], f"--insecure-registries={images.host}", secret=MASTER)
        await space.environment(real=True, poolsize=1)
        await space.package("private", deployment={"type": "oci", "oci": {"image": f"{images.host}/app:v1"}})
        private = await space.function("private", code=None)
        sticky = await space.function("sticky", state={"sticky": {"header": "a"}})
        assert [await controller.get(function) for function in (sticky, private, private)] == ["stock:80"] * 3
    await until(controller, private, lambda found: found["lastError"]["cause"] == "pull-denied")
