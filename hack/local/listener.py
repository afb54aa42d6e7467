"""A cheap HTTP server that ends as a killed process does: connections are reset, and no task is left."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web


class Listener:
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self._handler = handler
        self._http = web.Server(self._handle, access_log=None)
        self._server: asyncio.Server | None = None
        self._handling: set[asyncio.Task[Any]] = set()

    async def open(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
        if not self._server:
            # In two steps, since a cancelled `create_server` that has begun to serve keeps the port for good.
            self._server = await asyncio.get_running_loop().create_server(
                self._http, host, port, ssl=tls, backlog=1024, start_serving=False
            )
            await self._server.start_serving()

    def stop_accepting(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    async def close(self) -> None:
        self.stop_accepting()
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()
        for task in self._handling:
            task.cancel()
        await asyncio.gather(*self._handling, return_exceptions=True)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._handling.add(task)
        try:
            return await self._handler(request)
        except ConnectionError:
            return drop(request)
        finally:
            self._handling.discard(task)


def drop(request: web.BaseRequest) -> web.Response:
    """Ends the connection. The response that it returns is never sent."""
    if request.transport:
        request.transport.abort()
    return web.Response()


async def body_of(request: web.BaseRequest) -> bytes:
    """The body, of any size."""
    return await request.content.read()
