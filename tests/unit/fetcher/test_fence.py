"""A pod that has accepted a leader's epoch obeys no earlier one."""

import asyncio
import json

from tests.unit.fetcher.rig import UID, Held, literal, order, tree

CODE = literal(b"code")
UNUSED, USED = (200, '{"used":false}'), (200, '{"used":true}')


def load(epoch, archive=CODE):
    body = order(archive)
    body["Warmpool"]["epoch"] = epoch
    return body


async def fence(rig, epoch, uid=UID, key=None):
    return await rig.post("/fence", {"podUID": uid, "epoch": epoch}, key)


async def test_only_a_signed_fence_for_this_pod_counts(rig):
    await rig.start(FISSION_FETCHER_KEY="00")
    assert (await fence(rig, 9))[0] == 401
    assert (await fence(rig, 9, "another", b"\0"))[0] == 409
    for epoch in (-1, "9"):
        assert (await fence(rig, epoch, key=b"\0"))[0] == 400
    assert await fence(rig, 1, key=b"\0") == UNUSED


async def test_an_earlier_epoch_is_refused_also_after_a_restart(rig):
    await rig.start()
    assert await fence(rig, 5) == await fence(rig, 5) == UNUSED
    await rig.stop()
    await rig.start()
    refused = (409, "epoch 4 is over: this pod has accepted epoch 5\n")
    assert await fence(rig, 4) == await rig.specialize(load(4)) == refused
    assert await fence(rig, 5) == UNUSED
    assert await rig.specialize(load(5)) == (200, "")
    assert await fence(rig, 6) == USED


async def test_our_orders_need_an_epoch_and_fissions_have_none(rig):
    await rig.start()
    assert await fence(rig, 5) == UNUSED
    assert await fence(rig, None) == await rig.specialize(load(None)) == (400, "the order has no epoch\n")
    status, text = await rig.specialize(order(None))
    assert (status, "cannot reach the API server" in text) == (502, True)  # let in, to read its Package


async def test_an_earlier_leader_cannot_disturb_what_is_staged(rig):
    await rig.start(staging=True, WARMPOOL_MULTIPLE_FUNCTIONS="true")
    await fence(rig, 2)
    body = {"podUID": UID, "epoch": 2, "archive": CODE, "budgetBytes": 10**6, "keep": []}
    assert (await rig.post("/stage", body))[0] == (await rig.post("/prune", body))[0] == 200
    before, earlier = tree(rig.state), body | {"epoch": 1, "archive": literal(b"other")}
    for path, sent in [("/stage", earlier), ("/prune", earlier), ("/specialize", load(1))]:
        assert (await rig.post(path, sent))[0] == 409
    assert tree(rig.state) == before


async def test_a_load_under_way_counts_as_used(rig):
    await rig.start()
    rig.replies = [download := Held(b"code")]
    loading = asyncio.create_task(rig.specialize(load(1, {"url": rig.peer})))
    await download.began.wait()
    assert await fence(rig, 2) == USED
    download.go.set()
    assert await loading == (200, "")


async def test_a_load_that_was_on_its_way_when_the_pod_said_unused_never_lands(rig):
    await rig.start()
    body = json.dumps(load(1)).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(
        b"POST /specialize HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body[:-1])
    )
    assert await fence(rig, 2) == UNUSED
    writer.write(body[-1:])
    assert (await reader.read()).startswith(b"HTTP/1.1 409 ")
    writer.close()
    assert not rig.loads
