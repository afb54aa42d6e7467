"""The runtime container, as the fetcher sees it: a port that opens, and a call that loads."""

import asyncio
import contextlib
import time
from pathlib import Path

import aiohttp
import orjson
from yarl import URL

from controller.fetcher import retry
from controller.fetcher.order import Order
from controller.fetcher.settings import Settings
from shared import serving, tracing
from shared.errors import Refusal

PROBE_PERIOD = 1.0  # a probe waits this long for the runtime, so the pod is ready without a next one
RETRY_EVERY = 0.02
MAX_ERROR_TEXT = 4096
RESERVED = (401, 409, 502, 503)  # our caller would take these for the fetcher's own


class Runtime:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self._settings = settings
        self._session = session
        self._seen = False
        base = URL(f"http://{serving.host_port(settings.runtime_host, settings.runtime_port)}")
        self._v1, self._v2 = base / "specialize", base / "v2/specialize"

    async def started(self) -> bool:
        """Stays true once it is: a function that is too busy to accept must not make its pod unready."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PROBE_PERIOD):
                while not self._seen:
                    try:
                        _, writer = await asyncio.open_connection(self._v1.host, self._v1.port)
                    except OSError:
                        await asyncio.sleep(RETRY_EVERY)
                    else:
                        writer.close()
                        self._seen = True
        return self._seen

    async def load(self, order: Order, path: Path) -> None:
        """Only a failure to connect is retried: most runtimes refuse a second load."""
        if order.version >= 2:
            url, kind, body = (
                self._v2,
                "application/json",
                orjson.dumps({"filepath": str(path), **order.load}),
            )
        else:
            url, kind, body = self._v1, "text/plain", b""
        headers = {"Content-Type": kind, "Connection": "close", **tracing.headers()}
        deadline = time.monotonic() + self._settings.runtime_timeout
        while True:
            try:
                async with self._session.post(
                    url, data=body, headers=headers, allow_redirects=False
                ) as reply:
                    if reply.status >= 300:
                        raise await _refusal(reply)
                    return
            except aiohttp.ClientConnectorError as error:
                if time.monotonic() > deadline:
                    raise Refusal(503, f"cannot reach the runtime: {retry.cause(error)}") from None
            except aiohttp.ClientError as error:
                raise Refusal(500, f"the runtime broke off while loading: {retry.cause(error)}") from None
            await asyncio.sleep(RETRY_EVERY)


async def _refusal(reply: aiohttp.ClientResponse) -> Refusal:
    try:
        text = await reply.content.readexactly(MAX_ERROR_TEXT)
    except asyncio.IncompleteReadError as short:
        text = short.partial
    status = 500 if reply.status in RESERVED or reply.status < 400 else reply.status
    return Refusal(status, f"the runtime answered {reply.status}: {text.decode(errors='replace').strip()}")
