import gzip
import os
import stat
import zipfile

import pytest

from fetcher import forks, zips
from shared.errors import Refusal
from tests.unit.fetcher.rig import entry, literal, order, tree, zipped

LINK = stat.S_IFLNK | 0o777


def test_executable_bits_survive_and_setuid_does_not(unpack):
    out = unpack(zipped(("bin/run", "x", 0o104700), ("data", "y"), ("empty/", "", 0o040000)))
    assert stat.S_IMODE((out / "bin/run").stat().st_mode) == 0o755
    assert not (out / "data").stat().st_mode & 0o111
    assert (out / "empty").is_dir()


def test_a_link_within_the_folder_is_kept(unpack):
    out = unpack(zipped((".bin/tool", "../lib/tool.js", LINK), ("lib/tool.js", "x")))
    assert (out / ".bin/tool").read_text() == "x"


def test_names_from_windows_and_unflagged_utf8_are_read_as_meant(unpack):
    content = bytearray(zipped(("lib\\cafXX.py", "x")).replace(b"XX", "é".encode()))
    content[content.index(b"PK\x01\x02") + 5] = 0  # made on DOS
    assert (unpack(content) / "lib/café.py").read_text() == "x"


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
        [("a/b", "x"), ("a", "x")],
        [("a", "x"), ("a/", "")],
        [("a", "x"), ("a", "b", LINK)],
        [("link", "/etc", LINK)],
        [("link", "", LINK)],
    ],
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_that_escapes_or_contradicts_itself_is_refused(unpack, tmp_path, entries):
    with pytest.raises(Refusal, match=r"escapes|not a valid zip") as caught:
        unpack(zipped(*entries))
    assert caught.value.status == 422
    assert {path.name for path in tmp_path.iterdir()} - {"out"} == {"zip"}


def test_a_link_whose_path_is_too_long_to_look_at_is_refused(unpack):
    hidden = "/".join(["d" * 240] * 16 + ["l" * 230])
    with pytest.raises(Refusal, match="escapes"):
        unpack(zipped((hidden, "../" * 17, LINK), ("a", hidden, LINK)))


def test_an_absolute_name_is_refused(unpack, tmp_path):
    with pytest.raises(Refusal, match="escapes"):
        unpack(zipped((str(tmp_path / "escaped"), "x")))
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("limit", [{"max_unpacked_bytes": 9215}, {"max_archive_entries": 1}])
def test_a_zip_past_a_limit_is_refused_before_it_is_unpacked(unpack, tmp_path, limit):
    with pytest.raises(Refusal, match="limit"):
        unpack(zipped(("a", bytes(1000)), ("b", bytes(1000))), **limit)
    assert not (tmp_path / "out").exists()


def test_a_method_whose_memory_cannot_be_bounded_is_refused(unpack):
    with pytest.raises(Refusal, match="compressed with LZMA: use deflate"):
        unpack(zipped(("a", "x"), method=zipfile.ZIP_LZMA))


def test_a_name_in_the_formats_own_encoding_is_read_as_meant(unpack):
    content = bytearray(zipped(("cafX.txt", "x")).replace(b"cafX", "café".encode("cp437")))
    content[content.index(b"PK\x01\x02") + 5] = 0  # made on DOS
    assert tree(unpack(content)) == ["café.txt"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            zipped(("shop-1.4/hello.py", ""), ("__MACOSX/._a", "")),
            "all of the archive is in the folder 'shop-1.4'",
        ),
        (gzip.compress(b"a tar"), "the archive is a gzip file"),
        (entry("hello.py"), "the archive is a tar file"),
        (zipped(("hello/__init__.py", "")), "the runtime answered"),
    ],
    ids=range(4),
)
async def test_a_failed_load_names_an_archive_that_was_made_wrongly(rig, content, cause):
    await rig.start()
    rig.runtime_reply = 500, "no such module"
    _, text = await rig.specialize(order(literal(content)))
    assert text.startswith(cause) and "no such module" in text


def test_an_entry_is_never_written_past_the_size_that_it_declares(unpack, tmp_path):
    content = bytearray(zipped(("bomb", bytes(10**7))))
    at = content.index(b"PK\x01\x02") + 24
    content[at : at + 4] = (10).to_bytes(4, "little")
    with pytest.raises(Refusal, match="does not match its size"):
        unpack(content)
    assert (tmp_path / "out/bomb").stat().st_size <= 10


def test_entries_that_share_their_data_are_refused(unpack):
    whole = zipped(("a", os.urandom(1000)))
    start, end = whole.index(b"PK\x01\x02"), whole.index(b"PK\x05\x06")
    size = (3 * (end - start)).to_bytes(4, "little")
    with pytest.raises(Refusal, match="overlap"):
        unpack(whole[:start] + 3 * whole[start:end] + whole[end : end + 12] + size + whole[end + 16 :])


def test_folders_too_deep_to_remove_are_refused(unpack):
    with pytest.raises(Refusal, match="too deep"):
        unpack(zipped(("a/" * 1500 + "b", "x")))


def test_entries_for_the_root_and_roundabout_names_are_harmless(unpack):
    assert tree(unpack(zipped(("/", ""), ("./", ""), ("./a//b", "x")))) == ["a", "a/b"]


def test_a_zip_is_known_by_its_start_or_its_end_unless_it_is_part_of_a_program(tmp_path):
    archive = zipped(("a", "x"))
    for content, expected in [
        (archive, True),
        (zipped(), True),
        (archive + b"padding", True),
        (b"PK\x07\x08" + archive, True),
        (b"MZ self-extractor" + archive, True),
        (b"#!/usr/bin/env python3\n" + archive, False),
        (b"\x7fELF" + archive, False),
        (b"a tar" + archive + bytes(512), False),
        (b"mark = 'PK\x05\x06" + bytes(18), False),
        (b"", False),
    ]:
        (tmp_path / "file").write_bytes(content)
        with (tmp_path / "file").open("rb") as file:
            assert zips.is_zip(file.fileno()) == expected, content


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_the_cores_are_those_of_the_affinity_within_the_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert forks.cores(tmp_path) == expected
