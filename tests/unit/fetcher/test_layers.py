"""What an image's layers leave on the disk, and what they may not do."""

import gzip
import io
import tarfile

import pytest

from fetcher.oci import tars
from fetcher.oci.layers import Layers
from fetcher.oci.tars import zstd
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.tree import new
from shared.errors import Refusal
from tests.unit.fetcher.rig import entry, symlink, tree

END = bytes(1024)


def folder(name):
    return entry(name, type=tarfile.DIRTYPE, mode=0o500)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


@pytest.fixture
def build(tmp_path):
    def build(*layers, sub_path="", **limits):
        with new(scope := Scope(60), tmp_path / "work") as work:
            stack = Layers(scope, Settings(**limits), work, sub_path, lambda _: None)
            for layer in layers:
                list(stack.apply(io.BytesIO(layer)))
            stack.move_to(tmp_path / "out")
        return tmp_path / "out"

    return build


@pytest.mark.parametrize(
    ("upper", "left"),
    [
        (b"", ["d", "d/a", "f"]),
        (END, ["d", "d/a", "f"]),
        (entry(".wh.d") + entry(".wh.absent") + entry("f/.wh.a"), ["f"]),
        (entry("d/b") + entry(".wh.d"), ["d", "d/b", "f"]),
        (entry("d/b") + entry("d/.wh..wh..opq") + entry("d/c"), ["d", "d/b", "d/c", "f"]),
        (entry("d/.wh..wh..opq"), ["d", "f"]),
        (entry("./new") + entry("./.wh..wh..opq"), ["new"]),
        (entry("d") + entry("f/inner"), ["d", "f", "f/inner"]),
        (folder("./") + folder("d") + entry("pipe", type=tarfile.FIFOTYPE), ["d", "d/a", "f"]),
        (entry(".wh...") + entry("d/.wh..") + entry(".wh."), ["d", "d/a", "f"]),
    ],
    ids=range(10),
)
def test_an_upper_layer_wins_and_its_whiteouts_hide_only_what_is_below(build, upper, left):
    assert tree(build(entry("d/a") + entry("f") + END, upper)) == left


def test_files_are_readable_by_any_user_and_keep_only_their_executable_bit(build):
    out = build(folder("d") + entry("d/run", mode=0o4700) + entry("d/" + "é" * 100, b"x", mode=0o600))
    assert [(out / name).stat().st_mode & 0o7777 for name in tree(out)] == [0o755, 0o755, 0o644]


def test_links_within_the_package_are_kept_and_never_written_through(build):
    lower = entry("d/a", b"old") + symlink("soft", "d/a") + hard_link("hard", "d/a") + symlink("over", "d/a")
    out = build(lower, entry("over", b"other") + entry("d/a", b"new"))
    assert [(out / name).read_bytes() for name in ("soft", "hard", "over")] == [b"new", b"old", b"other"]


def test_a_link_may_climb_out_of_real_folders_and_lead_through_other_links(build):
    out = build(entry("d/e/a", b"1") + symlink("d/up", "e/../../short/a") + symlink("short", "./d//e/"))
    assert (out / "d/up").read_bytes() == b"1"


def test_a_long_chain_of_links_is_checked_without_following_it(build):
    assert len(list(build(b"".join(symlink(str(n), str(n + 1)) for n in range(2000))).iterdir())) == 2000


def test_nothing_outside_is_written_or_hidden_through_a_link(build, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    out = build(symlink("a", str(outside)), entry("a/.wh.kept") + entry("a/.wh..wh..opq") + entry("a/new"))
    assert (tree(outside), tree(out)) == (["kept"], ["a", "a/new"])


def test_a_sub_path_becomes_the_root_and_the_rest_takes_no_space(build):
    rest = symlink("bin/sh", "/bin/busybox") + entry("srv/application", bytes(30_000))
    out = build(rest + entry("srv/app/lib/a", b"1"), sub_path="srv/app", max_unpacked_bytes=20_000)
    assert tree(out) == ["lib", "lib/a"]


TOO_LONG = "/".join(["d" * 240] * 16 + ["l" * 230])  # for lstat, once the folder's own path is before it


@pytest.mark.parametrize(
    ("upper", "options", "status", "cause"),
    [
        (entry("../a"), {}, 422, "escapes"),
        (entry("/../a"), {}, 422, "escapes"),
        (symlink("a", "/"), {}, 422, "link 'a' escapes"),
        (symlink("app/up", "..") + symlink("b", "app/up/.."), {}, 422, "link 'b' escapes"),
        (symlink("app/a", "../app/main"), {"sub_path": "app"}, 422, "link 'a' escapes"),
        (symlink(TOO_LONG, "/") + symlink("a", TOO_LONG), {}, 422, "escapes"),
        (hard_link("a", "../0"), {}, 422, "escapes"),
        (symlink("up", "..") + hard_link("a", "up/0"), {}, 422, "leads to no file"),
        (hard_link("a", "app"), {}, 422, "leads to no file"),
        (entry(".wh.app"), {"sub_path": "app"}, 422, "is no folder"),
        (symlink("app", ".."), {"sub_path": "app"}, 422, "is no folder"),
        (END, {"sub_path": "app/main"}, 422, "is no folder"),
        (entry("a/b/c"), {"max_archive_entries": 4}, 413, "4 entries"),
        (entry("a", b"123") + entry("b", b"123"), {"max_unpacked_bytes": 18_000}, 413, "unpacks past"),
    ],
    ids=range(14),
)
def test_an_unsafe_or_oversized_image_is_refused_by_name(build, upper, options, status, cause):
    with pytest.raises(Refusal, match=cause) as refused:
        build(entry("app/main"), upper, **options)
    assert refused.value.status == status


def wide_window():
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: tars.MAX_WINDOW_LOG + 1})
    return packer.compress(entry("a")) + packer.flush()


@pytest.mark.parametrize(
    "layer",
    [
        entry("a", bytes(2000))[:1000],
        entry("a") + b"x" * 512,
        gzip.compress(entry("a", bytes(range(256)) * 100))[:-200],
        entry("a" * 300),
        entry("a/" * 300),
        entry("a", pax_headers={"comment": "x" * tars.MAX_HEADERS}),
        entry("a") + entry("b", pax_headers={"size": "-1024"}),
        symlink("a", ""),
        wide_window(),
    ],
    ids=range(9),
)
def test_a_damaged_layer_is_not_taken_for_a_shorter_one(build, layer):
    with pytest.raises(tars.Damaged):
        build(layer)


def test_an_absolute_name_is_within_the_image(build):
    assert tree(build(folder("/") + entry("/lib/a") + hard_link("/b", "/lib/a"))) == ["b", "lib", "lib/a"]
