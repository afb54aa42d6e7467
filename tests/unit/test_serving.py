"""A server that stops while a caller connects, on the event loop that the programs use."""

import asyncio
import contextlib
import socket

import uvloop
from aiohttp import web

from hack.process import free_port
from shared import serving


async def stop_after(turns):
    """Stops so many turns of the loop after a request was sent. Says if it was handled, and if answered."""
    handled = []

    async def handle(request):
        handled.append(request)
        return web.Response()

    app, port, reply = web.Application(), free_port(), b""
    app.router.add_get("/", handle)
    with socket.socket() as caller:
        async with serving.listen(app, "127.0.0.1", port):
            caller.connect(("127.0.0.1", port))
            caller.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
            for _ in range(turns):
                await asyncio.sleep(0)
        caller.settimeout(5)
        with contextlib.suppress(ConnectionResetError):
            reply = await asyncio.to_thread(caller.recv, 1024)
    return bool(handled), reply.startswith(b"HTTP/1.1 200")


def test_a_request_that_meets_the_stop_is_answered_or_not_handled_at_all():
    outcomes = {uvloop.run(stop_after(turns)) for turns in range(20)}

    assert outcomes == {(False, False), (True, True)}
