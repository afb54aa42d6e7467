"""Keeps a server from running out of files: it sheds calls by name first, and closes silent connections.

A new socket gets the lowest descriptor that is free, so its number says how many files are open.
"""

import asyncio
import resource
import time

from aiohttp import web
from aiohttp.typedefs import Handler

SILENCE = 10.0  # seconds that a new connection gets to send a request; 1 while files are short
IDLE = 120.0  # between two requests. Go's clients give a connection up after 90 s, and should be first.

# Shares of the file limit. The other half is kept because each call may need a connection to somebody else.
CLOSE_FROM = 0.4  # a connection ends with its first answer
SHED_FROM = 0.5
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

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.protocol in self._spoken:
            return await handler(request)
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

    async def close_silent(self, server: web.Server) -> None:
        silent: dict[web.RequestHandler, float] = {}  # since when
        while True:
            await asyncio.sleep(1)
            now, connections = time.monotonic(), set(server.connections)
            self._spoken &= connections
            silent = {connection: silent.get(connection, now) for connection in connections - self._spoken}
            for connection, since in silent.items():
                if now - since >= (SILENCE if _share_of_files(connection) < SHED_FROM else 1):
                    connection.force_close()
