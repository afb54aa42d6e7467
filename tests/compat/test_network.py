"""The real router calls warmpool's Service with no proxy between, so that the policies bind both."""

import asyncio
import json

import pytest

from hack.fission import EXECUTOR_URL, NAMESPACE
from tests.compat.site import NEWDEPLOY, SECRET

SIGNING = {"existingSecret": "fission-internal-auth", "existingSecretNamespace": NAMESPACE}

pytestmark = pytest.mark.since(23)  # for signing, and for Fission's own policies


async def install(site, theirs, ours):
    await site.uninstall()
    await site.install_fission({"internalAuth": {"secret": SECRET}, **theirs}, "http://warmpool.warmpool")
    await asyncio.to_thread(site.node.install, {"signing": SIGNING, **ours})
    await site.settled("warmpool")
    await site.pool()


async def test_beside_fissions_defaults_the_router_gets_in_and_another_pod_does_not(site):
    await install(site, {}, {})
    caller, called = [(await site.call(await site.deploy()))["pod"] for _ in range(2)]
    address = (await site.get("Pod", called))["status"]["podIP"], 8888
    router = site.router.removeprefix("http://"), 80

    async def connects(target):
        code = f"import socket; s = socket.socket(); s.settimeout(3); print(s.connect_ex({target}))"
        return (
            await site.run("kubectl", "exec", caller, "-c", "example", "--", "python3", "-c", code) == "0\n"
        )

    assert await connects(router) and not await connects(address)
    checks = json.loads(await site.run("python", "-m", "warmpool", "doctor", "-o", "json"))["checks"]
    others = [(check["check"], check["result"]) for check in checks if check["result"] != "ok"]
    assert others == [("unneeded", "warning")]  # Fission's executor still fills its pools
    await site.run("helm", "test", "warmpool", "--namespace=warmpool")


async def test_with_fissions_own_policies_on_calls_are_served_and_forwarded(site):
    ours = {"fission": {"forwardUrl": EXECUTOR_URL}, "networkPolicy": {"fissionNamespace": NAMESPACE}}
    await install(site, {"networkPolicy": {"enabled": True}}, ours)
    assert (await site.call(await site.deploy()))["pod"].startswith("warmpool-")
    assert (await site.call(await site.deploy(InvokeStrategy=NEWDEPLOY)))["pod"].startswith("newdeploy-")
