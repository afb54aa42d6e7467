"""No call through Fission's router fails, whatever happens behind it."""

import asyncio
import json
import re
from types import SimpleNamespace

import aiohttp
import pytest
from multidict import CIMultiDict

from controller.api import relay
from controller.kube import client
from controller.records import Key
from hack.namespace import is_ready
from hack.waiting import eventually
from shared import labels
from tests.e2e.traffic import repeating
from tests.mesh.site import CODE
from warmpool.commands.routes import Forward

FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"


async def metrics(mesh, pod):
    """As a Prometheus outside the mesh gets them, by the pod's annotations."""
    notes = pod["metadata"]["annotations"]
    url = f"http://{pod['status']['podIP']}:{notes['prometheus.io/port']}{notes['prometheus.io/path']}"
    async with mesh.http.get(url) as reply:
        return await reply.text()


async def test_a_thousand_calls_with_cold_starts_among_them(mesh):
    functions = await asyncio.gather(*(mesh.serve() for _ in range(6)))
    await mesh.warm("example", 2)
    # There are more functions than idle pods, so the later ones take pods that have only just started.
    turns = iter([functions[index % (1 + index // 170)] for index in range(1000)])

    async def caller():
        return [await mesh.send(function) for function in turns]

    replies = [reply for some in await asyncio.gather(*(caller() for _ in range(8))) for reply in some]
    assert [(reply.status, reply.text) for reply in replies if reply.status != 200] == []
    assert (len(replies), len({reply.json()["pod"] for reply in replies})) == (1000, 6)

    for pod in await mesh.controllers():
        counts = re.findall(r"_total{.*getServiceForFunction.*} (\S+)", await metrics(mesh, pod))
        assert sum(map(float, counts)) > 100
        with pytest.raises(aiohttp.ClientError):  # mutual TLS is strict indeed
            await mesh.http.get(f"http://{pod['status']['podIP']}:8888/readyz")


async def test_callers_that_share_a_sidecars_address_are_told_apart(mesh):
    function = await mesh.serve()
    seen = [await mesh.call(function) for _ in range(2)]
    (pod,) = await eventually(lambda: mesh.ours(function))
    url = f"http://warmpool-{pod['metadata']['uid']}.default:8888"
    for controller in await mesh.controllers():
        seen.append(json.loads(await mesh.inside(controller, "controller", "python3", "-c", FETCH, url)))

    assert {item["remote"] for item in seen} == {"127.0.0.6"}
    requests = [SimpleNamespace(remote=item["remote"], headers=CIMultiDict(item["headers"])) for item in seen]
    router, again, *others = map(relay.caller, requests)
    assert router == again and len({router, *others}) == 3


async def test_a_secret_rotation_and_a_safe_deploy_are_replaced_in_the_background(mesh):
    await mesh.create("Secret", "login", stringData={"word": "old"})
    function = await mesh.serve(secrets=["login"], annotations={labels.ROLLOUT: "safe"})

    async with repeating(lambda: mesh.call(function), callers=4) as answers:
        await mesh.patch("Secret", "login", {"stringData": {"word": "new"}})
        await eventually(lambda: answers[-1]["secret"] == "new", 120)

        await mesh.update(function, CODE.replace("TEXT", "second"))
        await eventually(lambda: answers[-1]["text"] == "second", 120)
        for old in {answer["pod"] for answer in answers if answer["text"] != "second"}:
            await mesh.gone(old)

    versions = {(answer["pod"], answer["secret"], answer["text"]) for answer in answers}
    assert sorted(version[1:] for version in versions) == [
        ("new", "TEXT"),
        ("new", "second"),
        ("old", "TEXT"),
    ]
    (status,) = json.loads(await mesh.run("warmpool", "status", "--output=json"))["functions"]
    reasons = [load["reason"] for load in status["recentColdStarts"]]
    assert reasons.count("replacement") == 2 and len(reasons) == 3  # the first load is the only other
    print(f"{len(answers)} calls")


@pytest.mark.parametrize("fate", ["restarted", "gone"])
async def test_calls_wait_out_a_killed_leader(mesh, fate):
    function = await mesh.serve()
    leader, standby = await mesh.controllers()
    (container,) = leader["status"]["containerStatuses"]

    async def took_over():
        lease = await mesh.api.get("Lease", "warmpool", "warmpool")
        return lease["spec"]["holderIdentity"] not in ("", holder)

    async def both_ready():
        pods = await mesh.controllers()
        running = [pod["status"]["containerStatuses"][0]["containerID"] for pod in pods if is_ready(pod)]
        return len(running) == 2 and container["containerID"] not in running

    async with client.connect(str(mesh.node.kubeconfig)) as api:
        route = Forward(api, Key("warmpool", standby["metadata"]["name"]), 8888)

        async def through_standby():  # with no router to try again
            reply = await route.request("GET", "/v2/status", None, {}, 60)
            assert reply.status == 200, reply.cause

        holder = (await mesh.api.get("Lease", "warmpool", "warmpool"))["spec"]["holderIdentity"]
        await mesh.call(function)
        await eventually(lambda: mesh.pods(functionName=function))
        async with repeating(lambda: mesh.call(function), callers=4) as answers, repeating(through_standby):
            kill = "ctr --namespace=k8s.io tasks kill --signal=SIGKILL"
            await mesh.run(*kill.split(), container["containerID"].removeprefix("containerd://"))
            if fate == "gone":  # so that the standby has to wait out the Lease
                await mesh.api.delete("Pod", leader["metadata"]["name"], "warmpool", grace=0)
            await eventually(took_over)
            await eventually(both_ready, 120, interval=0.3)

    assert len({answer["pod"] for answer in answers}) == 1
    await mesh.call(await mesh.serve())
    print(f"{len(answers)} calls")


async def test_a_drain_lets_a_long_first_request_finish_with_either_kind_of_sidecar(mesh):
    async def busy(kind, notes):
        function = await mesh.serve(await mesh.pool(kind, terminationGracePeriod=90, annotations=notes))
        request = asyncio.create_task(mesh.call(f"{function}?hold"))
        (pod,) = await eventually(lambda: mesh.ours(function), 120)
        assert ("istio-proxy" in [item["name"] for item in pod["spec"]["containers"]]) == (kind == "classic")
        await mesh.inside(pod, kind, "sh", "-c", "until [ -e /tmp/held ]; do sleep 0.1; done")
        (idle,) = await mesh.warm(kind, 1)
        return kind, pod, idle, request

    async def finish(kind, pod, idle, request):
        await asyncio.sleep(35)  # after which only the call holds the eviction
        assert "deletionTimestamp" not in (await mesh.get("Pod", pod))["metadata"]
        await mesh.delete("Pod", pod)  # as a drain that has lost patience does
        # Left alone, a classic sidecar ends 5 s from now, and either kind cuts a first request after 45 s.
        await asyncio.sleep(20)
        assert not request.done(), request
        await mesh.inside(pod, kind, "touch", "/tmp/released")
        assert (await request)["pod"] == pod["metadata"]["name"]
        assert not await mesh.find("Pod", idle)  # an unused pod does not wait out its grace period
        await mesh.delete("Pod", pod, grace=0)

    key = "sidecar.istio.io/nativeSidecar"
    pools = await asyncio.gather(busy("native", {key: "true"}), busy("classic", {key: "false"}))
    ours = f"--pod-selector={labels.POOL},{labels.ENVIRONMENT_NAME} in (native,classic)"
    try:
        await asyncio.gather(
            mesh.run("kubectl", "drain", "node", "--delete-emptydir-data", ours),
            *(finish(*pool) for pool in pools),
        )
    finally:
        await mesh.run("kubectl", "uncordon", "node")
