import asyncio
import hashlib
import os
import threading

import pytest

from fetcher import folders, forks, threads, unzip
from fetcher.bundle import Bundle
from fetcher.settings import Settings
from hack.waiting import eventually
from tests.unit.fetcher.rig import Held, literal, order, tree, zipped

THEIRS, MINE = zipped(("theirs.py", "x" * 10_000)), zipped(("mine.py", "y"))


@pytest.fixture
async def rig(rig):
    await rig.start(staging=True)
    rig.replies = [THEIRS]
    return rig


async def emptied(rig):
    await eventually(lambda: not rig.scratch)


async def test_a_staged_archive_is_fetched_once_and_its_pod_stays_unused(rig):
    archive = {"url": rig.peer, "checksum": {"sum": hashlib.sha256(THEIRS).hexdigest()}}
    assert await asyncio.gather(rig.stage(archive), rig.stage(archive)) == [200, 200]
    assert await rig.stage(archive) == 200
    assert await rig.get("/prestop/3600") == 200
    (staged,) = rig.state.rglob("theirs.py")
    inode = staged.stat().st_ino

    assert await rig.specialize(order(archive)) == (200, "")
    assert tree(rig.code.parent) == ["deployarchive", "deployarchive.tmp", "deployarchive/theirs.py"]
    assert ((rig.code / "theirs.py").stat().st_ino, len(rig.downloads)) == (inode, 1)
    assert await rig.stage(archive) == 409


async def test_a_function_never_sees_what_was_staged_for_another(rig):
    assert await rig.stage({"url": rig.peer}) == 200
    assert tree(rig.code.parent) == []
    rig.gate.clear()
    load = asyncio.create_task(rig.specialize(order(literal(MINE))))
    await eventually(lambda: rig.loads)
    assert tree(rig.code.parent) == ["deployarchive", "deployarchive.tmp", "deployarchive/mine.py"]
    assert rig.code.with_suffix(".tmp").read_bytes() == MINE
    assert list(rig.state.rglob("theirs.py")), "the load did not wait for their removal"
    rig.gate.set()
    assert await load == (200, "")
    await emptied(rig)


@pytest.mark.parametrize(
    ("change", "keep"), [({"checksum": {"sum": hashlib.sha256(MINE).hexdigest()}}, False), ({}, True)]
)
async def test_another_checksum_or_keeparchive_makes_it_another_archive(rig, change, keep):
    rig.replies = [THEIRS, MINE]
    assert await rig.stage({"url": rig.peer}) == 200
    assert await rig.specialize(order({"url": rig.peer, **change}, keeparchive=keep)) == (200, "")
    assert (rig.code if keep else rig.code.with_suffix(".tmp")).read_bytes() == MINE


async def test_a_load_of_another_archive_cancels_staging(rig):
    rig.replies = [held := Held(THEIRS)]
    staging = asyncio.create_task(rig.stage({"url": rig.peer}))
    await held.began.wait()
    rig.gate.clear()
    load = asyncio.create_task(rig.specialize(order(literal(MINE))))
    await held.abandoned.wait()
    assert await staging == 409
    rig.gate.set()
    assert await load == (200, "")
    await emptied(rig)


async def test_a_load_of_the_same_archive_takes_the_work_over_whatever_its_budget_or_its_caller(rig):
    rig.replies = [held := Held(THEIRS)]
    staging = asyncio.create_task(rig.stage({"url": rig.peer}, budget=len(THEIRS)))
    await held.began.wait()
    staging.cancel()
    load = asyncio.create_task(rig.specialize(order({"url": rig.peer})))
    await eventually(lambda: used(rig))
    held.go.set()
    assert await load == (200, "")
    assert (tree(rig.code), len(rig.downloads)) == (["theirs.py"], 1)


async def test_a_load_fetches_anew_if_the_work_that_it_took_over_fails(rig):
    rig.replies = [held := Held(MINE), THEIRS]
    archive = {"url": rig.peer, "checksum": {"sum": hashlib.sha256(THEIRS).hexdigest()}}
    staging = asyncio.create_task(rig.stage(archive))
    await held.began.wait()
    load = asyncio.create_task(rig.specialize(order(archive)))
    await eventually(lambda: used(rig))
    held.go.set()
    assert (await staging, await load, tree(rig.code)) == (422, (200, ""), ["theirs.py"])


