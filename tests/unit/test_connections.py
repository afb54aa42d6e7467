"""A server sheds calls by name before it runs out of files, and closes connections that say nothing."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from hack.process import free_port
from shared import connections, serving


@pytest.fixture
async def connect():
    async def connect(request=""):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        stack.callback(writer.close)
        writer.write(request.encode())
        return reader, writer

    app, port = web.Application(), free_port()
    app.router.add_get("/{path}", serving.ok)
    async with serving.listen(app, "127.0.0.1", port):
        with contextlib.ExitStack() as stack:
            yield connect


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: here\r\n\r\n"


async def test_short_of_files_it_sheds_new_callers_and_still_answers_probes_and_old_callers(
    connect, monkeypatch
):
    kept, writer = await connect(get("/call"))
    await kept.readuntil(b"\r\n\r\n")
    monkeypatch.setattr(connections, "file_limit", lambda: 8)
    shed = await (await connect(get("/call")))[0].read()
    assert b" 503 " in shed and b"Retry-After: 1" in shed and b"limit of 8 open files" in shed
    assert b" 200 " in await (await connect(get("/healthz")))[0].read()
    writer.write(get("/call").encode())
    assert b" 200 " in await kept.readline()


async def test_a_connection_without_a_whole_request_is_closed_and_one_that_has_spoken_is_not(
    connect, monkeypatch
):
    monkeypatch.setattr(connections, "SILENCE", 1)
    kept, writer = await connect(get("/call"))
    await kept.readuntil(b"\r\n\r\n")
    for reader, _ in (await connect(), await connect("GET /call HTTP/1.1\r\n")):
        assert await reader.read() == b""
    writer.write(get("/call").encode())
    assert b" 200 " in await kept.readline()
