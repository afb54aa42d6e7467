"""The tar reader against `tarfile`, on random tars, whole and damaged."""

import gzip
import io
import random
import tarfile

import pytest

from fetcher.oci import tars
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.tree import Damaged, Quota
from shared.errors import Refusal

KINDS = [tarfile.REGTYPE] * 3 + [tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]


def random_tar(chance, sizes):
    def name():
        return "/".join(chance.choices(["a", "é", "b =\n", "\udcff", "n" * 90], k=chance.randint(1, 4)))

    buffer, layout = io.BytesIO(), chance.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    with tarfile.open(fileobj=buffer, mode="w", format=layout, pax_headers={"comment": "for all"}) as tar:
        for _ in range(chance.randint(1, 8)):
            info = tarfile.TarInfo(name())
            info.type, info.mode = chance.choice(KINDS), chance.randrange(0o7777)
            info.linkname = name() if info.issym() or info.islnk() else ""
            info.size = chance.choice(sizes) if info.isreg() else 0
            info.pax_headers = chance.choice([{}, {"size": str(info.size), "SCHILY.xattr.a": "9 path=b\n"}])
            tar.addfile(info, io.BytesIO(chance.randbytes(info.size)))
    return buffer.getvalue()


def facts(entry, content):
    return entry.name.rstrip("/"), entry.type, entry.mode, entry.linkname, content


def ours(layer, read=b"".join):
    entries = tars.entries(Scope(60), io.BytesIO(layer), Quota(Settings(), "it"))
    return [facts(entry, read(content)) for entry, content in entries]


def theirs(layer):
    with tarfile.open(fileobj=io.BytesIO(layer), mode="r:") as tar:
        return [facts(entry, tar.extractfile(entry).read() if entry.isreg() else b"") for entry in tar]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_tar_reads_as_with_tarfile_also_if_contents_are_skipped(seed):
    chance = random.Random(seed)
    plain = random_tar(chance, [0, 1, 511, 512, 513, tars.CHUNK - 1, tars.CHUNK, tars.CHUNK + 1])
    layer = chance.choice([bytes, gzip.compress, tars.zstd.compress])(plain)
    assert ours(layer) == theirs(plain)
    assert ours(layer, lambda _: b"") == [(*entry[:-1], b"") for entry in theirs(plain)]


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_tar_is_refused_or_reads_as_with_tarfile_or_as_it_was(seed):
    chance = random.Random(seed)
    whole, refused = random_tar(chance, [0, 30]), 0
    used = len(whole.rstrip(b"\0"))
    for _ in range(200):
        layer, at = bytearray(whole), chance.randrange(used)
        layer[at : at + chance.choice([1, 1, 1, 0, 512, used])] = chance.choice([b"\0", b"9", b"\xff"])
        try:
            found = ours(layer)
        except (Damaged, Refusal):
            refused += 1
        else:
            assert found == theirs(whole) or found == theirs(layer)
    assert 0 < refused < 200
