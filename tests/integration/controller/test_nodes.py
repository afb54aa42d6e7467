"""Evictions through the chart's own registration, silent nodes, and a change of leader under calls."""

import asyncio
import base64
import subprocess

import pytest
import yaml

from hack import ROOT, evictions, manifests
from hack.waiting import consistently, eventually
from shared import labels
from tests.command import Warmpool
from tests.integration.controller.helpers import (
    QUICK,
    deleted,
    offered,
    recorded,
    specialized,
    stays,
    traffic,
)

SLEEPS = """
import asyncio

async def main(request):
    await asyncio.sleep(float(request.query.get("sleep", 0)))
    return "done"
"""


@pytest.fixture
async def controller(space):
    """The webhook asks it about evictions."""
    webhook, chart = space.cluster.webhook, ROOT / "charts/warmpool"
    options = ("--show-only=templates/webhook/configuration.yaml", f"--set=namespaces={{{space.name}}}")
    text = subprocess.check_output([space.cluster.programs / "helm", "template", "warmpool", chart, *options])
    _, configuration = yaml.safe_load_all(text)
    bundle = base64.b64encode(space.cluster.plane.ca.encode()).decode()
    configuration["webhooks"][0]["clientConfig"] = {"url": f"{webhook.url}/evict", "caBundle": bundle}
    await space.api.create(configuration)
    yield await space.controller(*QUICK, webhook.eviction_flag, secret="secret" * 8)
    await space.api.delete(configuration["kind"], configuration["metadata"]["name"])


async def on_node_a(space, controller, environment=(), **spec):
    await space.node.cordon("node-b")
    await space.environment(terminationGracePeriod=0, **dict(environment))
    function = await space.function(requestsPerPod=5, **spec)
    address = await specialized(space, controller, function)
    await eventually(lambda: space.node.pod(address).manifest["metadata"].get("ownerReferences"))
    return function, address


async def drain(space):
    cluster, flags = space.cluster, ("--delete-emptydir-data", "--timeout=120s")
    selector = f"--pod-selector=environmentNamespace={space.name}"
    command = (cluster.programs / "kubectl", f"--kubeconfig={cluster.kubeconfig}", "drain", "node-a")
    return await (await asyncio.create_subprocess_exec(*command, selector, *flags)).wait()


def node_of(space, address):
    return space.node.pod(address).manifest["spec"]["nodeName"]


@pytest.mark.parametrize("functions", [{}, manifests.SHARED], ids=["single", "shared"])
async def test_a_drain_needs_no_force_and_waits_until_the_function_has_moved(space, controller, functions):
    function, old = await on_node_a(space, controller, functions)
    await space.node.cordon("node-b", False)
    load = space.node.on_load(function, hold=True)
    async with traffic(controller, function) as replies:
        draining = asyncio.create_task(drain(space))
        await load.reached()
        await stays(space, old, 6)  # kubectl tries again every 5 s
        load.release()
        assert await draining == 0
        await eventually(lambda: replies[-1].address != old)
    assert node_of(space, replies[-1].address) == "node-b" and not space.node.pod(old).history.cut


async def test_a_drain_with_nowhere_to_move_to_still_completes(space, controller):
    _, old = await on_node_a(space, controller)
    assert await drain(space) == 0 and space.node.pod(old).deleted


async def test_karpenters_taint_moves_a_retained_pod_that_nothing_marks_as_undisruptable(space, controller):
    function, old = await on_node_a(space, controller, retainPods=1)
    assert not [
        name for name in space.node.pod(old).manifest["metadata"]["annotations"] if "karpenter" in name
    ]
    await space.node.cordon("node-b", False)
    await space.node.taint("node-a", "karpenter.sh/disrupted")
    await deleted(space, old)
    assert len(space.node.loads(function)) == 2 and node_of(space, await controller.get(function)) == "node-b"


async def test_an_eviction_alone_moves_a_function_and_a_dry_run_moves_nothing(space, controller):
    function, old = await on_node_a(space, controller, retainPods=1)
    pod, load = space.node.pod(old).manifest, space.node.on_load(function, hold=True)
    assert not await evictions.ask(space.api, pod, dryRun=["All"])
    await consistently(lambda: not load.struck)
    assert "its replacement is not ready" in await evictions.ask(space.api, pod)
    await recorded(space, old, labels.DEPARTURE)
    assert await controller.get(function) == old
    load.release()
    await eventually(lambda: labels.LOADED not in space.node.pod(old).manifest["metadata"]["annotations"])
    assert "its calls have not ended" in await evictions.ask(space.api, pod)
    await controller.untap(function, old)
    await deleted(space, old)


async def test_without_a_leader_an_eviction_goes_through(space, controller):
    _, old = await on_node_a(space, controller)
    await controller.kill()
    assert not await evictions.ask(space.api, space.node.pod(old).manifest)
    await deleted(space, old)


async def test_a_silent_node_gets_no_call_and_no_load_and_is_named(space):
    controller = await space.controller(*QUICK)
    function, old = await on_node_a(space, controller, concurrency=1)
    await space.node.cordon("node-b", False)
    await space.patch("Environment", "python", {"spec": {"poolsize": 4}})
    await offered(controller, 4)
    async with space.node.silent("node-a", space.name):
        await deleted(space, old)
        for called in (function, await space.function("cold")):
            assert node_of(space, (await controller.call(called)).address) == "node-b"
        await offered(controller, 4)
        for command in (("explain", "hello", "-n", space.name), ("status", "-A")):
            assert (
                "Node node-a is silent" in (await Warmpool.of(space)(*command, f"--url={controller.url}")).out
            )
    await space.warm(size=4)
    assert not await space.events("LoadFailed")


async def test_when_every_node_seems_silent_no_pod_is_given_up(space):
    controller = await space.controller(*QUICK)
    await space.environment(poolsize=4)
    address = await specialized(space, controller, await space.function())
    await offered(controller, 4)
    async with space.node.silent("node-a", space.name), space.node.silent("node-b", space.name):
        await stays(space, address, 5)
    assert not controller.logged("pods are silent")


async def test_a_standby_closes_each_connection_and_the_leader_a_few(space):
    leader = await space.controller()
    await eventually(lambda: leader.logged("leading"))

    async def closed(controller):
        replies = [await controller.post("/v2/tapServices", []) for _ in range(50)]
        return sum(reply.headers.get("Connection") == "close" for reply in replies)

    assert 0 < await closed(leader) < 50 == await closed(await space.controller())


@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.parametrize("real", [False, True], ids=["simulated", "real"])
async def test_a_call_keeps_its_pod_to_itself_through_a_change_of_leader(space, end, real):
    leader = await space.controller("--lease-duration=2s")
    await space.environment(real=real)
    busy, quiet = [await space.function(name, code=SLEEPS, concurrency=1) for name in ("busy", "quiet")]
    addresses = [await specialized(space, leader, function) for function in (busy, quiet)]
    standby = await space.controller("--lease-duration=2s")
    running = asyncio.create_task(standby.invoke(busy, await leader.get(busy), "/?sleep=7"))
    await getattr(leader, end)()
    assert await standby.get(quiet) == addresses[1]
    waiting = asyncio.create_task(standby.get(busy))
    await running
    assert not waiting.done()
    await standby.untap(busy, addresses[0])
    assert await waiting == addresses[0]
