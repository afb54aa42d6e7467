"""The earlier releases, taken from git history, beside this one and before it."""

import json
import subprocess
import sys

import pytest

from controller.records import Pod
from hack import ROOT, manifests
from hack.local.node import SIMULATED_IMAGE
from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import (
    QUICK_REAPER,
    deleted,
    deployment,
    specialized,
    stays,
    traffic,
)

RELEASES = {"0.1.0": "1a9cfd3", "0.2.0": "688b99a"}
FUNCTIONS = pytest.mark.parametrize("functions", [{}, manifests.SHARED], ids=["single", "shared"])


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """The command that runs it."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASES[request.param], "warmpool", "controller", "webhook", "shared"]
    archive = subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return ("env", f"--chdir={folder}", sys.executable, "-m", "warmpool")


@pytest.fixture
def old_controller(space, release, monkeypatch):
    async def start(*flags):
        with monkeypatch.context() as patch:
            patch.setattr(space.cluster, "warmpool", release)
            return await space.controller(*flags)

    return start


async def leads(controller):
    await eventually(lambda: controller.logged("leading"))


async def serving_release(space, old_controller, flags, functions):
    old = await old_controller(*flags)
    await space.environment(**functions)
    await space.create("Secret", "login", stringData={"password": "1"})
    function = await space.function(secrets=["login"], requestsPerPod=5, functionTimeout=2)
    address = await specialized(space, old, function)
    assert labels.LONGEST_TIMEOUT not in annotations(space, address)  # so it really is an earlier release
    return old, function, address


async def is_unguarded(space, address):
    return not (Pod.parse(space.node.pod(address).manifest).guards or await space.list("PodDisruptionBudget"))


def annotations(space, address):
    return space.node.pod(address).manifest["metadata"]["annotations"]


@FUNCTIONS
async def test_its_pods_its_deployment_and_its_lease_are_taken_over_with_no_reload(
    space, old_controller, functions
):
    flags = (QUICK_REAPER, "--function-services")
    old, function, address = await serving_release(space, old_controller, flags, functions)
    before = [await deployment(space), *await space.list("Lease")]
    new = await space.controller(*flags, "--rollout=safe")
    async with traffic(new, function) as replies:
        await eventually(lambda: len(replies) > 5)  # by way of the old leader
        await old.stop()
        await leads(new)
        await eventually(lambda: is_unguarded(space, address))
        await consistently(lambda: len(space.node.loads(function)) == 1)
    assert {reply.address for reply in replies} == {address}
    after = [await deployment(space), *await space.list("Lease")]
    assert [item["metadata"]["uid"] for item in after] == [item["metadata"]["uid"] for item in before]
    assert (await new.call(await space.function("cold"))).status == 200


@FUNCTIONS
@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
async def test_the_last_release_stands_by_for_this_one_and_leads_after_it(space, old_controller, functions):
    flags = (QUICK_REAPER, "--function-services")
    new = await space.controller(*flags)
    await space.environment(**functions)
    function = await space.function(requestsPerPod=5, functionTimeout=2)
    address = await specialized(space, new, function)
    old = await old_controller(*flags)
    async with traffic(old, function) as replies:
        await eventually(lambda: len(replies) > 5)  # by way of the new leader
        await new.stop()
        await leads(old)
        await consistently(lambda: len(space.node.loads(function)) == 1)
    assert {reply.address for reply in replies} == {address}
    assert (await old.call(await space.function("cold"))).status == 200


async def test_an_adopted_pod_survives_an_edit_of_limits_and_is_replaced_for_a_new_secret(
    space, old_controller
):
    old = await old_controller(QUICK_REAPER)
    await space.environment()
    await space.create("Secret", "login", stringData={"password": "1"})
    function = await space.function(secrets=["login"], functionTimeout=2)
    address = await specialized(space, old, function)
    await old.stop()

    new = await space.controller(QUICK_REAPER)
    await leads(new)
    function = await space.patch("Function", function, {"spec": {"idletimeout": 500}})
    assert (await new.call(function)).address == address
    await new.stop()
    newer = await space.controller(QUICK_REAPER)
    assert (await newer.call(function)).address == address
    await consistently(lambda: len(space.node.loads(function)) == 1)
    await space.patch("Secret", "login", {"stringData": {"password": "2"}})
    await deleted(space, address)
    assert len(space.node.loads(function)) == 2


async def test_the_webhook_puts_the_patchs_entries_first_in_either_releases_template(
    space, old_controller, tmp_path
):
    def entries(name):
        return {
            "initContainers": [{"name": name, "image": SIMULATED_IMAGE}],
            "containers": [{"name": "python", "env": [{"name": name, "value": "1"}]}],
        }

    (tmp_path / "patch").write_text(json.dumps(entries("theirs")))
    flag, webhook = f"--pod-spec-patch={tmp_path}/patch", space.cluster.webhook
    await webhook.start(flag)
    await space.environment(runtime={"podspec": entries("mine") | {"terminationGracePeriodSeconds": 7}})
    old = await old_controller(QUICK_REAPER, flag)
    function = await space.function()
    address = await specialized(space, old, function)
    before = (await deployment(space))["spec"]["template"]
    await old.stop()
    new = await space.controller(QUICK_REAPER, flag)

    async def rewritten():
        template = (await deployment(space))["spec"]["template"]
        return template != before and template

    async def admitted(template):
        metadata = template["metadata"] | {"generateName": "p-", "namespace": space.name}
        return (await space.api.create({"kind": "Pod", **template, "metadata": metadata}, dryRun="All"))[
            "spec"
        ]

    after = await eventually(rewritten)
    await space.warm()
    assert (await new.call(function)).address == address and len(space.node.loads(function)) == 1
    specs = [await admitted(before), await admitted(after)]
    assert {"name": "secrets", "emptyDir": {"medium": "Memory"}} in specs[1]["volumes"]
    for spec in specs:
        assert [item["name"] for item in spec["initContainers"]] == ["theirs", "mine"]
        assert [item["name"] for item in spec["containers"][0]["env"]] == ["theirs", "mine"]
        assert spec["containers"][0]["lifecycle"]["preStop"]["httpGet"]["path"] == "/prestop/7"


async def test_functions_leave_a_shared_pod_whose_runtime_is_not_said_to_hold_several(space, old_controller):
    old = await old_controller(QUICK_REAPER)
    await space.environment(allowedFunctionsPerContainer="infinite")
    functions = [await space.function(name, functionTimeout=1) for name in ("first", "second")]
    (shared,) = {await specialized(space, old, function) for function in functions}
    await old.stop()
    new = await space.controller(QUICK_REAPER)
    third = await space.function("third")
    assert (await new.call(third)).address != shared
    await deleted(space, shared)
    assert len({(await new.call(function)).address for function in functions}) == 2


async def test_an_environment_that_newer_rules_refuse_is_told_so_and_its_pod_serves_on(space, old_controller):
    old = await old_controller(QUICK_REAPER)
    await space.environment(
        runtime={"container": {"securityContext": {"seccompProfile": {"type": "Unconfined"}}}}
    )
    function = await space.function()
    address = await specialized(space, old, function)
    await old.stop()
    new = await space.controller(QUICK_REAPER)
    [event] = await eventually(lambda: space.events("InvalidEnvironment"))
    assert "runtime.container.securityContext.seccompProfile.type" in event["message"]
    assert "(safety rule seccomp)" in event["message"]
    assert (await new.call(function)).address == address and len(space.node.loads(function)) == 1


@FUNCTIONS
@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
async def test_a_pool_that_the_safety_rules_now_refuse_serves_on_and_makes_no_more_pods(
    space, old_controller, functions
):
    old = await old_controller()
    await space.environment(
        runtime={"container": {"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}}, **functions
    )
    address = await specialized(space, old, function := await space.function())
    await old.stop()
    new = await space.controller()

    async def stopped():
        return (await deployment(space))["spec"]["replicas"] == 0

    await eventually(stopped)
    await stays(space, address)
    assert (await new.call(function)).address == address
    assert "seLinux" in (await eventually(lambda: space.events("InvalidEnvironment")))[0]["message"]
