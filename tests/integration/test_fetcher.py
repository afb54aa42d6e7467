"""The real fetcher against the real API server, with no more rights than it is documented to need."""

import asyncio
import base64
import json
import time

import pytest

from hack import registry as real
from hack.process import free_port
from hack.registry import Registry, layer
from hack.router import Router
from hack.waiting import eventually
from shared import labels
from tests.unit.fetcher.rig import UID, Held, Rig, literal, order, tree, zipped

RULES = [
    {"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": ["get"]},
    {
        "apiGroups": [""],
        "resources": ["serviceaccounts"],
        "resourceNames": ["fission-fetcher"],
        "verbs": ["get"],
    },
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
    {"apiGroups": ["fission.io"], "resources": ["packages"], "verbs": ["get"]},
]
ACCOUNT = "var/run/secrets/kubernetes.io/serviceaccount"
CODE = literal(b"code")

one_function = pytest.mark.parametrize("rig", ["false"], indirect=True, ids=["single"])


@pytest.fixture
async def proxy(space):
    return await space.proxy()


@pytest.fixture
def registry_port():
    return free_port()


@pytest.fixture
async def rig(space, proxy, tmp_path, request, registry_port):
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": space.name}
    await space.create("Role", "fetcher", rules=RULES)
    await space.create(
        "RoleBinding", "fetcher", subjects=[subject], roleRef={"kind": "Role", "name": "fetcher"}
    )

    async def allowed():
        spec = {
            "user": f"system:serviceaccount:{space.name}:default",
            "resourceAttributes": {"namespace": space.name, "verb": "get", "resource": "secrets"},
        }
        reply = await space.api.request(
            "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec}
        )
        return reply["status"]["allowed"]

    await eventually(allowed)
    (tmp_path / ACCOUNT).mkdir(parents=True)
    (tmp_path / ACCOUNT / "ca.crt").write_text(space.cluster.plane.ca)
    (tmp_path / ACCOUNT / "token").write_text(await space.cluster.token(space.name, "default"))
    async with Rig(tmp_path) as rig:
        await rig.start(
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=proxy.url.rpartition(":")[2],
            POD_NAMESPACE=space.name,
            WARMPOOL_MULTIPLE_FUNCTIONS=getattr(request, "param", "true"),
            FETCHER_ALLOW_INSECURE_REGISTRIES=f"127.0.0.1:{registry_port}",
        )
        yield rig


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


async def test_a_resolved_archive_needs_no_api_call(rig, proxy):
    assert await rig.specialize(order(CODE)) == (200, "")
    assert proxy.requests == []


async def test_with_fissions_own_body_it_reads_the_package(space, rig):
    body = order(None, package={"name": "pkg", "namespace": space.name})
    assert await rig.specialize(body) == (404, f"Package {space.name}/pkg does not exist\n")
    await space.package("pkg", code="print(1)")
    assert await rig.specialize(body) == (200, "")
    assert rig.fetched == [""]
    assert rig.code.read_text() == "print(1)"
    for build, status in [("running", 502), ("failed", 422), ("succeeded", 200)]:
        await space.patch("Package", "pkg", {"status": {"buildstatus": build}}, subresource="status")
        assert (await rig.specialize(body))[0] == status


async def test_secrets_and_config_maps_become_files_and_follow_a_later_load(space, rig):
    binary = base64.b64encode(b"\xff\x00").decode()
    await space.create("Secret", "login", stringData={"user": "é", ".empty": ""}, data={"key": binary})
    await space.create("ConfigMap", "app", data={"a.ini": "[a]\n"}, binaryData={"logo": binary})
    login = {"name": "login", "namespace": space.name}
    body = order(CODE, secretList=[login, login], configMapList=[{"name": "app"}])
    secret = rig.root / "secrets" / space.name / "login"

    assert await rig.specialize(body) == (200, "")
    assert files(secret) == {"user": "é".encode(), ".empty": b"", "key": b"\xff\x00"}
    assert files(rig.root / "configs" / space.name / "app") == {"a.ini": b"[a]\n", "logo": b"\xff\x00"}

    await space.patch("Secret", "login", {"data": {"user": binary, "key": None, ".empty": None}})
    assert await rig.specialize(body) == (200, "")
    assert files(secret) == {"user": b"\xff\x00"}


