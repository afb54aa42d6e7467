"""The author's containers share the pod's volumes, and put links into them before and during a load."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import stat

import pytest

from fetcher import forks
from fetcher.cluster import Cluster
from fetcher.loader import Loader
from fetcher.runtime import Runtime
from fetcher.scope import Scope
from fetcher.settings import Settings
from hack.registry import digest_of, layer
from shared.errors import Refusal
from shared.protocol import Load
from tests.unit.fetcher.rig import literal, order, tree, zipped

FILES = {"d/e/a": b"1", "b": b"2", "d/e/c": b"3", "d/f": b"4"}


@pytest.fixture
def outside(tmp_path):
    """The fetcher's own files. Each test ends by checking that they are as they were."""
    (folder := tmp_path / "outside").joinpath("e").mkdir(parents=True)
    for name in ("token", "key", "f", "e/a"):
        (folder / name).write_bytes(zipped(("stolen", "")))
        (folder / name).chmod(0o600)

    def state():
        return {
            path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
        }

    before = state()
    yield folder
    assert state() == before


@pytest.fixture
async def load(rig, monkeypatch):
    await rig.start_peer()
    monkeypatch.setattr(forks, "cores", lambda _: 1)
    monkeypatch.setattr(Cluster, "secret", lambda *_: {"key": b"new"})
    monkeypatch.setattr(Cluster, "config_map", lambda *_: {"key": b"new"})
    settings = Settings(root=str(rig.root), runtime_port=rig.peer_port, multiple_functions=True)
    loader = Loader(settings, Cluster(settings), Runtime(settings))

    async def load(body, scope=Scope):
        await asyncio.to_thread(loader.obey, Load.read(json.dumps(body)), scope, "127.0.0.1")

    return load


@pytest.mark.parametrize("link", ["default", "default/a"])
@pytest.mark.parametrize(("volume", "key"), [("secrets", "secretList"), ("configs", "configMapList")])
async def test_a_link_in_place_of_an_objects_folder_is_refused(rig, load, outside, volume, key, link):
    (path := rig.root / volume / link).parent.mkdir(parents=True)
    path.symlink_to(outside)
    with pytest.raises(Refusal, match=f"/{volume}/default/a: a link or a file is in the way"):
        await load(order(literal(b"code"), **{key: [{"name": "a"}]}))


async def test_a_link_in_place_of_a_key_or_of_the_code_is_replaced(rig, load, outside):
    (folder := rig.root / "secrets/default/a").mkdir(parents=True)
    (folder / "key").symlink_to(outside / "key")
    for link in (folder / "stale", rig.code, rig.code.with_suffix(".tmp")):
        link.symlink_to(outside)
    await load(order(literal(zipped(("a", ""))), secretList=[{"name": "a"}]))
    assert (tree(folder), (folder / "key").read_bytes(), tree(rig.code)) == (["key"], b"new", ["a"])


@pytest.mark.parametrize("kind", ["zip", "image"])
async def test_no_link_is_followed_whenever_it_takes_the_place_of_a_file_or_folder(rig, load, outside, kind):
    """At each of the load's steps in turn, links replace all that lies at one depth."""
    layers = [layer(FILES), layer({"d/e/.wh.a": b"", "d/f": b"5"})]
    manifest = json.dumps({"layers": [{"digest": digest_of(item), "size": len(item)} for item in layers]})
    archive, replies = {
        "zip": ({"url": rig.peer}, [zipped(*FILES.items(), ("link", "d/f", stat.S_IFLNK))]),
        "image": ({"oci": {"image": f"127.0.0.1:{rig.peer_port}/a"}}, [b"", manifest.encode(), *layers]),
    }[kind]
    swaps = 0

    class Meddling(Scope):
        def check(self):
            nonlocal swaps
            if next(steps) == moment:
                for path in list(rig.code.parent.glob(".fetcher*" + below)):
                    is_folder = path.is_dir()
                    shutil.rmtree(path) if is_folder else path.unlink()
                    path.symlink_to(outside if is_folder else outside / "token")
                    swaps += 1

    for below in ("", "/*", "/*/*"):  # noqa: B007 - `Meddling` reads it
        for moment in itertools.count():
            steps, rig.replies = itertools.count(), list(replies)
            with contextlib.suppress(Refusal, OSError):
                await load(order(archive), Meddling)
            assert not [names for *_, names in os.walk(rig.code.parent) if "stolen" in names]
            if next(steps) <= moment:
                break
    assert swaps > 20
    assert (rig.code / "d/e/c").read_bytes() == b"3"  # the last load was left in peace
