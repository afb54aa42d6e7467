"""A server that stops while a caller connects, on the event loop that the programs use."""

import asyncio
import contextlib
import socket
import ssl
import time

import pytest
import uvloop
from aiohttp import web

from controller.certificates.issuing import issue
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


async def give_up_during_the_handshake(served, handler, turns):
    """The server's reply and the caller's timeout come in one turn of the loop, as after a freeze."""
    loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
    loop.set_exception_handler(handler)
    calling = ssl.create_default_context(cafile=served.with_name("ca.pem"))
    (serving_tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(served)
    theirs.setblocking(False)
    with serving_tls.wrap_socket(theirs, server_side=True, do_handshake_on_connect=False) as server:
        connecting = asyncio.create_task(
            loop.create_connection(asyncio.Protocol, sock=ours, ssl=calling, server_hostname="localhost")
        )
        for _ in range(turns):
            await asyncio.sleep(0)
        connecting.cancel()
        with contextlib.suppress(ssl.SSLError):
            server.do_handshake()
        await asyncio.gather(connecting, return_exceptions=True)
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("handler", [None, serving.log_loop_error])
def test_a_tls_connection_that_is_given_up_logs_no_error(tmp_path, caplog, handler):
    material = issue("localhost", 3600, int(time.time()))
    (tmp_path / "ca.pem").write_bytes(material.authorities)
    (served := tmp_path / "pair.pem").write_bytes(material.certificate + material.key)
    for turns in range(1, 5):
        uvloop.run(give_up_during_the_handshake(served, handler, turns))
    assert ("Fatal error on SSL protocol" in caplog.text) is (handler is None)