@one_function
async def test_a_mount_path_takes_the_place_of_the_usual_folder(space, rig, proxy):
    await space.create("Secret", "a", stringData={"user": "a"})
    await space.create("Secret", "b", stringData={"key": "b"})
    await space.create("ConfigMap", "a", data={"user": "c"})
    paths = [("a", "db/inner/"), ("a", "db"), ("a", "./x/../db"), ("b", "db"), ("b", "")]
    secrets = [{"name": name, "mountPath": path} for name, path in paths]
    body = order(CODE, secretList=secrets, configMapList=[{"name": "a", "mountPath": "db"}])
    assert await rig.specialize(body) == (200, "")
    written = [path for root in ("secrets", "configs") for path in (rig.root / root).rglob("*")]
    assert {str(path.relative_to(rig.root)): path.read_text() for path in written if path.is_file()} == {
        "secrets/db/inner/user": "a",
        "secrets/db/user": "a",
        "secrets/db/key": "b",
        f"secrets/{space.name}/b/key": "b",
        "configs/db/user": "c",
    }
    assert len(proxy.requests) == 3


@one_function
async def test_two_objects_that_would_write_one_file_fail_the_load_and_leave_the_pod_unused(space, rig):
    for name in "ab":
        await space.create("Secret", name, stringData={"user": name})
    for path in ("db", "db/user", "db/user/deeper"):
        secrets = [{"name": "a", "mountPath": "db"}, {"name": "b", "mountPath": path}]
        status, text = await rig.specialize(order(CODE, secretList=secrets))
        assert (status, text.endswith("would both write /secrets/db/user\n")) == (422, True), text
        assert f"Secret {space.name}/a" in text and f"Secret {space.name}/b" in text
    assert not (rig.root / "secrets").exists()
    assert await rig.specialize(order(CODE)) == (200, "")


async def test_a_missing_or_forbidden_secret_is_named_and_nothing_is_written(space, rig):
    await space.create("Secret", "login", stringData={"user": "a"})
    for other, status in [({"name": "absent"}, 404), ({"name": "absent", "namespace": "kube-system"}, 403)]:
        found, text = await rig.specialize(order(CODE, secretList=[{"name": "login"}, other]))
        assert (found, "/absent" in text) == (status, True)
    assert not (rig.root / "secrets").exists()
    assert not rig.loads


async def test_a_brief_fault_of_the_api_server_is_ridden_out_and_a_long_one_is_502(space, rig, proxy):
    await space.create("Secret", "login")
    body = order(CODE, secretList=[{"name": "login"}])
    proxy.inject(resource="secrets", status=500, times=2)
    assert (await rig.specialize(body))[0] == 200
    await proxy.refuse()
    assert (await rig.specialize(body))[0] == 502


async def test_a_throttled_read_waits_as_it_is_told(space, rig, proxy):
    await space.create("Secret", "login")
    proxy.inject(resource="secrets", status=429, headers={"Retry-After": "1"}, times=1)
    began = time.monotonic()
    assert await rig.specialize(order(CODE, secretList=[{"name": "login"}])) == (200, "")
    assert time.monotonic() - began >= 1


async def test_secrets_are_read_during_the_download_and_a_missing_one_ends_it(space, rig, proxy):
    read = proxy.inject(resource="secrets", hold=True)
    rig.replies = [download := Held(b"code")]
    load = asyncio.create_task(rig.specialize(order({"url": rig.peer}, secretList=[{"name": "absent"}])))
    await asyncio.gather(read.reached(), download.began.wait())
    read.release()
    assert (await load)[0] == 404
    await download.abandoned.wait()


