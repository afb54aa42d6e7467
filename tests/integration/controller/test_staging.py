"""Archives that idle pods get ahead of any call, and the code that a shared pod no longer needs."""

import asyncio
import hashlib
from collections import Counter

import pytest
from aiohttp import web

from hack import manifests
from hack.process import free_port
from hack.waiting import consistently, eventually
from shared import labels, serving
from tests.integration.controller.helpers import QUICK, until

LOOK_AROUND = """
import pathlib
def main():
    volume = pathlib.Path(__file__).parent.parent
    return " ".join(sorted(path.name for path in volume.rglob("*.txt")))
"""


class Origin:
    """Serves a zip for any name, and counts the downloads."""

    def __init__(self):
        self.port, self.downloads, self._zips = free_port(), Counter(), {}

    async def handle(self, request):
        self.downloads[name := request.match_info["name"]] += 1
        return web.Response(body=self._zips[name]) if name in self._zips else web.Response(status=404)

    async def function(self, space, name, *, checksum=True, size=0):
        body = self._zips[name] = manifests.archive({"main.py": LOOK_AROUND, f"{name}.txt": "x" * size})
        archive = {"type": "url", "url": f"http://127.0.0.1:{self.port}/{name}"}
        if checksum:
            archive["checksum"] = {"type": "sha256", "sum": hashlib.sha256(body).hexdigest()}
        await space.package(name, deployment=archive)
        return await space.function(name, code=None)


@pytest.fixture
async def origin():
    origin, app = Origin(), web.Application()
    app.router.add_get("/{name}", origin.handle)
    async with serving.listen(app, "127.0.0.1", origin.port, drain=0.1):
        yield origin


async def staged(controller, count):
    async def reached():
        return [pool["staged"] for pool in (await controller.read("/v2/status")).json()["pools"]] == [count]

    await eventually(reached)


async def test_a_staged_cold_start_downloads_nothing_and_no_function_sees_anothers_files(space, origin):
    controller = await space.controller(*QUICK, secret="key")
    await space.environment(real=True, poolsize=2, terminationGracePeriod=1)
    first, _ = await origin.function(space, "first"), await origin.function(space, "second")
    changing = await origin.function(space, "changing", checksum=False)
    pods = {pod["metadata"]["name"] for pod in await space.warm()}
    await eventually(lambda: origin.downloads.keys() == {"first", "second"})
    await staged(controller, 2)
    space.node.hold_readiness(space.name)  # so that no new pod is staged
    before = origin.downloads.copy()

    own, other = await controller.call(first), await controller.call(changing)
    assert (own.text, other.text) == ("first.txt", "changing.txt")
    assert {space.node.pod(reply.address).name for reply in (own, other)} == pods
    assert origin.downloads - before == {"changing": 1}


async def test_an_archive_over_the_budget_is_tried_once_and_still_loads(space, origin):
    controller = await space.controller(*QUICK, "--staging-budget=1Mi")
    await space.environment(real=True, poolsize=1, terminationGracePeriod=1)
    function = await origin.function(space, "large", size=2 << 20)
    await eventually(lambda: controller.logged("did not stage"))
    await consistently(lambda: origin.downloads["large"] == 1, 3)
    assert (await controller.call(function)).text == "large.txt"


async def test_staging_waits_while_a_caller_does_and_a_budget_of_zero_turns_it_off(space, origin):
    def stagings():
        return [body for pod in space.node.pods(space.name) for body in pod.history.staged]

    controller = await space.controller(*QUICK, "--staging-budget=0")
    await space.environment()
    function = await space.function()
    await space.warm()
    large = await origin.function(space, "large")
    await consistently(lambda: not stagings(), 3)
    await space.delete("Function", large)
    await controller.stop()

    controller, load = await space.controller(*QUICK), space.node.on_load(function, hold=True)
    call = asyncio.create_task(controller.call(function))
    await load.reached()
    await space.function("large", code=None)
    await consistently(lambda: not stagings(), 4)
    load.release()
    await call
    await eventually(stagings)


async def test_a_shared_pod_removes_the_code_of_old_revisions_and_deleted_functions(space):
    controller = await space.controller(*QUICK)
    container = {"env": [{"name": "MULTIPLE_FUNCTIONS", "value": "1"}]}
    await space.environment(
        real=True,
        **manifests.SHARED,
        terminationGracePeriod=1,
        runtime={"container": container},
    )
    kept, gone = await space.function("kept", functionTimeout=1), await space.function("gone")
    await controller.call(gone)
    folder = space.node.pod((await controller.call(kept)).address).sandbox.root / "userfunc"
    await space.patch(
        "Package", "kept", {"spec": {"deployment": manifests.literal("def main(): return 'new'")}}
    )
    await until(controller, kept, lambda found: len(found["recentColdStarts"]) == 2)
    await space.delete("Function", gone)

    def holds(function):
        return len(list(folder.glob(f"{function['metadata']['uid']}-*")))

    assert holds(kept) == 2
    await eventually(lambda: (holds(kept), holds(gone)) == (1, 0))
    assert (await controller.call(kept)).text == "new"


async def test_a_shared_pods_long_list_of_functions_survives_a_failover(space):
    controller = await space.controller(*QUICK)
    await space.environment(**manifests.SHARED)
    await space.package("all")
    package = {"packageref": {"name": "all", "namespace": space.name}}
    functions = [await space.function(f"f{number}", code=None, package=package) for number in range(70)]
    await asyncio.gather(*map(controller.call, functions))
    await controller.stop()
    (pod,) = await space.pods()
    assert len(pod["metadata"]["annotations"][labels.LOADED_MORE].split()) == 20

    successor = await space.controller(*QUICK)
    for function in functions:
        assert (await successor.call(function)).json()["uid"] == function["metadata"]["uid"]
    assert len(space.node.loads(space.name)) == 70
