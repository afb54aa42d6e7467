"""From an empty cluster to functions that answer from real containers."""

import hashlib
import json

import pytest
from aiohttp import web

from hack import ROOT, manifests
from hack.api import ApiError
from hack.node.configuration import ADDRESS
from hack.process import free_port
from hack.waiting import eventually
from shared import labels, serving
from tests.e2e.release import FUNCTIONS, HOME, WHO, plain_pod
from warmpool import __version__

GREETING = 'import os\ndef main():\n    return os.environ["GREETING"]\n'
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"


async def test_the_example_answers_on_a_new_cluster_with_the_patch_on_its_pod(release):
    await release.uninstall()  # there is nothing to remove, unless the node was kept from another run
    await release.run("kubectl delete customresourcedefinitions --all")
    await release.install()

    await release.run("kubectl apply --filename", ROOT / "examples/hello.yaml")
    space, router = release.space, release.router
    hello = await eventually(lambda: space.find("Function", "hello"))
    assert await router.answer(hello) == "Hello, world!\n"
    assert await router.answer(await space.function("greeting", code=GREETING)) == "from the patch"

    (pod,) = await eventually(lambda: space.pods(functionName="hello"))
    assert pod["spec"]["securityContext"]["runAsUser"] == 10001
    assert labels.STAMP in pod["metadata"]["annotations"]
    assert all(item["containerID"].startswith("containerd://") for item in pod["status"]["containerStatuses"])
    await space.warm("python", 2)


async def test_a_function_gets_its_secret_its_configmap_and_a_zip_over_http(release, space):
    main = f"""
from pathlib import Path
from library import WORD

def main():
    files = Path("/secrets/{FUNCTIONS}/login/password"), Path("/configs/{FUNCTIONS}/options/colour")
    return [WORD, *(file.read_text() for file in files)]
"""
    archive = manifests.archive({"main.py": main, "library.py": "WORD = 'zipped'"})

    async def download(request):
        return web.Response(body=archive)

    app, port = web.Application(), free_port()
    app.router.add_get("/code.zip", download)
    checksum = {"type": "sha256", "sum": hashlib.sha256(archive).hexdigest()}
    deployment = {"type": "url", "url": f"http://{ADDRESS}:{port}/code.zip", "checksum": checksum}

    for kind, name, fields in (
        ("Secret", "login", {"stringData": {"password": "hunter2"}}),
        ("ConfigMap", "options", {"data": {"colour": "green"}}),
    ):
        await release.api.apply({"kind": kind, "metadata": {"name": name, "namespace": FUNCTIONS}, **fields})
    await space.environment(poolsize=1)
    await space.package("reader", deployment=deployment)
    function = await space.function("reader", code=None, secrets=["login"], configmaps=["options"])
    async with serving.listen(app, ADDRESS, port):
        assert json.loads(await release.router.answer(function)) == ["zipped", "hunter2", "green"]


async def test_of_a_pool_pods_containers_only_the_fetcher_has_a_token(release, space):
    await space.environment(poolsize=1)
    (pod,) = await space.warm("python", 1)

    async def has_token(container):
        command = f"kubectl exec {pod['metadata']['name']} --container={container} -- python3 -c"
        return (await release.run(command, f"import os; print(os.path.exists('{TOKEN}/token'))")).strip()

    assert (await has_token("fetcher"), await has_token("python")) == ("True", "False")


async def test_an_unsigned_call_is_refused(release, space):
    function = await space.function(code=WHO)
    reply = await release.router.post("/v2/getServiceForFunction", function, sign=False)
    assert reply.status == 401


@pytest.mark.parametrize("namespace", [HOME, FUNCTIONS])
async def test_these_namespaces_really_enforce_restricted(release, namespace):
    pod = plain_pod(namespace)
    del pod["spec"]["containers"][0]["securityContext"]
    with pytest.raises(ApiError, match="violates PodSecurity"):
        await release.api.create(pod, dryRun="All")


async def test_helm_test_passes_and_leaves_no_account_behind(release, space):
    assert "admits pool pods" in await release.run(f"helm test warmpool --namespace={HOME} --logs")
    assert not await release.home.find("ServiceAccount", "warmpool-test")
    assert not await space.list("RoleBinding", "app.kubernetes.io/component=test")


async def test_the_image_knows_its_version(release, space):
    assert (await release.router.read("/v2/status")).json()["controller"]["version"] == __version__
