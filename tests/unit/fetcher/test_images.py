"""The real fetcher pulls from a real registry."""

import gzip
import os
import tarfile

import pytest

from fetcher.oci import manifests
from fetcher.oci.tars import zstd
from hack import registry as real
from hack.registry import Registry, digest_of, layer
from shared.protocol import Fetched
from tests.unit.fetcher.rig import order, tree

pytestmark = pytest.mark.skipif(not real.installed(), reason="docker-registry is not installed")

MANY = {"WARMPOOL_MULTIPLE_FUNCTIONS": "true"}
OTHER = digest_of(b"other")


@pytest.fixture
async def registry(tmp_path):
    async with Registry.running(tmp_path / "registry") as registry:
        yield registry


def oci(registry, name, **fields):
    return {"type": "oci", "oci": {"image": f"{registry.host}/{name}", **fields}}


async def test_layers_of_each_compression_become_one_folder_and_nothing_else(rig, registry):
    await registry.push(
        "team/hello:latest",
        layer({"main.py": b"old", "gone": b"", "lib/a": b""}),
        gzip.decompress(layer({"main.py": b"new", ".wh.gone": b""})),
        zstd.compress(gzip.decompress(layer({"lib/b": b"", "lib/.wh..wh..opq": b""}))),
    )
    await rig.start()
    assert await rig.specialize(order(oci(registry, "team/hello"), keeparchive=True)) == (200, "")
    assert tree(rig.code.parent) == [f"deployarchive{name}" for name in ("", "/lib", "/lib/b", "/main.py")]
    assert (rig.code / "main.py").read_bytes() == b"new"


async def test_an_index_gives_this_nodes_image_under_its_own_digest_or_that_images(rig, registry):
    ours, theirs = layer({"ours": b""}), layer({"theirs": b""})
    index = await registry.push_index("app:v1", {"s390x": theirs, manifests.architecture(): ours})
    chosen = await registry.push("app:ours", ours)
    await registry.push("app:theirs", theirs)
    await rig.start(**MANY)
    for archive in (
        oci(registry, "app:v1"),
        oci(registry, "app:v1", digest=index),
        oci(registry, "app:v1", digest=chosen),
        oci(registry, f"app@{index}"),
        oci(registry, f"app:theirs@{chosen}"),
    ):
        assert await rig.specialize(order(archive)) == (200, "")
        assert tree(rig.code) == ["ours"]


async def test_a_digest_is_pulled_whatever_its_tag_names_by_now(rig, registry):
    pinned = await registry.push("app:v1", layer({"pinned": b""}))
    await registry.push("app:v1", layer({"later": b""}))
    await rig.start(**MANY)
    for name in ("app:v1", "app:never-pushed"):
        assert await rig.specialize(order(oci(registry, name, digest=pinned))) == (200, "")
        assert tree(rig.code) == ["pinned"]


async def test_only_a_tag_is_answered_with_a_digest_and_that_follows_its_layers(rig, registry):
    await rig.start(**MANY)
    for code in (one := layer({"one": b""}), one, layer({"two": b""})):
        pinned = await registry.push("app:v1", code)
        await rig.specialize(order(oci(registry, "app:v1")))
    await rig.specialize(order(oci(registry, "app:v1", digest=pinned)))
    await rig.specialize(order(oci(registry, f"app@{pinned}")))
    first, again, moved, *fixed = (Fetched.read(text.encode()).content for text in rig.fetched)
    assert "" != first == again != moved != ""
    assert fixed == ["", ""]


async def test_a_failed_pull_names_its_cause_and_leaves_the_pod_clean_and_unused(rig, registry):
    good = await registry.push("app:good", layer({"app/main.py": b"", "other": b""}))
    await registry.push("app:large", layer({"a": os.urandom(20_000)}))
    await registry.push("app:bomb", layer({"a": bytes(100_001)}))
    await registry.push("app:text", b"no tar " * 100)
    await registry.push_index("app:foreign", {"s390x": layer({})})
    await registry.push("app:tampered", tampered := layer({"a": b"1"}))
    stored = next((rig.root / "registry").rglob(f"blobs/sha256/*/{digest_of(tampered)[7:]}/data"))
    stored.write_bytes(bytes(len(tampered)))
    await rig.start(WARMPOOL_MAX_ARCHIVE_BYTES=10_000, WARMPOOL_MAX_UNPACKED_BYTES=100_000)
    for name, fields, status, cause in [
        ("app:absent", {}, 404, "manifests/absent got status 404"),
        ("app:good", {"digest": OTHER}, 404, f"manifests/{OTHER} got status 404"),
        (f"app@{good}", {"digest": good}, 400, "a digest of its own"),
        ("app:good", {"subPath": "ap"}, 422, "subPath 'ap' is no folder"),
        ("app:large", {}, 413, "limit of 10000 bytes"),
        ("app:bomb", {}, 413, "limit of 100000 bytes"),
        ("app:text", {}, 422, "not a valid tar"),
        ("app:foreign", {}, 422, "only for linux/s390x"),
        ("app:tampered", {}, 422, "arrived with the digest"),
    ]:
        found, text = await rig.specialize(order(oci(registry, name, **fields)))
        assert (found, cause in text, tree(rig.code.parent)) == (status, True, []), text
    assert await rig.specialize(order(oci(registry, "app:good", subPath="/app/"))) == (200, "")
    assert tree(rig.code) == ["main.py"]


@pytest.mark.parametrize(
    ("change", "status"),
    [({}, 200), ({"imagePullSecrets": []}, 404), ({"subPath": "lib"}, 404), ({"digest": ""}, 404)],
)
async def test_a_staged_image_is_hidden_and_serves_only_the_same_request(rig, registry, change, status):
    digest = await registry.push("app:v1", layer({"lib/a": bytes(50_000)}))
    fields = {"digest": digest, "imagePullSecrets": [{"name": "pull"}]}
    await rig.start(staging=True)
    assert await rig.stage(oci(registry, "app:v1", **fields), budget=50_000) == 413
    assert not rig.scratch
    assert await rig.stage(oci(registry, "app:v1", **fields)) == 200
    assert tree(rig.code.parent) == []
    (rig.root / "registry/images").rename(rig.root / "registry/away")  # so that a new pull fails
    assert (await rig.specialize(order(oci(registry, "app:v1", **fields | change))))[0] == status
    loaded = ["deployarchive", "deployarchive/lib", "deployarchive/lib/a"]
    assert tree(rig.code.parent) == (loaded if status == 200 else [])


async def test_memory_does_not_grow_with_the_entries_or_the_size_of_an_image(rig, registry):
    headers = (tarfile.TarInfo(f"{number:099}").tobuf() for number in range(30_000))
    large = gzip.decompress(layer({"large": bytes(100_000_000)}))
    await registry.push("app:large", zstd.compress(large), gzip.compress(b"".join(headers), 1))
    await registry.push("app:small", layer({"a": b""}))
    await rig.start(**MANY)
    assert await rig.specialize(order(oci(registry, "app:small"))) == (200, "")
    before = rig.megabytes("VmHWM")
    assert await rig.specialize(order(oci(registry, "app:large"))) == (200, "")
    assert sum(1 for _ in rig.code.iterdir()) == 30_001
    assert rig.megabytes("VmHWM") - before < 8


async def test_a_layer_that_is_a_plain_file_is_named(rig, registry):
    await registry.push("app:v1", b"def main(): pass", title="main.py")
    await rig.start()
    status, cause = await rig.specialize(order(oci(registry, "app:v1")))
    assert status == 422 and "the single file 'main.py'" in cause
