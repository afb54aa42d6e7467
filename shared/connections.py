"""Keeps a server from running out of files: it sheds calls by name first, and closes silent connections.

A new socket gets the lowest descriptor that is free, so its number says how many files are open.
"""

import asyncio
import contextlib
import resource
import socket
import ssl
import time
from collections.abc import Awaitable, Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

SILENCE = 10.0  # seconds that a new connection gets to send a request; 1 while files are short
IDLE = 120.0  # between two requests. Go's clients give a connection up after 90 s, and should be first.

# Shares of the file limit. The other half is kept because each call may need a connection to somebody else.
CLOSE_FROM = 0.4  # a connection ends with its first answer
SHED_FROM = 0.5
SLOW_FROM = 0.6  # a burst waits in the kernel's backlog, so that shedding keeps up with it
SLOW_ACCEPT = 0.01
PROBES = ("/healthz", "/readyz", "/metrics")


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def waiting_places(wanted: int) -> int:
    """So many waiting calls leave files for the others, and are refused before anyone is shed."""
    return min(wanted, file_limit() // 3)


def _share_of_files(connection: web.RequestHandler) -> float:
    opened = connection.transport and connection.transport.get_extra_info("socket")
    return int(opened.fileno()) / file_limit() if opened else 0


class Guard:
    def __init__(self) -> None:
        self._spoken: set[web.RequestHandler] = set()
        self._connecting: set[asyncio.Task[None]] = set()

    def admit(self, handler: Handler, request: web.Request) -> Awaitable[web.StreamResponse]:
        """It goes around the whole application, since a middleware would slow down every request."""
        return handler(request) if request.protocol in self._spoken else self._admit_first(handler, request)

    async def _admit_first(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        self._spoken.add(request.protocol)
        used = _share_of_files(request.protocol)
        response: web.StreamResponse
        if used < SHED_FROM or request.path in PROBES:
            response = await handler(request)
        else:
            text = f"too many connections for the limit of {file_limit()} open files\n"
            headers = {"Retry-After": "1", "X-Content-Type-Options": "nosniff"}
            response = web.Response(status=503, text=text, headers=headers)
        if used >= CLOSE_FROM:
            response.force_close()
        return response

    async def serve(
        self, server: web.Server, ports: Sequence[socket.socket], tls: ssl.SSLContext | None
    ) -> None:
        async with asyncio.TaskGroup() as tasks:
            for port in ports:
                tasks.create_task(self._accept(server, port, tls))
            await self._close_silent(server)

    async def _accept(self, server: web.Server, port: socket.socket, tls: ssl.SSLContext | None) -> None:
        port.setblocking(False)
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(port)
            except OSError:  # out of files all the same, or the caller has left
                await asyncio.sleep(SLOW_ACCEPT)
                continue
            # This task must outlive a stop. If it were cancelled, uvloop would close the socket without
            # telling aiohttp, which would then handle the request and have no way to answer it.
            connecting = asyncio.create_task(_connect(server, accepted, tls))
            self._connecting.add(connecting)
            connecting.add_done_callback(self._connecting.discard)
            if accepted.fileno() >= SLOW_FROM * file_limit():
                await asyncio.sleep(SLOW_ACCEPT)

    async def _close_silent(self, server: web.Server) -> None:
        silent: dict[web.RequestHandler, float] = {}  # since when
        while True:
            await asyncio.sleep(1)
            now, connections = time.monotonic(), set(server.connections)
            self._spoken &= connections
            silent = {connection: silent.get(connection, now) for connection in connections - self._spoken}
            for connection, since in silent.items():
                if now - since >= (SILENCE if _share_of_files(connection) < SHED_FROM else 1):
                    connection.force_close()


async def _connect(server: web.Server, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
    with contextlib.suppress(OSError):  # the caller has left, or speaks no TLS
        await asyncio.get_running_loop().connect_accepted_socket(
            server, accepted, ssl=tls, ssl_handshake_timeout=SILENCE if tls else None
        )
