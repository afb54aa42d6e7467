"""A load's answer tells what was downloaded, if that can change."""

import hashlib

from controller.records.package import Package
from shared.protocol import Fetched
from tests.unit.fetcher.rig import literal, order

SUM = hashlib.sha256(b"code").hexdigest()


async def test_the_digest_is_given_for_just_the_downloads_that_the_controller_takes_to_be_mutable(rig):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    rig.replies = [b"code"]
    for archive, content in [
        ({"url": rig.peer}, SUM[:16]),
        ({"url": f"{rig.peer}/v1/archives?id=1"}, SUM[:16]),
        ({"url": f"{rig.peer}/v1/archive?id=1"}, ""),
        ({"url": rig.peer, "checksum": {"sum": SUM}}, ""),
        (literal(b"code") | {"url": rig.peer}, ""),
    ]:
        assert await rig.specialize(order(archive)) == (200, "")
        assert rig.fetched.pop().encode() == Fetched(content).write()
        meta = {"name": "p", "namespace": "n", "uid": "u", "resourceVersion": "1"}
        package = Package.parse({"metadata": meta, "spec": {"deployment": archive}})
        assert bool(content) != bool(package.immutable or package.literal)


async def test_a_staged_archive_is_told_by_what_was_downloaded_then(rig):
    await rig.start(staging=True)
    rig.replies = [b"code", b"later"]
    assert await rig.stage({"url": rig.peer}) == 200
    await rig.specialize(order({"url": rig.peer}))
    assert rig.fetched == [Fetched(SUM[:16]).write().decode()]
