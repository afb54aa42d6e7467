"""Namespaces that Fission's tenant controller takes on and lets go."""

import contextlib

import aiohttp
import pytest

from hack import manifests
from hack.namespace import Namespace
from hack.waiting import eventually
from shared import labels
from tests.compat.site import CODE


@pytest.mark.since(27)
@pytest.mark.parametrize("mode", ["dynamic", "cluster"])
async def test_a_new_tenant_is_served_without_a_restart_and_nothing_of_ours_outlasts_it(site, mode):
    await site.configure(theirs={"tenancy": {"mode": mode}}, tenancy={"mode": mode})
    team = Namespace(site.api, f"team-{mode}", site.image)

    async def enable(value):
        await site.api.patch(
            "Namespace", team.name, "", {"metadata": {"labels": {"fission.io/enabled": value}}}
        )

    await team.open()
    if mode == "dynamic":
        await enable("true")
    await eventually(lambda: team.find("Secret", "fission-internal-auth-keys"))
    await team.environment("example", poolsize=1, terminationGracePeriod=1)
    await site.api.create(
        manifests.package("hello", team.name, "example", CODE) | {"status": {"buildstatus": "none"}}
    )
    await team.function("hello", "example", None, functionTimeout=10)
    target = {"type": "name", "name": "hello"}
    await team.create(
        "HTTPTrigger",
        "hello",
        spec={"relativeurl": f"/{team.name}", "methods": ["GET"], "functionref": target},
    )

    async def answered():
        with contextlib.suppress(aiohttp.ClientConnectorError):  # Fission's router may exit at a new tenant
            return (await site.call(team.name))["pod"].startswith("warmpool-")

    await eventually(answered, 120, interval=1)
    await enable("false")
    if mode == "dynamic":
        await site.api.delete("FissionTenant", team.name)

    async def clean():
        kinds = ("Deployment", "Service", "ServiceAccount", "Role", "RoleBinding", "Secret")
        made = [
            item for kind in kinds for item in await team.list(kind, f"{labels.MANAGED_BY}={labels.WARMPOOL}")
        ]
        assert not made + await team.pods(labels.POOL)
        return True

    await eventually(clean, 180, interval=1)
