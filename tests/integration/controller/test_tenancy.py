"""Namespaces that come and go as FissionTenants."""

import pytest

from hack.waiting import consistently, eventually
from tests.integration.controller.helpers import (
    POOL_INGRESS,
    QUICK,
    install_kind,
    refusal,
    specialized,
    writes,
)

FLAGS = (*QUICK, POOL_INGRESS, "--tenancy=dynamic", "--function-services")
KINDS = ("Deployment", "Service", "ServiceAccount", "Role", "RoleBinding", "Secret")
KINDS += ("NetworkPolicy",)


async def ours(space):
    made = [
        item for kind in KINDS for item in await space.list(kind, "app.kubernetes.io/managed-by=warmpool")
    ]
    return made + await space.pods()


@pytest.mark.parametrize("meanwhile", ["a controller leads", "none does"])
async def test_a_tenant_is_served_without_a_restart_and_offboarding_removes_what_we_made(space, meanwhile):
    await install_kind(space, "FissionTenant", "Cluster")
    team = await space.sibling()
    controller = await space.controller(*FLAGS, secret="key")
    await space.environment(poolsize=1), await team.environment(poolsize=1, terminationGracePeriod=0)
    listed, function = await space.function(), await team.function(functionTimeout=1)
    assert (await controller.call(listed)).status == 200
    assert "no FissionTenant" in (await refusal(controller.get(function))).text
    assert not await ours(team)

    await space.api.create(
        {"kind": "FissionTenant", "metadata": {"name": team.name}, "spec": {"namespace": team.name}}
    )
    await team.warm("python", 1)
    assert (await controller.call(function)).status == 200
    await eventually(lambda: team.list("Service"))
    assert await team.list("NetworkPolicy")
    assert team.name in (await controller.read("/v2/status")).json()["controller"]["namespaces"]

    if meanwhile == "none does":
        await controller.stop()
    await space.api.delete("FissionTenant", team.name)
    if meanwhile == "none does":
        controller = await space.controller(*FLAGS, secret="key")

    async def clean():
        assert not await ours(team)
        return True

    await eventually(clean, 120)
    await consistently(clean, 1)
    assert (await controller.call(listed)).status == 200 and await space.find(
        "Secret", "warmpool-fetcher-keys"
    )


async def test_what_another_release_made_in_a_namespace_that_is_no_tenant_is_left_alone(space):
    await install_kind(space, "FissionTenant", "Cluster")
    theirs = await space.sibling()
    other = await theirs.controller(*QUICK, POOL_INGRESS, "--function-services", secret="key")
    await theirs.environment(poolsize=1)
    await specialized(theirs, other, await theirs.function(functionTimeout=1))
    await theirs.warm("python", 1), await eventually(lambda: theirs.list("Service"))

    controller = await space.controller(*FLAGS, secret="key", proxy=True)
    await space.environment(poolsize=1), await space.warm("python", 1)
    await consistently(
        lambda: not [write for write in writes(controller.proxy) if theirs.name in write.path], 3
    )
