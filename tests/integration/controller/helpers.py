import asyncio
import contextlib

import pytest

from hack import manifests
from hack.router import Refused
from hack.waiting import consistently, eventually
from shared import labels

QUICK_REAPER = "--reaper-interval=100ms"
QUICK = (QUICK_REAPER, "--keep-failed-pods=0s")
POOL_INGRESS = '--pool-ingress=[{"ports": [{"port": 8888}], "from": [{"podSelector": {}}]}]'


async def refusal(call):
    with pytest.raises(Refused) as caught:
        await call
    return caught.value


async def status(controller, function):
    """The function's entry in /v2/status."""
    name, namespace = function["metadata"]["name"], function["metadata"]["namespace"]
    functions = (await controller.read(f"/v2/status?namespace={namespace}&function={name}")).json()[
        "functions"
    ]
    assert functions
    return functions[0]


async def until(controller, function, check):
    async def holds():
        return check(await status(controller, function))

    await eventually(holds, what=f"the status of {function['metadata']['name']}")


async def condition(space, function, wanted, reason="", kind="Ready"):
    """Its condition, once that has the wanted status for the Function's generation."""

    async def found():
        stored = await space.get("Function", function)
        ready = [c for c in stored.get("status", {}).get("conditions", []) if c["type"] == kind]
        assert ready and ready[0]["status"] == wanted and reason in ("", ready[0]["reason"])
        assert ready[0]["observedGeneration"] == stored["metadata"]["generation"]
        return ready[0]

    return await eventually(found)


async def offered(controller, count, name="python"):
    """Waits until the leader itself has that many pods to hand out."""

    async def holds():
        pools = (await controller.read("/v2/status")).json()["pools"]
        return any(pool["name"] == name and pool["ready"] == count for pool in pools)

    await eventually(holds)


async def deleted(space, address):
    await eventually(lambda: space.node.pod(address).deleted)


async def stays(space, address, seconds=1.5):
    await consistently(lambda: not space.node.pod(address).deleted, seconds)


async def recorded(space, address, key=labels.LOADED):
    """The pod's manifest, once it has that annotation."""
    pod = space.node.pod(address)
    await eventually(lambda: key in pod.manifest["metadata"]["annotations"])
    return pod.manifest


async def specialized(space, controller, function):
    """Calls the function, and gives the address once the cluster knows that the pod has left the pool."""
    address = (await controller.call(function)).address
    await recorded(space, address)
    return address


async def deployment(space):
    async def only():
        found = await space.list("Deployment")
        assert len(found) == 1
        return found[0]

    return await eventually(only)


@contextlib.asynccontextmanager
async def traffic(controller, function, callers=2, path="/?sleep=0.05"):
    """Calls without pause. Gives the list of replies, and fails if any call does."""
    replies, running = [], True

    async def caller():
        while running:
            replies.append(reply := await controller.call(function, path))
            assert reply.status == 200, reply.text
            assert reply.json()["uid"] == function["metadata"]["uid"]

    async with asyncio.TaskGroup() as tasks:
        for _ in range(callers):
            tasks.create_task(caller())
        try:
            yield replies
        finally:
            running = False


def writes(proxy, resource=""):
    return [
        r
        for r in proxy.requests
        if r.method != "GET" and r.resource != "leases" and resource in ("", r.resource)
    ]


async def install_kind(space, kind, scope="Namespaced"):
    """It stays, for later tests too."""
    await space.api.apply(manifests.crd(kind, scope) | {"apiVersion": "apiextensions.k8s.io/v1"})

    async def served():
        listed = await space.api.request("GET", "/apis/fission.io/v1")
        return any(item["kind"] == kind for item in listed["resources"])

    await eventually(served)
