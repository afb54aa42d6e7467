"""Fission's signatures, made and checked by its own programs."""

import pytest

from hack.router import Router
from hack.waiting import eventually
from shared import labels, signing
from tests.compat.site import SECRET

pytestmark = pytest.mark.since(23)

POOL = "signed"  # its own, since the idle pods of an earlier installation serve until they are replaced


async def test_only_what_the_router_signed_is_accepted(site):
    await site.configure()
    await site.call(fn := await site.deploy(await site.pool(POOL)))
    (sent,) = site.recorder.seen("getService", fn)

    async def status(body, *dropped):
        headers = {name: value for name, value in sent.headers.items() if name not in dropped}
        return (await client.post(sent.path, body.encode(), headers=headers)).status

    client = Router(f"http://{site.recorder.target}")
    try:
        assert await status(sent.body) == 200
        assert await status(sent.body + " ") == 401
        assert await status(sent.body, signing.SIGNATURE) == 401
    finally:
        await client.close()


async def test_a_rotated_secret_is_picked_up_without_a_restart(site):
    await site.configure()
    fn = await site.deploy(await site.pool(POOL), concurrency=1, idletimeout=900)
    loaded = (await site.call(fn))["pod"]
    await eventually(lambda: site.ours(fn))  # until then it still looks idle
    (idle,) = await site.warm(POOL, 1)
    controllers = await site.api.list("Pod", "warmpool")

    await site.configure(secret="the-next-master-key-of-these-tests", old_secret=SECRET)

    await site.gone(idle["metadata"]["name"])
    (fresh,) = await site.warm(POOL, 1)
    assert fresh["metadata"]["annotations"][labels.KEY_ID] != idle["metadata"]["annotations"][labels.KEY_ID]
    assert (await site.call(fn))["pod"] == loaded
    assert (await site.call(await site.deploy(POOL)))["pod"] == fresh["metadata"]["name"]
    assert identities(await site.api.list("Pod", "warmpool")) == identities(controllers)


def identities(pods):
    return {(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]) for pod in pods}
