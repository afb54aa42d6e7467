import threading

import pytest

from controller.fetcher import cores
from controller.fetcher.scope import Scope
from controller.fetcher.settings import Settings
from controller.fetcher.unzip import Unzipper
from tests.unit.fetcher.rig import Rig


@pytest.fixture
async def rig(tmp_path):
    async with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks bytes into a new folder, as on a machine with four cores."""
    monkeypatch.setattr(cores, "available", lambda _: 4)

    def unpack(content, name="out", **limits):
        (urgent := threading.Event()).set()
        (tmp_path / "zip").write_bytes(content)
        Unzipper(Settings(**limits)).unzip(
            Scope(60), tmp_path / "zip", tmp_path / name, lambda _: None, urgent
        )
        return tmp_path / name

    return unpack
