"""The pools' NetworkPolicy, and who may read the controller's reports. tests/e2e enforces the policies."""

import json

import aiohttp
import pytest
from aiohttp import web

from hack.process import free_port
from hack.waiting import consistently, eventually
from shared import labels, serving
from tests.command import Warmpool
from tests.integration.controller.helpers import POOL_INGRESS, writes

REPORTS = [("GET", "/v2/status"), ("POST", "/v2/probe"), ("GET", "/metrics")]


async def policy(space):
    return await space.find("NetworkPolicy", labels.POOL_POLICY)


async def test_the_policy_comes_before_the_pool_and_is_restored(space):
    controller = await space.controller(POOL_INGRESS, proxy=True)
    refused = controller.proxy.inject(method="POST", resource="networkpolicies", status=403, text="denied")
    await space.environment(poolsize=1)
    await refused.reached()
    assert not await space.list("Deployment")
    controller.proxy.clear()
    await space.warm("python", 1)
    spec = (await policy(space))["spec"]
    assert spec["podSelector"] == {"matchExpressions": [{"key": labels.POOL, "operator": "Exists"}]}
    assert spec["ingress"][0]["from"] == json.loads(POOL_INGRESS.partition("=")[2])[0]["from"]

    async def restored():
        return (await policy(space) or {}).get("spec") == spec

    for edit in ({"ingress": [{}]}, {"podSelector": {"matchLabels": {"no": "pod"}}}):
        await space.patch("NetworkPolicy", labels.POOL_POLICY, {"spec": edit})
        await eventually(restored, 10)  # sooner than a pool is looked at anyway
    await space.delete("NetworkPolicy", labels.POOL_POLICY)
    await eventually(restored, 10)

    def policy_writes():
        return sum("networkpolicies" in write.path for write in writes(controller.proxy))

    so_far = policy_writes()
    await consistently(lambda: policy_writes() <= so_far + 1)


async def test_without_rules_it_removes_its_own_policy_even_where_no_pool_is_left(space):
    other = await space.sibling()
    both = f"--namespaces={space.name},{other.name}"
    await other.create("NetworkPolicy", labels.POOL_POLICY, spec={"podSelector": {}})
    controller = await space.controller(POOL_INGRESS, both)
    await space.environment(poolsize=0)
    await eventually(lambda: policy(space))
    await controller.stop()
    await space.delete("Environment", "python")

    await space.controller(both)

    async def removed():
        return not await policy(space)

    await eventually(removed)
    await consistently(lambda: policy(other), 1)


async def status_of(url, method, path, source="127.0.0.1", headers=None):
    connector = aiohttp.TCPConnector(local_addr=(source, 0))
    async with (
        aiohttp.ClientSession(connector=connector) as session,
        session.request(method, url + path, headers=headers) as reply,
    ):
        return reply.status


@pytest.fixture
async def pair(space):
    leader = await space.controller(secret="key")
    await eventually(lambda: leader.logged("leading"))
    return leader, await space.controller(secret="key")


async def test_only_a_port_forward_gets_a_report_without_a_signature(pair):
    """127.0.0.2 stands for another pod. A sidecar delivers from 127.0.0.6, or with its headers."""
    outsiders = [
        ("127.0.0.2", {}),
        ("127.0.0.6", {}),
        ("127.0.0.2", {"X-Warmpool-Relayed": "127.0.0.1", "X-Forwarded-For": "127.0.0.1"}),
        ("127.0.0.1", {"X-Warmpool-Relayed": "10.0.0.1"}),
        ("127.0.0.1", {"X-Forwarded-Proto": "http"}),
    ]
    for controller in pair:
        for method, path in REPORTS:
            for source, headers in outsiders:
                assert await status_of(controller.url, method, path, source, headers) == 401
            signature = controller.signature(method, path, b"")
            assert await status_of(controller.url, method, path, "127.0.0.2", signature) == 200
            assert await status_of(controller.url, method, path) == 200
        assert await status_of(controller.url, "GET", "/v2/debugInfo") == 401
        assert await status_of(controller.url, "POST", "/v2/getServiceForFunction") == 401
        assert await status_of(controller.url, "GET", "/readyz", "127.0.0.2") == 200


async def test_a_command_signs_for_a_controller_that_it_does_not_reach_by_a_port_forward(space):
    metrics = free_port()
    controller = await space.controller(f"--metrics-port={metrics}", secret="key")
    assert await status_of(f"http://127.0.0.1:{metrics}", "GET", "/metrics", "127.0.0.2") == 200

    async def pass_on(request):
        headers = {**request.headers, "X-Forwarded-For": "10.0.0.1"}
        async with aiohttp.request("GET", controller.url + request.raw_path, headers=headers) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    app, port = web.Application(), free_port()
    app.router.add_get("/v2/status", pass_on)
    warmpool = Warmpool(WARMPOOL_URL=f"http://127.0.0.1:{port}")
    async with serving.listen(app, "127.0.0.1", port):
        assert "set FISSION_INTERNAL_AUTH_SECRET" in (await warmpool("status", "-A")).cause
        assert "No Functions" in (await warmpool("status", "-A", FISSION_INTERNAL_AUTH_SECRET="key")).out
