"""Runs a server until SIGTERM, and turns bad requests into plain-text answers."""

import asyncio
import contextlib
import functools
import signal
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import uvloop
from aiohttp import web

from shared import connections, logs
from shared.errors import Refusal
from shared.settings import ServerSettings
from shared.sockets import host_port, open_port
from shared.wire import Malformed

log = logs.Log(__name__)

BODY_TIMEOUT = 30


def run(settings: ServerSettings, serve: Callable[[asyncio.Event], Awaitable[None]]) -> int:
    """Calls `serve` with an event that is set on SIGTERM or SIGINT."""

    async def main() -> None:
        asyncio.get_running_loop().set_exception_handler(log_loop_error)
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await serve(stop)
        log.info("stopped")

    logs.configure(settings.log_level)
    uvloop.run(main())
    return 0


def log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop goes on with a TLS connection that we have given up during its handshake, and then fails."""
    error = context.get("exception")
    if context["message"] == "Fatal error on SSL protocol" and "the handler is closed" in str(error):
        log.debug("a connection was given up", error=str(error))
    else:
        loop.default_exception_handler(context)


async def pause(seconds: float, *, until: asyncio.Event) -> None:
    """Sleeps, and wakes early if the event is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await until.wait()


@contextlib.asynccontextmanager
async def listen(
    app: web.Application,
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None = None,
    drain: float = 5,
) -> AsyncIterator[None]:
    """Serves `app`. A handler is cancelled when its caller leaves, and gets `drain` seconds at the end."""
    ports, guard = open_port(host, port), connections.Guard()
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=drain,
        auto_decompress=False,
        keepalive_timeout=connections.IDLE,
    )
    await runner.setup()
    assert runner.server
    runner.server.request_handler = functools.partial(guard.admit, runner.server.request_handler)
    accepting = asyncio.create_task(guard.serve(runner.server, ports, tls))
    accepting.add_done_callback(_stop_if_crashed)
    try:
        log.info("listening", address=host_port(host, port))
        yield
    finally:
        accepting.cancel()
        await asyncio.wait([accepting])
        for opened in ports:
            opened.close()
        await runner.cleanup()


def _stop_if_crashed(task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        log.warning("cannot accept connections any more", error=repr(task.exception()))
        signal.raise_signal(signal.SIGTERM)


def refusal_response(error: Refusal | Malformed) -> web.Response:
    refusal = error if isinstance(error, Refusal) else Refusal(400, str(error))
    headers = {"X-Content-Type-Options": "nosniff"}
    if refusal.retry_after:
        headers["Retry-After"] = str(refusal.retry_after)
    return web.Response(status=refusal.status, text=f"{refusal}\n", headers=headers)


async def read_body(request: web.Request) -> bytes:
    """The body, within the application's `client_max_size`. A declared excess is refused unread."""
    limit = request.client_max_size
    try:
        if (request.content_length or 0) <= limit:
            if request.content.is_eof():  # all here already: spare the timer
                return await request.read()
            async with asyncio.timeout(BODY_TIMEOUT):
                return await request.read()
    except TimeoutError:
        raise Refusal(408, f"the body did not arrive within {BODY_TIMEOUT} s") from None
    except web.HTTPRequestEntityTooLarge:
        pass
    raise Refusal(413, f"the body is larger than the limit of {limit} bytes")


async def ok(request: web.Request) -> web.Response:
    return web.Response()
