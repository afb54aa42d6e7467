"""Requests that need no signature keep no place from a load, and end with their callers."""

import asyncio
import contextlib
from pathlib import Path

import pytest

from hack.waiting import eventually
from tests.unit.fetcher.rig import literal, order

CODE = literal(b"code")


@pytest.fixture
async def ask(rig):
    """Sends a request to a loaded pod with room for 64 orders, and stays connected."""
    await rig.start(files=128, WARMPOOL_MULTIPLE_FUNCTIONS="true", FISSION_FETCHER_KEY="00")
    assert await rig.specialize(order(CODE), b"\0") == (200, "")
    with contextlib.ExitStack() as connections:

        async def ask(line, source="127.0.0.1"):
            reader, writer = await asyncio.open_connection("127.0.0.1", rig.port, local_addr=(source, 0))
            connections.callback(writer.close)
            writer.write(f"{line} HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n".encode())
            await rig.get("/healthz")  # so that it has been heard
            return reader, writer

        yield ask


@pytest.mark.parametrize(
    "line", ["GET /prestop/3600", "HEAD /prestop/3600", "GET /wsevent/end", "POST /nowhere"]
)
async def test_a_flood_shuts_out_no_load_and_no_hook_of_another_caller(rig, ask, line):
    hooks = [await ask("GET /prestop/3600")]
    for _ in range(100):
        await ask(line, "127.0.0.9")
    hooks.append(await ask("GET /prestop/3600"))
    assert await rig.specialize(order(CODE), b"\0") == (200, "")
    await rig.stop()
    for reader, _ in hooks:
        assert (await reader.read()).startswith(b"HTTP/1.1 200 ")


async def test_a_wait_ends_when_its_caller_leaves(rig, ask):
    def threads():
        return len(list(Path(f"/proc/{rig.process.pid}/task").iterdir()))

    callers = [await ask("GET /prestop/3600") for _ in range(10)]
    assert threads() > 10
    for _, writer in callers:
        writer.close()
    await eventually(lambda: threads() == 2)  # the main one, and the listener's


async def test_a_probe_does_not_wait_for_the_runtime_after_its_caller_has_left(rig):
    await rig.start(peer=False)
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(b"GET /readiness-healthz HTTP/1.1\r\nHost: a\r\n\r\n")
    writer.write_eof()
    assert (await reader.read()).startswith(b"HTTP/1.1 408 ")
    writer.close()
