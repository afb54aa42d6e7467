import threading

import pytest

from fetcher import cores, unzip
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
    monkeypatch.setattr(cores, "available", lambda _: 4)
    monkeypatch.setattr(unzip, "BATCH", 4 * unzip.BLOCK)

    def unpack(content, name="out", **limits):
        (urgent := threading.Event()).set()
        (tmp_path / "zip").write_bytes(content)
        unzip.Unzipper(Settings(**limits)).unzip(
            Scope(60), tmp_path / "zip", tmp_path / name, lambda _: None, urgent
        )
        return tmp_path / name

    return unpack