async def test_a_load_fetches_anew_if_the_download_that_it_took_over_stalls(rig):
    rig.replies = [held := Held(THEIRS), THEIRS]
    staging = asyncio.create_task(rig.stage({"url": rig.peer}))
    await held.began.wait()
    assert await rig.specialize(order({"url": rig.peer})) == (200, "")
    assert await staging in (409, 502)
    await held.abandoned.wait()


async def test_folders_count_against_the_budget_although_the_zip_does_not_list_them(rig):
    deep = zipped(*((f"{number}/{'d/' * 150}file", "x") for number in range(4)))
    assert await rig.stage(literal(deep), budget=2**20) == 413
    assert await rig.stage(literal(deep), budget=2**22) == 200


async def used(rig):
    """Only a pod in use makes its preStop hook wait."""
    waiting = asyncio.create_task(rig.get("/prestop/3600"))
    done, _ = await asyncio.wait([waiting], timeout=1)
    waiting.cancel()
    return not done


async def test_staging_replaces_what_was_staged_or_under_way(rig):
    rig.replies = [held := Held(THEIRS), THEIRS]
    first = asyncio.create_task(rig.stage({"url": rig.peer}))
    await held.began.wait()
    assert (await rig.stage({"url": f"{rig.peer}/again"}), await first) == (200, 502)
    assert await rig.stage(literal(MINE)) == 200
    assert ([path.name for path in rig.state.rglob("*.py")], len(rig.scratch)) == (["mine.py"], 2)


async def test_a_refusal_leaves_nothing(rig):
    archive = {"url": rig.peer}
    for budget in (0, len(THEIRS) - 1, 10_000):
        assert (await rig.stage(archive, budget=budget), rig.scratch) == (413, [])
    assert await rig.stage(archive) == 200
    assert (await rig.stage(archive, budget=10_000), rig.scratch) == (413, [])
    assert (await rig.stage(archive | {"checksum": {"sum": "00"}}), rig.scratch) == (422, [])
    assert (await rig.stage(archive, uid="another"), await rig.stage({})) == (409, 400)
    assert await rig.specialize(order(archive)) == (200, "")


async def test_a_restart_leaves_nothing_staged_and_staging_needs_a_signature(rig):
    assert await rig.stage({"url": rig.peer}) == 200
    await rig.stop()
    await rig.start(FISSION_FETCHER_KEY="00")
    assert rig.scratch == []
    assert (await rig.stage(literal(MINE)), await rig.stage(literal(MINE), key=b"\0")) == (401, 200)


async def test_nothing_is_staged_where_the_runtime_has_a_volume_of_its_own(rig):
    await rig.stop()
    rig.code.parent.unlink()
    await rig.start()
    assert (await rig.stage({"url": rig.peer}), rig.downloads) == (413, [])


def test_unpacking_is_at_low_priority_until_a_caller_waits(tmp_path, monkeypatch, unpack):
    bundle, priorities, write = Bundle(Settings(), tmp_path / "zip", 10**8), [], unzip._Extraction._write

    def watched(self, entry):
        priorities.append(os.getpriority(os.PRIO_PROCESS, threading.get_native_id()))
        bundle.urgent.set()
        write(self, entry)

    monkeypatch.setattr(forks, "spare_cores", lambda _: threading.Semaphore(0))
    monkeypatch.setattr(unzip._Extraction, "_write", watched)
    monkeypatch.setattr(unzip, "BATCH", 2**20)
    unpack(zipped(*((str(number), "") for number in range(600))), bundle=bundle)
    assert (priorities[0], priorities[-1]) == (threads.NICENESS, os.getpriority(os.PRIO_PROCESS, 0))
    assert len(tree(tmp_path / "out")) == 600


def test_removal_follows_no_link(tmp_path):
    (tmp_path / "kept/file").parent.mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "code").mkdir()
    (tmp_path / "code/link").symlink_to(tmp_path / "kept")
    folders.remove(tmp_path / "code")
    assert tree(tmp_path) == ["kept", "kept/file"]
