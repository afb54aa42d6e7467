"""`warmpool explain` names each cause and its cure. One controller has all the broken functions at once."""

import re

import pytest

from hack.local.space import Space
from hack.router import Refused
from hack.waiting import eventually
from tests.command import Warmpool

HOSTILE = "[bold red]boom[/] \x1b]0;title\x07\x9b2J {environment}"


@pytest.fixture(scope="module")
async def site(cluster):
    """Nothing may expire while the tests share it: a pod that ends would count as a leaked task."""
    async with Space(cluster) as space:
        quota, policy = await space.sibling(), await space.sibling()
        await quota.create("ResourceQuota", "none", spec={"hard": {"pods": "0"}})
        await eventually(lambda: counted(quota))
        enforce = {"pod-security.kubernetes.io/enforce": "restricted"}
        await space.api.patch("Namespace", policy.name, "", {"metadata": {"labels": enforce}})
        controller = await space.controller(f"--namespaces={quota.name},{policy.name}", "--idle-timeout=1h")

        for place, name, spec in (
            (space, "image-pull", {"image": "no-such-image"}),
            (space, "scheduling", {"runtime": {"podspec": {"containers": [], "nodeSelector": {"gpu": "1"}}}}),
            (space, "invalid-environment", {"runtime": {"podspec": {"containers": [], "hostPID": True}}}),
            (quota, "quota", {}),
            (policy, "admission", {}),
        ):
            await place.environment(name, poolsize=1, **spec)
            await place.function(name, name)
        await space.environment(poolsize=1)
        await space.function("failed-build")
        await set_build(space, "failed-build", "failed")
        await space.function("missing-secret", secrets=["login"])
        await space.function("missing-package", code=None)
        await space.function("not-served", annotations={"warmpool/serve": "false"})
        await controller.get(await space.function("concurrency", concurrency=1, functionTimeout=3600))
        for place in (space, quota):
            await place.function("twin", code=None)

        failing = await space.function("failing")
        fault = space.node.on_load(failing, status=400, text=HOSTILE)
        with pytest.raises(Refused):
            await controller.get(failing)
        await eventually(lambda: space.node.pod(fault.struck[0].pod).deleted)
        slow = await space.function("slow")
        space.node.on_load(slow, delay=1)
        await space.warm("python", 1)
        await controller.call(slow)
        await space.warm("python", 1)

        async def diagnosed():
            functions = (await controller.read("/v2/status")).json()["functions"]
            assert {item["name"] for item in functions if item["blocker"]} >= set(CAUSES)
            return True

        await eventually(diagnosed)
        yield space


async def counted(space):
    return (await space.get("ResourceQuota", "none"))["status"].get("used")


async def set_build(space, name, status):
    await space.patch("Package", name, {"status": {"buildstatus": status}}, subresource="status")


# The function of each name is broken in that way: what the message says, and what the advice says.
CAUSES = {
    "image-pull": ("image no-such-image cannot be pulled", "imagepullsecret"),
    "scheduling": ("didn't match Pod's node affinity/selector", "Add a node that fits"),
    "quota": ("exceeded quota: none", "kubectl describe resourcequota -n space-"),
    "admission": ('violates PodSecurity "restricted', "`warmpool preview` shows its pod"),
    "failed-build": ("the build of Package", "-o jsonpath='{.status.buildlog}'"),
    "missing-secret": ("/login does not exist", "Create that Secret"),
    "concurrency": ("its concurrency limit of 1", "spec.concurrency"),
    "missing-package": ("/missing-package does not exist", "Create that Package"),
    "invalid-environment": ("hostPID", "Correct that field"),
    "not-served": ("warmpool/serve is false", "--forward-url"),
}


def facts(text):
    return dict(re.findall(r"(?m)^([A-Z][a-z ]+): +(.*)$", text))


@pytest.mark.parametrize("cause", CAUSES)
async def test_it_names_the_cause_and_what_to_do(site, cause):
    said = facts((await Warmpool.of(site)("explain", cause, "-A")).out)
    message, advice = CAUSES[cause]
    assert said["Blocked by"].startswith(f"{cause}: ") and message in said["Blocked by"]
    assert advice in said["What to do"]


async def test_cold_starts_are_split_into_waiting_and_loading(site):
    warmpool = Warmpool.of(site)
    done = await warmpool("explain", "slow", "-n", site.name)
    assert (facts(done.out)["Blocked by"], facts(done.out)["Last error"]) == ("nothing", "none")
    assert facts(done.out)["Cold starts"].endswith("most of it loading the function")

    explained = (await warmpool("explain", "slow", "-n", site.name, "-o", "json")).json()
    (start,) = explained["recentColdStarts"]
    assert start["loadSeconds"] >= max(1, start["waitSeconds"])
    assert start["pod"] == explained["pods"][0]["name"]
    assert list(done.row(start["pod"])) == ["COLD START", "WAITING", "LOADING", "POD"]


async def test_the_last_error_is_shown_as_text(site):
    warmpool, command = Warmpool.of(site), ("explain", "failing", "-n", site.name)
    escaped = r"[bold red]boom[/] \x1b]0;title\x07\x9b2J {environment}"
    said = facts((await warmpool(*command)).out)
    assert "status 422" in said["Last error"] and said["Last error"].endswith(escaped)
    assert "entry point" in said["What to do"]

    shown = (await warmpool.on_terminal(*command)).out
    assert "[bold" in shown and r"\x1b]0;title" in shown
    assert "\x1b]" not in shown and "\x9b" not in shown
    encoded = await warmpool(*command, "-o", "json")
    assert encoded.json()["lastError"]["message"].endswith(HOSTILE) and "\x9b" not in encoded.out


async def test_a_function_must_exist_and_be_the_only_one(site):
    warmpool = Warmpool.of(site)
    absent = await warmpool("explain", "absent", "-n", site.name)
    assert absent.cause == f"there is no Function absent in namespace {site.name}"
    assert "choose with -n" in (await warmpool("explain", "twin", "-A")).cause
