import threading

import pytest

from fetcher import forks, tree, unzip
from fetcher.bundle import Bundle
from fetcher.scope import Scope
from fetcher.settings import Settings
from tests.unit.fetcher.rig import Rig


@pytest.fixture
async def rig(tmp_path):
    async with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks bytes into a new folder, and spreads even a small zip over four processes."""
    monkeypatch.setattr(forks, "spare_cores", lambda _: threading.Semaphore(3))
    monkeypatch.setattr(unzip, "BATCH", 4 * tree.BLOCK)

    def unpack(content, name="out", bundle=None, **limits):
        bundle = bundle or Bundle(Settings(**limits), tmp_path / "zip")
        bundle.folder = tmp_path / name
        bundle.file.write_bytes(content)
        with bundle.file.open("rb") as file:
            unzip.unzip(Scope(60), file.fileno(), bundle)
        return bundle.folder

    return unpack
