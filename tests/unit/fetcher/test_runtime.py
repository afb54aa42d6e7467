import asyncio

from fetcher import runtime
from fetcher.settings import Settings
from hack.process import free_port


async def test_a_probe_under_way_passes_once_the_runtime_listens(monkeypatch):
    monkeypatch.setattr(runtime, "PROBE_PERIOD", 60)
    port = free_port()
    probe = asyncio.create_task(asyncio.to_thread(runtime.Runtime(Settings(runtime_port=port)).started))
    done, _ = await asyncio.wait([probe], timeout=0.2)
    assert not done
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", port):
        assert await probe