async def test_a_pool_pod_hides_what_is_staged_from_the_function_that_it_gets(space):
    controller = await space.controller()
    await space.environment(real=True, poolsize=1)
    (pod,) = await space.warm(size=1)
    fetcher = Router(f"http://{pod['status']['podIP']}:{labels.FETCHER_PORT}")
    body = {
        "podUID": pod["metadata"]["uid"],
        "archive": literal(zipped(("theirs", ""))),
        "budgetBytes": 10**6,
        "epoch": 2**53,  # no lower than the leader's
    }
    reply = await fetcher.post("/stage", body)
    await fetcher.close()
    assert reply.status == 200, reply.text
    assert "Hello" in (await controller.call(await space.function())).text
    seen = tree(space.node.pod(pod["metadata"]["name"]).sandbox.root / "userfunc")
    assert "deployarchive" in seen and not [name for name in seen if "theirs" in name or ".fetcher" in name]


@pytest.fixture
async def registry(tmp_path, registry_port):
    if not real.installed():
        pytest.skip("docker-registry is not installed")
    async with Registry.running(tmp_path / "registry", port=registry_port, password=True) as registry:
        await registry.push("app:v1", layer({"main.py": b""}))
        yield registry


def image(registry, *secrets):
    return {"oci": {"image": f"{registry.host}/app:v1", "imagePullSecrets": [{"name": s} for s in secrets]}}


async def test_pull_secrets_are_tried_in_turn_and_a_denial_names_each(space, rig, proxy, registry):
    await space.create("Secret", "right", **registry.pull_secret())
    await space.create("Secret", "wrong", **registry.pull_secret("hunter2"))
    await space.create("Secret", "odd", stringData={"password": "hunter2"})
    proxy.inject(resource="serviceaccounts", status=403)
    status, text = await rig.specialize(order(image(registry, "absent", "odd", "wrong")))
    assert status == 403
    for cause in (
        "absent does not exist",
        "odd holds no valid",
        "wrong was refused",
        "not read ServiceAccount",
    ):
        assert cause in text
    assert await rig.specialize(order(image(registry, "absent", "odd", "wrong", "right"))) == (200, "")
    assert tree(rig.code) == ["main.py"]
    assert "hunter2" not in rig.log and real.PASSWORD not in rig.log


async def test_an_image_of_a_package_is_pulled_with_the_secrets_of_fissions_account(space, rig, registry):
    await space.package("pkg")
    deployment = {"type": "oci", "literal": None, **image(registry)}
    await space.patch("Package", "pkg", {"spec": {"deployment": deployment}})
    await space.create("Secret", "right", **registry.pull_secret())
    body = order(None, package={"name": "pkg", "namespace": space.name})
    status, text = await rig.specialize(body)
    assert (status, "fission-fetcher does not exist" in text) == (403, True), text
    await space.create("ServiceAccount", "fission-fetcher", imagePullSecrets=[{"name": "right"}])
    assert await rig.specialize(body) == (200, "")
    assert tree(rig.code) == ["main.py"]


async def test_the_token_is_read_afresh(space, rig):
    await space.create("Secret", "login")
    body, file = order(CODE, secretList=[{"name": "login"}]), rig.root / ACCOUNT / "token"
    token = file.read_text()
    file.write_text("expired")
    assert (await rig.specialize(body))[0] == 502
    file.write_text(token)
    assert (await rig.specialize(body))[0] == 200


async def test_websocket_reports_become_fissions_events_once_each(space, rig, proxy):
    proxy.inject(resource="events", drop=True, after=True, times=1)
    assert await rig.get("/wsevent/start") == 200
    proxy.inject(resource="events", status=503, times=2)
    assert await rig.get("/wsevent/end") == 200
    await eventually(lambda: space.events("NoActiveConnections"))

    start, end = await space.events()
    assert (start["reason"], start["message"], end["message"]) == (
        "WsConnectionStarted",
        "Websocket connection has been formed on this pod",
        "Connection has been inactive",
    )
    pod = {"kind": "Pod", "namespace": space.name, "name": "pool-x2k9q", "uid": UID, "apiVersion": "v1"}
    for event in (start, end):
        assert event["involvedObject"] == pod
        assert (event["source"], event["type"], event["count"]) == ({"component": "fetcher"}, "Normal", 1)
    assert [json.loads(line)["level"] for line in rig.log.splitlines()] == ["info"]
