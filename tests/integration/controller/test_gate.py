"""What a pipeline is told: by `warmpool wait`, by the condition Serving, and by Helm."""

import asyncio
import sys

from hack import manifests
from hack.waiting import eventually
from shared import labels
from tests.integration.controller.helpers import QUICK, condition

SAFE = {labels.ROLLOUT: "safe"}


async def run(*command):
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    text = (await process.communicate())[0].decode()
    return process.returncode, text


def wait(space, controller, name="hello", timeout="60s"):
    options = (f"--namespace={space.name}", f"--url={controller.url}", f"--timeout={timeout}")
    return run(sys.executable, "-m", "warmpool", "wait", name, *options)


async def test_wait_judges_what_is_stored_although_no_watch_has_reported_it(space, controller):
    await space.create("Secret", "login", stringData={"password": "1"})
    function = await space.function(secrets=["login"])
    status, text = await wait(space, controller)
    assert status == 0 and len(space.node.loads(function)) == 1, text

    for kind in ("functions", "packages", "secrets"):
        controller.proxy.stall_watches(kind)
    broken = space.node.on_load(function, status=500, text="no such password")
    await space.patch("Secret", "login", {"stringData": {"password": "2"}})
    status, text = await wait(space, controller)
    assert status == 1 and "(LoadFailed)" in text and "no such password" in text and "What to do" in text

    broken.release()
    await space.patch("Package", "hello", {"spec": {"deployment": manifests.literal("mended")}})
    assert (await wait(space, controller))[0] == 0
    await space.delete("Secret", "login")
    status, text = await wait(space, controller)
    assert status == 1 and "(MissingSecret)" in text
    status, text = await wait(space, controller, "nothing")
    assert status == 1 and "(MissingFunction)" in text


async def test_wait_rides_out_a_failover_during_the_probation(space):
    flags = (*QUICK, "--probation=3s")
    leader = await space.controller(*flags)
    await space.environment()
    standby = await space.controller(*flags)
    function = await space.function(annotations=SAFE)
    status, text = await wait(space, standby, timeout="1s")
    assert status == 1 and "is not proven after" in text
    waiting = asyncio.create_task(wait(space, standby))
    await eventually(lambda: space.node.loads(function))
    await leader.stop()
    status, text = await waiting
    assert status == 0 and "is proven" in text


async def test_serving_ends_at_once_when_only_a_secret_changes(space, controller):
    await space.create("Secret", "login", stringData={"password": "1"})
    function = await space.function(secrets=["login"])
    await controller.call(function)
    await condition(space, function, "True", kind="Serving")
    load = space.node.on_load(function, hold=True)
    await space.patch("Secret", "login", {"stringData": {"password": "2"}})
    async with asyncio.timeout(4):  # other news waits for 5 s
        await condition(space, function, "Unknown", kind="Serving")
    load.release()
