import contextlib
import random
import stat
import zipfile

import pytest

from controller.fetcher.settings import Settings
from controller.fetcher.unzip import unzip
from shared.errors import Refusal
from tests.unit.fetcher.rig import zipped

LINK = stat.S_IFLNK | 0o777


@pytest.fixture
def unpack(tmp_path):
    async def unpack(content, name="out", **limits):
        (tmp_path / "zip").write_bytes(content)
        await unzip(tmp_path / "zip", tmp_path / name, Settings(**limits))
        return tmp_path / name

    return unpack


async def test_executable_bits_survive_and_setuid_does_not(unpack):
    out = await unpack(zipped(("bin/run", "x", 0o104700), ("data", "y"), ("empty/", "", 0o040000)))
    assert stat.S_IMODE((out / "bin/run").stat().st_mode) == 0o755
    assert not (out / "data").stat().st_mode & 0o111
    assert (out / "empty").is_dir()


async def test_a_link_within_the_folder_is_kept(unpack):
    out = await unpack(zipped((".bin/tool", "../lib/tool.js", LINK), ("lib/tool.js", "x")))
    assert (out / ".bin/tool").read_text() == "x"


async def test_names_from_windows_and_unflagged_utf8_are_read_as_meant(unpack):
    content = bytearray(zipped(("lib\\cafXX.py", "x")).replace(b"XX", "é".encode()))
    content[content.index(b"PK\x01\x02") + 5] = 0  # made on DOS
    assert (await unpack(content) / "lib/café.py").read_text() == "x"


@pytest.mark.parametrize(
    "entries",
    [
        [("../escaped", "x")],
        [("a/../../escaped", "x")],
        [("link", "..", LINK)],
        [("link", "..", LINK), ("link/escaped", "x")],
        [("a", ".", LINK), ("b", "a/..", LINK)],
        [("a", "x"), ("a/b", "x")],
        [("n" * 300, "x")],
    ],
)
async def test_a_zip_that_escapes_or_contradicts_itself_is_refused(unpack, tmp_path, entries):
    with pytest.raises(Refusal, match=r"escapes|not a valid zip") as caught:
        await unpack(zipped(*entries))
    assert caught.value.status == 422
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "zip"]


async def test_an_absolute_name_is_refused(unpack, tmp_path):
    with pytest.raises(Refusal, match="escapes"):
        await unpack(zipped((str(tmp_path / "escaped"), "x")))
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("limit", [{"max_unpacked_bytes": 1999}, {"max_archive_entries": 1}])
async def test_a_zip_past_a_limit_is_refused_before_it_is_unpacked(unpack, tmp_path, limit):
    with pytest.raises(Refusal, match="limit"):
        await unpack(zipped(("a", bytes(1000)), ("b", bytes(1000))), **limit)
    assert not (tmp_path / "out").exists()


async def test_a_method_whose_memory_cannot_be_bounded_is_refused(unpack):
    with pytest.raises(Refusal, match="deflate"):
        await unpack(zipped(("a", "x"), method=zipfile.ZIP_BZIP2))


async def test_a_damaged_zip_is_unpacked_or_refused_and_never_crashes(unpack):
    chance = random.Random(1)
    whole = zipped(("a/b.py", "x" * 100), ("é", "y"), ("link", "a", LINK))
    for attempt in range(1000):
        content = bytearray(whole)
        for _ in range(3):
            content[chance.randrange(len(content))] = chance.randrange(256)
        with contextlib.suppress(Refusal):
            await unpack(content, str(attempt))
