"""Istio mode, with a stand-in for Istio's injector. Its sidecar is a real container that proxies nothing."""

import asyncio
import base64
import contextlib
import json
import ssl

import aiohttp
import pytest
from aiohttp import web

from hack.local import keys
from hack.process import free_port
from hack.waiting import eventually
from shared import serving
from tests.e2e.release import BUSYBOX, CONTAINER_SECURITY, FUNCTIONS, WHO

SIDECAR = {"name": "istio-proxy", "image": BUSYBOX, "securityContext": CONTAINER_SECURITY}


def containers(pod):
    return [item["name"] for item in pod["spec"]["containers"]]


@contextlib.asynccontextmanager
async def injector(release, name, folder):
    """Like Istio's, it runs once, puts its sidecar first and heeds the opt-out label."""

    async def inject(request):
        review = await request.json()
        asked = review.pop("request")
        seen = asked["object"]["metadata"].get("annotations", {})
        status = {"sidecar.istio.io/status": json.dumps({"saw": seen.get("proxy.istio.io/config")})}
        patch = [
            {"op": "add", "path": "/spec/containers/0", "value": SIDECAR},
            {"op": "add", "path": "/metadata/annotations", "value": seen | status},
        ]
        response = {"uid": asked["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        return web.json_response(review | {"response": response})

    certificate, key, port = folder / "tls.crt", folder / "tls.key", free_port()
    keys.write_certificate(certificate, key)
    app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    app.router.add_post("/", inject)
    tls.load_cert_chain(certificate, key)
    wanted = {"key": "sidecar.istio.io/inject", "operator": "NotIn", "values": ["false"]}
    hook = {
        "name": "injector.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": FUNCTIONS}},
        "objectSelector": {"matchExpressions": [wanted]},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    async def injects(expected):
        return ("istio-proxy" in containers(await release.admit())) == expected

    kind = "MutatingWebhookConfiguration"
    async with serving.listen(app, "127.0.0.1", port, tls=tls):
        await release.api.create({"kind": kind, "metadata": {"name": name}, "webhooks": [hook]})
        try:
            await eventually(lambda: injects(True))
            yield
        finally:
            await release.api.delete(kind, name)
            await eventually(lambda: injects(False))


async def reach(router, function, address):
    """The router too tries again while kube-proxy has not caught up with a new Service."""

    async def attempt():
        with contextlib.suppress(aiohttp.ClientConnectorError):
            return (await router.invoke(function, address)).text

    return await eventually(attempt, interval=0.2)


@pytest.mark.parametrize("name", ["istio-sidecar-injector", "an-earlier-injector"])
async def test_one_function_is_served_from_several_pods_through_service_names(release, tmp_path, name):
    await release.install(istio={"enabled": True})
    space, router = release.space, release.router
    async with injector(release, name, tmp_path):
        await space.environment(poolsize=3, terminationGracePeriod=1)
        await space.environment("outside", poolsize=1, allowAccessToExternalNetwork=True)
        function = await space.function(code=WHO, concurrency=3)
        await space.warm("python", 3)
        addresses = await asyncio.gather(*(router.get(function) for _ in range(3)))
        names = [await reach(router, function, address) for address in addresses]
        (outside,) = await space.warm("outside", 1)

    assert len(set(names)) == 3
    for address, pod in zip(addresses, [await space.get("Pod", name) for name in names], strict=True):
        service, namespace, *_ = address.partition(":")[0].split(".")
        (owner,) = (await release.api.get("Service", service, namespace))["metadata"]["ownerReferences"]
        assert owner["uid"] == pod["metadata"]["uid"]
        assert containers(pod) == ["istio-proxy", "python", "fetcher"]
        assert pod["spec"]["containers"][1]["env"] == [{"name": "GREETING", "value": "from the patch"}]
        saw = json.loads(pod["metadata"]["annotations"]["sidecar.istio.io/status"])["saw"]
        ours = '{"holdApplicationUntilProxyStarts":true,"drainDuration":"3600s"}'
        assert saw == (ours if name.startswith("istio") else None)
    assert containers(outside) == ["outside", "fetcher"]

    (shared,) = await eventually(lambda: space.list("Service", "warmpool/service=istio"))
    assert await reach(router, function, f"{shared['metadata']['name']}.{FUNCTIONS}:8888") in names
