"""What the fetcher uses, and what it answers when the pod runs out."""

import errno
import resource
import zipfile
from pathlib import Path

import pytest

from fetcher.request import refusal_for
from tests.unit.fetcher.rig import literal, order, tree, zipped


async def test_it_starts_without_the_large_libraries_and_a_load_imports_nothing(rig):
    await rig.start(PYTHONPROFILEIMPORTTIME="1")
    at_start = rig.log
    assert "http.client" in at_start
    large = ("aiohttp", "asyncio", "opentelemetry", "yaml", "fetcher.oci", "tarfile", "backports")
    assert not [name for name in large if name in at_start]
    rig.replies = [zipped(*((str(number), "x") for number in range(300)))]
    assert await rig.specialize(order({"url": rig.peer})) == (200, "")
    assert "import time" not in rig.log.removeprefix(at_start)


async def test_memory_does_not_grow_with_the_entries_or_the_size_of_a_zip(rig):
    """With more entries than fit in a plain zip's count, and again when they are removed."""
    with zipfile.ZipFile(rig.root / "many.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("large", bytes(100_000_000))
        for number in range(66_000):
            archive.writestr(f"{number:0100}", "")
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    before = rig.megabytes("VmHWM")
    rig.replies = [(rig.root / "many.zip").read_bytes()]
    assert await rig.specialize(order({"url": rig.peer})) == (200, "")
    assert sum(1 for _ in rig.code.iterdir()) == 66_001
    assert await rig.specialize(order(literal(b"small"))) == (200, "")
    assert tree(rig.code.parent) == ["deployarchive"]
    assert rig.megabytes("VmHWM") - before < 8


@pytest.mark.parametrize(
    "content", [bytes(200_000), zipped(("a", bytes(200_000)))], ids=["download", "unzip"]
)
async def test_a_disk_that_takes_no_more_is_the_pods_fault(rig, content):
    await rig.start()
    resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    rig.replies = [content]
    assert (await rig.specialize(order({"url": rig.peer})))[0] == 507
    assert (tree(rig.code.parent), len(rig.downloads)) == ([], 1)


async def test_running_out_of_files_at_any_step_is_the_pods_fault(rig):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    rig.replies = [zipped(("a/b", "x"))]
    in_use = len(list(Path(f"/proc/{rig.process.pid}/fd").iterdir()))
    statuses = set()
    for spare in range(1, 9):
        resource.prlimit(rig.process.pid, resource.RLIMIT_NOFILE, (in_use + spare, 100))
        statuses.add((await rig.specialize(order({"url": rig.peer})))[0])
    assert statuses == {507, 200}


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOSPC, ""), OSError(errno.EROFS, "")])
def test_a_lack_of_memory_or_disk_is_507(error):
    assert refusal_for(error).status == 507
