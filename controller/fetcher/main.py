"""`warmpool fetcher`."""

import asyncio
import gc
import os
from collections.abc import Sequence

import aiohttp

from controller.fetcher.server import Server
from controller.fetcher.settings import Settings
from shared import serving, settings, tracing


def main(argv: Sequence[str]) -> int:
    config = settings.load(Settings, "fetcher", argv)
    tracing.configure("warmpool-fetcher")
    os.umask(0o022)  # the runtime may be another user

    async def serve(stop: asyncio.Event) -> None:
        timeout = aiohttp.ClientTimeout(total=None)  # each call has its own deadline
        async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
            app = Server(config, session, stop).app()
            gc.freeze()  # a collection during the one load would walk every imported module
            async with serving.listen(app, config.host, config.port, drain=2):
                await stop.wait()

    return serving.run(config, serve)
