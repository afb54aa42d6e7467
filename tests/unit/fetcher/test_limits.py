"""The limits count all that an archive or an image makes, whatever it declares."""

import gzip
import json
import stat
import tarfile

import pytest

from hack.registry import digest_of
from tests.unit.fetcher.rig import entry, literal, order, symlink, tree, zipped

ENTRIES, BYTES = {"WARMPOOL_MAX_ARCHIVE_ENTRIES": 100}, {"WARMPOOL_MAX_UNPACKED_BYTES": 100_000}
NAMES = [str(number) for number in range(50)]


@pytest.mark.parametrize(
    ("limit", "entries"),
    [
        pytest.param(ENTRIES, [("d/" * 100 + "a", "")], id="implied folders"),
        pytest.param(BYTES, [("d/" * 50 + "a", "")], id="their blocks"),
        pytest.param(BYTES, [(name, "x") for name in NAMES], id="small files"),
        pytest.param(BYTES, [(name, "x" * 99, stat.S_IFLNK) for name in NAMES], id="links"),
        pytest.param(BYTES, [(name * 100, bytes(4096)) for name in NAMES[:24]], id="long names"),
    ],
)
async def test_a_zip_is_refused_for(rig, limit, entries):
    await rig.start(**limit)
    status, text = await rig.specialize(order(literal(zipped(*entries))))
    assert (status, "limit of 100" in text, tree(rig.code.parent)) == (413, True, [])


def test_a_folder_counts_once_however_the_entries_are_ordered(unpack):
    content = zipped(("a/", ""), *((f"{'ab'[n % 2]}/c/{n}", "") for n in range(10)))
    assert len(tree(unpack(content, max_archive_entries=14))) == 14


def pax(records):
    return entry("header", records, type=tarfile.XHDTYPE) + entry("app/a")


SPARSE = {"GNU.sparse.map": "0,0", "GNU.sparse.realsize": "9"}


@pytest.mark.parametrize(
    ("limit", "layers", "status", "cause"),
    [
        pytest.param(
            BYTES, [b"".join(entry(f"app/{n}", b"x") for n in NAMES)], 413, "limit", id="small files"
        ),
        pytest.param(BYTES, [b"".join(symlink(f"app/{n}", "a") for n in NAMES)], 413, "limit", id="links"),
        pytest.param(BYTES, [entry("elsewhere", bytes(10**6))], 413, "skipped", id="skipped bytes"),
        pytest.param(ENTRIES, [entry("elsewhere") * 500], 413, "skipped", id="skipped entries"),
        pytest.param(ENTRIES, [entry("app/.wh.a") * 500], 413, "skipped", id="whiteouts"),
        pytest.param(ENTRIES, [entry("app", type=tarfile.DIRTYPE) * 500], 413, "skipped", id="one folder"),
        pytest.param(ENTRIES, [pax(b"6 a=b\n" * 10_000) * 5], 413, "skipped", id="extended headers"),
        pytest.param({}, [pax(b"2 " * 2000 + b"=")], 422, "header is damaged", id="overlapping records"),
        pytest.param({}, [pax(b"1" * 4000)], 422, "header is damaged", id="a run of digits"),
        pytest.param({}, [entry("app/a", pax_headers=SPARSE)], 422, "sparse", id="a sparse map"),
        pytest.param({}, [entry("app/a", type=tarfile.GNUTYPE_SPARSE)], 422, "sparse", id="a sparse type"),
        pytest.param({}, [b""] * 500, 413, "limit of 500 layers", id="layers"),
        pytest.param({"WARMPOOL_MAX_ARCHIVE_BYTES": 500}, [b""] * 50, 413, "limit of 500", id="one layer"),
    ],
)
async def test_an_image_is_refused_for(rig, limit, layers, status, cause):
    blobs = [gzip.compress(layer, mtime=0) for layer in (entry("app/main"), *layers)]
    manifest = {"layers": [{"digest": digest_of(blob), "size": len(blob)} for blob in blobs]}
    rig.replies = [b"", json.dumps(manifest).encode(), *blobs]
    await rig.start(**limit)
    image = {"oci": {"image": f"127.0.0.1:{rig.peer_port}/a", "subPath": "app"}}
    found, text = await rig.specialize(order(image))
    assert (found, cause in text, tree(rig.code.parent)) == (status, True, []), text
