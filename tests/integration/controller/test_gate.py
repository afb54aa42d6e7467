"""What a pipeline is told: by `warmpool wait`, by the condition Serving, and by Helm."""

import asyncio
import json
import sys

from hack import manifests
from hack.waiting import eventually
from shared import labels
from tests.command import Warmpool
from tests.integration.controller.helpers import QUICK, condition, until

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


async def test_wait_asks_once_with_a_timeout_of_zero_as_kubectl_does(space, controller):
    function = await space.function()
    load = space.node.on_load(function, hold=True)
    status, text = await wait(space, controller, timeout="0")
    assert status == 1 and "is not proven yet" in text and "NoAnswer" not in text, text
    await load.reached()
    load.release()
    await condition(space, function, "True", kind="Serving")
    assert (await wait(space, controller, timeout="0"))[0] == 0


async def test_wait_rides_out_a_failover_during_the_probation(space):
    flags = (*QUICK, "--probation=3s")
    leader = await space.controller(*flags)
    await space.environment()
    standby = await space.controller(*flags)
    function = await space.function(annotations=SAFE)
    load = space.node.on_load(function, hold=True)  # or a slow command could outlast the probation
    status, text = await wait(space, standby, timeout="1s")
    assert status == 1 and "is not proven after" in text
    waiting = asyncio.create_task(wait(space, standby))
    await load.reached()
    load.release()
    await eventually(lambda: leader.logged("loaded ahead"))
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


async def test_wait_does_not_pass_the_build_of_an_earlier_source(space, controller):
    await space.function()
    assert (await wait(space, controller))[0] == 0
    was_built = {"type": "BuildSucceeded", "status": "True", "observedGeneration": 1}
    await space.patch("Package", "hello", {"spec": {"source": manifests.literal("new source")}})
    for content_hash in (None, "sha256:earlier"):  # up to Fission v1.27, and after it
        status = {"buildstatus": "succeeded", "conditions": [was_built], "contentHash": content_hash}
        await space.patch("Package", "hello", {"status": status}, subresource="status")
        status, text = await wait(space, controller, timeout="2s")
        assert status == 1 and "(Building)" in text


def helm(space, folder, entry, **metadata):
    """Installs or upgrades a chart of one Function. Its Package is made outside the chart."""
    function = manifests.function("shop", space.name, "python", entry=entry)
    function["metadata"] |= metadata
    (folder / "templates").mkdir(exist_ok=True)
    (folder / "templates/function.yaml").write_text(json.dumps(function))
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    where = (f"--kubeconfig={space.cluster.kubeconfig}", f"--namespace={space.name}")
    command = ("upgrade", "--install", "shop", folder, "--wait", "--timeout=30s", *where)
    return run(space.cluster.programs / "helm", *command)


async def test_helm_waits_for_the_verdict_on_a_function_that_nobody_calls(space, controller, tmp_path):
    await space.package("shop", "python", "code")
    broken = space.node.on_load(space.name, status=500, text="ImportError")
    failing = asyncio.create_task(helm(space, tmp_path, "main.broken"))
    await eventually(lambda: space.find("Function", "shop"))
    assert (await condition(space, "shop", "True", kind="Stalled"))["reason"] == "LoadFailed"
    status, text = await failing
    assert status == 1 and "Function" in text, text
    broken.release()
    status, text = await helm(space, tmp_path, "main.main")
    assert status == 0, text
    conditions = (await space.get("Function", "shop"))["status"]["conditions"]
    assert {item["type"]: item["status"] for item in conditions} == {"Ready": "True", "Serving": "True"}
    status, text = await helm(space, tmp_path, "main.other", annotations={labels.SERVE: "false"})
    assert status == 0, text  # it is not ours to judge


async def test_the_commands_show_a_probation_and_a_rollback(space):
    await space.environment()
    warmpool, where = Warmpool.of(space), f"--namespace={space.name}"
    controller = await space.controller(*QUICK, "--probation=1h")
    function = await space.function(retainPods=1)  # under `immediate`, to load is to be proven
    await controller.call(function)

    edit = {"metadata": {"annotations": SAFE}, "spec": {"package": {"functionName": "main.other"}}}
    await space.patch("Function", function, edit)
    await until(controller, function, lambda found: any(pod["reserve"] for pod in found["pods"]))
    explained = (await warmpool("explain", "hello", where)).out
    assert "It is on probation" in explained and "is in reserve" in explained

    (new,) = space.node.loads(function)[1:]
    await space.node.pod(new.pod).restart_runtime()
    await until(controller, function, lambda found: found["rollout"]["rolledBack"] and not found["failing"])
    shown, explained, checked = await asyncio.gather(
        warmpool("status", where),
        warmpool("explain", "hello", where),
        warmpool("doctor", "--check=functions", where),
    )
    assert shown.row("hello")["STATE"] == "warm, rolled back" and "rolled back: crashed" in shown.out
    assert "It was rolled back for crashed" in explained.out and "the last good revision" in explained.out
    assert "its new code was rolled back" in checked.out


async def test_doctor_warns_of_a_function_that_keeps_crashing(space, controller):
    function = await space.function()
    for times in (1, 2):
        await space.node.pod((await controller.call(function)).address).restart_runtime()
        await until(
            controller, function, lambda f, n=times: f["lastCrash"] and f["lastCrash"]["inLastHour"] == n
        )
    checked = await Warmpool.of(space)("doctor", "--check=functions", f"--namespace={space.name}")
    assert "it keeps crashing or hanging, at least 2 times" in checked.out
