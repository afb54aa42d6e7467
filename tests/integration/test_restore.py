"""etcd goes back in time. Kubernetes' own controllers do not recover, so the cluster is this test's own."""

import pytest

from hack.local.cluster import local_cluster
from hack.waiting import eventually
from tests.integration.controller.helpers import QUICK, specialized


@pytest.fixture
async def cluster():
    async with local_cluster() as cluster:
        yield cluster


async def test_a_restore_of_etcd_is_survived(space):
    plane, controller = space.cluster.plane, await space.controller(*QUICK, "--lease-duration=2s")
    await space.environment(poolsize=4)
    function = await space.function(entry="main.before")
    await specialized(space, controller, function)
    await space.warm(size=4)
    backup = plane.back_up_etcd()
    for number in range(2000):  # so that the restored etcd does not soon catch up
        await space.patch("Package", function, {"metadata": {"annotations": {"number": str(number)}}})
    function = await space.patch("Function", function, {"spec": {"package": {"functionName": "main.lost"}}})
    assert (await controller.call(function)).json()["entrypoint"] == "main.lost"
    await plane.restore_etcd(backup)
    await eventually(lambda: len(controller.logged("gone back in time")) == 1)
    restored = await space.get("Function", function)

    async def serves_what_is_stored():
        return (await controller.call(restored)).json()["entrypoint"] == "main.before"

    await eventually(serves_what_is_stored)
