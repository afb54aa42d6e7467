"""The local cluster behaves as the other tests assume. No controller takes part."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from hack import manifests
from hack.api import Api, ApiError
from hack.local.node import BARE_IMAGE, NODES, REAL_IMAGE, SIMULATED_IMAGE
from hack.local.programs import STOCK_FILE_LIMIT
from hack.namespace import is_ready
from hack.process import Process
from hack.router import Router
from hack.waiting import consistently, eventually

FUNCTION = {"metadata": {"name": "hello", "namespace": "somewhere", "uid": "u1", "generation": 3}}
LOADED = {"content": ""}


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
async def proxied(space):
    proxy = await space.proxy()
    api = Api.from_kubeconfig(proxy.kubeconfig)
    yield proxy, api
    await api.close()


async def create_pod(space, name="pod", image=SIMULATED_IMAGE, runtime=None, fetcher=None, **spec):
    containers = [{"name": "runtime", "image": image, **(runtime or {})}]
    if image != REAL_IMAGE:
        containers.append({"name": "fetcher", "image": "warmpool", **(fetcher or {})})
    return await space.create("Pod", name, spec={"containers": containers, **spec})


async def until_ready(space, name="pod"):
    async def ready():
        return is_ready(await space.get("Pod", name))

    await eventually(ready)
    return space.node.pod(await space.get("Pod", name))


async def run_pod(space, name="pod", **options):
    await create_pod(space, name, **options)
    return await until_ready(space, name)


async def post(http, pod, path, **body):
    async with http.post(f"http://{pod.address.removesuffix(':8888')}:8000{path}", json=body) as reply:
        return await reply.json() if reply.content_type == "application/json" else reply.status


async def load(http, pod, entrypoint="", secrets=(), **ours):
    fetch = {"fetchType": 1, "package": {"name": "code"}, "filename": "user"}
    fetch["secretList"] = [{"name": name} for name in secrets]
    return await post(
        http,
        pod,
        "/specialize",
        FetchReq=fetch,
        LoadReq={"FunctionMetadata": FUNCTION["metadata"], "functionName": entrypoint},
        Warmpool={"podUID": pod.uid, **ours},
    )


async def answer(http, pod, **headers):
    async with http.get(f"http://{pod.address}/", headers=headers) as reply:
        return await reply.text() if reply.status == 200 else reply.status


async def shows(space, text):
    return text in str((await space.get("Pod", "pod"))["status"])


async def is_gone(space, name="pod"):
    return not await space.find("Pod", name)


async def test_a_deployment_gets_ready_pods_with_addresses_of_their_own(space):
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "c", "image": SIMULATED_IMAGE}]},
    }
    await space.create(
        "Deployment", "d", spec={"replicas": 6, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    )

    async def available():
        return (await space.get("Deployment", "d"))["status"].get("availableReplicas") == 6

    await eventually(available)
    pods = await space.pods(a="b")
    assert len({pod["status"]["podIP"] for pod in pods}) == 6
    assert {pod["spec"]["nodeName"] for pod in pods} == set(NODES)


def test_our_programs_start_with_the_stock_soft_limit_on_files_and_may_raise_it():
    command = [
        *STOCK_FILE_LIMIT,
        sys.executable,
        "-c",
        "from resource import *; print(*getrlimit(RLIMIT_NOFILE))",
    ]
    soft, hard = map(int, subprocess.check_output(command).split())
    assert soft == 1024 < hard


async def test_a_simulated_pod_tells_its_code_and_its_secrets_and_may_be_flawed(space, http):
    async def abandoned():
        return (await post(http, pod, "/inspect", podUID=pod.uid, epoch=1))["abandonedMilliseconds"]

    async def restarts(count):
        return count in [
            c["restartCount"] for c in (await space.get("Pod", "pod"))["status"]["containerStatuses"]
        ]

    pod = await run_pod(space)
    assert await load(http, pod, secrets=["login"]) == 404
    await space.create("Secret", "login", stringData={"password": "one"})
    await load(http, pod, "sound.v1", ["login"])
    told = json.loads(await answer(http, pod))
    assert (told["entrypoint"], told["secrets"]) == ("sound.v1", {"login": {"password": "one"}})
    await load(http, pod, "raises.v2")
    assert await answer(http, pod) == 500

    await load(http, pod, "hangs")
    call = asyncio.create_task(answer(http, pod))
    await eventually(lambda: pod.history.running)
    assert await abandoned() == 0
    call.cancel()
    await eventually(abandoned)

    await load(http, pod, "exits")
    with pytest.raises(aiohttp.ClientError):
        await answer(http, pod)
    await eventually(lambda: restarts(1))
    assert await abandoned() == 0
    await load(http, pod, "dies")
    await eventually(lambda: restarts(2))
    assert (await answer(http, pod), pod.history.cut) == (500, 0)


async def test_a_simulated_pod_records_every_load_and_forgets_its_function_on_a_restart(space, http):
    pod = await run_pod(space)
    assert await answer(http, pod) == 500
    assert [await load(http, pod), await load(http, pod)] == [LOADED, LOADED]
    assert [(item.function, item.generation) for item in space.node.loads(FUNCTION)] == [("hello", 3)] * 2
    told = {"pod": "pod", "function": "hello", "uid": "u1", "generation": 3, "entrypoint": "", "secrets": {}}
    assert json.loads(await answer(http, pod)) == told

    await pod.restart_runtime()
    seen = await space.get("Pod", "pod")
    assert {c["name"]: c["restartCount"] for c in seen["status"]["containerStatuses"]} == {
        "runtime": 1,
        "fetcher": 0,
    }
    assert is_ready(seen)
    assert await answer(http, pod) == 500


async def test_a_simulated_fetcher_refuses_earlier_epochs_and_what_is_meant_for_another_pod(space, http):
    pod = await run_pod(space)
    assert await post(http, pod, "/fence", podUID="another", epoch=9) == 409
    assert await post(http, pod, "/fence", podUID=pod.uid, epoch=2) == {"used": False}
    for path in ("/fence", "/stage", "/prune"):
        assert await post(http, pod, path, podUID=pod.uid, epoch=1, keep=[]) == 409
    assert [await load(http, pod), await load(http, pod, epoch=1), pod.loads] == [409, 409, []]
    assert await load(http, pod, epoch=2) == LOADED
    assert await post(http, pod, "/fence", podUID=pod.uid, epoch=2) == {"used": True}
    assert await post(http, pod, "/unknown") == 404


async def test_loads_can_fail_wait_or_lose_their_reply(space, http):
    pod = await run_pod(space)
    space.node.on_load(FUNCTION, status=404, times=1)
    assert await load(http, pod) == 404
    space.node.on_load(FUNCTION, drop=True, after=True, times=1)
    with pytest.raises(aiohttp.ClientError):
        await load(http, pod)
    held = space.node.on_load(FUNCTION, hold=True)
    loading = asyncio.create_task(load(http, pod))
    await held.reached()
    assert [item.applied for item in pod.loads] == [False, True, False]
    held.release()
    assert await loading == LOADED


async def test_a_bare_pod_holds_no_socket_once_loaded(space, http):
    pod = await run_pod(space, image=BARE_IMAGE)
    assert await load(http, pod) == LOADED
    with pytest.raises(aiohttp.ClientConnectorError):
        await load(http, pod)


async def test_readiness_can_be_held_back_and_taken_away(space):
    held = space.node.hold_readiness(space.name)
    await create_pod(space)
    await held.reached()
    assert await shows(space, "ContainersNotReady")
    held.release()
    pod = await until_ready(space)
    await pod.set_ready(False)
    assert not is_ready(await space.get("Pod", "pod"))
    await pod.set_ready(True)
    assert is_ready(await space.get("Pod", "pod"))


async def test_a_pod_can_have_an_ipv6_address(space, http):
    space.node.give_ipv6(space.name)
    pod = await run_pod(space)
    assert pod.address == "[::1]:8888"
    assert await load(http, pod) == LOADED


async def test_the_address_of_a_finished_pod_can_be_used_again(space):
    space.node.reuse_addresses(space.name)
    first, second = await run_pod(space, "a"), await run_pod(space, "b")
    await space.delete("Pod", "a", grace=0)
    await eventually(lambda: first.finished)
    assert (await run_pod(space, "c")).ip == first.ip
    assert (await run_pod(space, "d")).ip not in (first.ip, second.ip)


async def test_an_unknown_image_cannot_be_pulled(space):
    await create_pod(space, image="nowhere")
    await eventually(lambda: shows(space, "ImagePullBackOff"))
    await space.delete("Pod", "pod")
    await eventually(lambda: is_gone(space))


async def test_a_pod_waits_for_a_node_that_matches_and_is_not_cordoned(space):
    await space.node.cordon("node-b")
    await create_pod(space, nodeSelector={"kubernetes.io/hostname": "node-b"})
    await eventually(lambda: shows(space, "1 node(s) were unschedulable"))
    await space.node.cordon("node-b", False)
    assert (await until_ready(space)).manifest["spec"]["nodeName"] == "node-b"


async def test_a_prestop_hook_keeps_the_pod_serving_until_its_grace_period_ends(space, http):
    hook = {"lifecycle": {"preStop": {"httpGet": {"port": 8000, "path": "/prestop/600"}}}}
    used, unused, short = [
        await run_pod(space, name, runtime=hook, fetcher=hook, terminationGracePeriodSeconds=grace)
        for name, grace in (("a", 600), ("b", 600), ("c", 1))
    ]
    await load(http, used)
    await load(http, short)
    for name in "abc":
        await space.delete("Pod", name)
    await eventually(lambda: unused.finished and short.finished)
    assert await is_gone(space, "b") and await is_gone(space, "c")
    assert "hello" in await answer(http, used)


async def test_a_real_runtime_gets_its_variables_and_volumes_and_is_restarted(space, http, tmp_path):
    await space.create("Secret", "s", stringData={"key": "value"})
    env = [
        {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}},
        {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]
    pod = await run_pod(space, image=REAL_IMAGE, runtime={"env": env})
    (tmp_path / "app.py").write_text(
        "import os\ndef f(request): return os.environ['A'] + os.environ['B'] + request.method"
    )
    request = {"filepath": str(tmp_path), "functionName": "app.f"}
    for expected in (200, 400):
        assert (await http.post(f"http://{pod.address}/v2/specialize", json=request)).status == expected
    assert await answer(http, pod) == "valuepodGET"

    token = (pod.sandbox.root / "var/run/secrets/kubernetes.io/serviceaccount/token").read_text()
    api = Api(space.api.url, space.cluster.plane.ca, token)
    with pytest.raises(ApiError, match=f"403.*system:serviceaccount:{space.name}:default"):
        await api.list("Secret", space.name)
    await api.close()

    await pod.restart_runtime()
    assert await answer(http, pod) == 500
    await space.delete("Pod", "pod")
    await eventually(lambda: is_gone(space))
    assert pod.sandbox.processes["runtime"].returncode == 0


async def test_the_example_runtime_picks_among_many_functions_by_header(space, http, tmp_path):
    pod = await run_pod(
        space, image=REAL_IMAGE, runtime={"env": [{"name": "MULTIPLE_FUNCTIONS", "value": "1"}]}
    )
    functions = [{"metadata": {"name": uid, "namespace": space.name, "uid": uid}} for uid in "ab"]
    for function in functions:
        file = tmp_path / function["metadata"]["uid"]
        file.write_text(f"def main(): return {file.name!r}")
        request = {"filepath": str(file), "FunctionMetadata": function["metadata"]}
        assert (await http.post(f"http://{pod.address}/v2/specialize", json=request)).status == 200
    router = Router("")
    assert [(await router.invoke(function, pod.address)).text for function in functions] == ["a", "b"]
    await router.close()


async def test_the_example_runtime_reports_websockets_to_its_fetcher(space, http):
    fetcher = {"name": "fetcher", "image": "warmpool", "command": ["warmpool", "fetcher"]}
    fields = {"POD_NAME": "name", "POD_NAMESPACE": "namespace", "POD_UID": "uid"}
    fetcher["env"] = [
        {"name": k, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{v}"}}} for k, v in fields.items()
    ]
    fetcher["volumeMounts"] = [{"name": "state", "mountPath": "/var/run/warmpool"}]
    runtime = {"name": "runtime", "image": REAL_IMAGE, "env": [{"name": "TIMEOUT", "value": "0.2"}]}
    runtime["volumeMounts"] = [{"name": "code", "mountPath": "/userfunc"}]
    await space.create("Role", "r", rules=[{"apiGroups": [""], "resources": ["events"], "verbs": ["create"]}])
    subjects = [{"kind": "ServiceAccount", "name": "default"}]
    await space.create("RoleBinding", "r", roleRef={"kind": "Role", "name": "r"}, subjects=subjects)
    await space.create(
        "Pod",
        "pod",
        spec={"containers": [runtime, fetcher], "volumes": [{"name": "code"}, {"name": "state"}]},
    )
    pod = await until_ready(space)

    code = "async def main(socket):\n    async for m in socket:\n        await socket.send_str(m.data)"
    (pod.sandbox.root / "userfunc/user").write_text(code)
    assert (await http.post(f"http://{pod.address}/specialize")).status == 200

    async def no_end():
        return not await space.events("NoActiveConnections")

    async with http.ws_connect(f"http://{pod.address}/") as socket:
        await socket.send_str("echo")
        assert await socket.receive_str() == "echo"
        await eventually(lambda: space.events("WsConnectionStarted"))
        await consistently(no_end, 1)
    await eventually(lambda: space.events("NoActiveConnections"))


async def test_pool_pods_are_refused_while_the_webhook_is_down_and_others_are_not(space):
    await space.cluster.webhook.stop()
    spec = (await create_pod(space))["spec"]
    with pytest.raises(ApiError, match="failed calling webhook"):
        await space.create("Pod", "pooled", metadata={"labels": {"warmpool/pool": "p"}}, spec=spec)


async def test_the_node_carries_on_after_the_api_server_restarts(space):
    before = await run_pod(space, "before")
    await space.cluster.stop_api_server()
    with pytest.raises(aiohttp.ClientError):
        await space.pods()
    await space.cluster.start_api_server()
    await run_pod(space, "after")
    assert not before.deleted


async def test_the_crds_keep_unknown_fields_and_check_known_ones(space):
    assert (await space.function(future={"a": 1}))["spec"]["future"] == {"a": 1}
    with pytest.raises(ApiError, match=r"spec\.poolsize"):
        await space.environment(poolsize="three")
    await space.api.create(manifests.pod_event(await create_pod(space), "WsConnectionStarted"))


async def test_the_proxy_fails_holds_and_loses_writes(space, proxied):
    proxy, api = proxied

    def write(name):
        return api.create({"kind": "ConfigMap", "metadata": {"name": name, "namespace": space.name}})

    proxy.inject(method="POST", resource="configmaps", body="failed", status=503)
    proxy.inject(body="lost", drop=True, after=True)
    held = proxy.inject(body="held", hold=True)
    with pytest.raises(ApiError, match="503"):
        await write("failed")
    with pytest.raises(aiohttp.ClientError):
        await write("lost")
    writing = asyncio.create_task(write("held"))
    await held.reached()
    assert [bool(await space.find("ConfigMap", name)) for name in ("failed", "lost", "held")] == [
        False,
        True,
        False,
    ]
    held.release()
    await writing
    assert [request.status for request in proxy.requests] == [0, 201, 201]

    await proxy.refuse()
    with pytest.raises(aiohttp.ClientError):
        await write("refused")
    await proxy.open()
    await write("refused")


@pytest.mark.parametrize(
    ("end", "error", "text"),
    [
        (lambda proxy: proxy.cut_watches("secrets"), aiohttp.ClientPayloadError, None),
        (lambda proxy: proxy.cut_watches(mid_line=True), aiohttp.ClientPayloadError, None),
        (lambda proxy: proxy.expire_watches(), ApiError, "410"),
    ],
    ids=["cut", "cut mid-line", "expired"],
)
async def test_the_proxy_stalls_and_ends_watches(space, proxied, end, error, text):
    proxy, api = proxied
    seen = []

    async def watch():
        async for _, secret in api.watch("Secret", "0", space.name):
            seen.append(secret["metadata"]["name"])

    watching = asyncio.create_task(watch())
    stall = proxy.stall_watches("secrets")
    await space.create("Secret", "s")
    await stall.reached()
    assert not seen
    stall.release()
    await eventually(lambda: seen == ["s"])
    assert end(proxy) == 1
    with pytest.raises(error, match=text):
        await watching


CLUSTER_WITH_A_REAL_POD = """
import asyncio, pathlib, sys
from hack.local.cluster import local_cluster
from hack.namespace import is_ready

async def main():
    async with local_cluster(pathlib.Path(sys.argv[1])) as cluster:
        spec = {"containers": [{"name": "c", "image": "warmpool-python"}]}
        metadata = {"name": "p", "namespace": "default"}
        await cluster.api.create({"kind": "Pod", "metadata": metadata, "spec": spec})
        while not is_ready(await cluster.api.get("Pod", "p", "default")):
            await asyncio.sleep(0.1)
        print("up", flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


def processes():
    """The parent of each live process."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
        except OSError:
            continue
        if state != "Z":
            parents[int(stat.parent.name)] = int(parent)
    return parents


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
async def test_a_cluster_leaves_no_process_behind(number, tmp_path):
    command = [sys.executable, "-c", CLUSTER_WITH_A_REAL_POD, tmp_path]
    owner = await Process.start(command, tmp_path / "owner.log")
    try:

        async def up():
            return "up\n" in owner.logs

        await owner.until(up)
        children = {pid for pid, parent in processes().items() if parent == owner.pid}
        assert len(children) == 5  # etcd, two of Kubernetes, the webhook, the runtime
        os.kill(owner.pid, number)
        await owner.wait()
        await eventually(lambda: not children & processes().keys())
    finally:
        await owner.kill()
