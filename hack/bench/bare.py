"""The baseline for warm calls: aiohttp, uvloop and orjson, parsing each body and doing nothing else."""

import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import orjson
import uvloop
from aiohttp import web

from hack.process import Process, free_port


@contextlib.asynccontextmanager
async def running(folder: Path) -> AsyncIterator[tuple[str, int]]:
    """Its URL and process id."""
    port = free_port()
    command = [sys.executable, "-u", "-m", "hack.bench.bare", str(port)]
    process = await Process.start(command, folder / f"bare-{port}.log")

    async def listening() -> bool:
        return "Running on" in process.logs

    try:
        await process.until(listening)
        yield f"http://127.0.0.1:{port}", process.pid
    finally:
        await process.kill()


async def _get(request: web.Request) -> web.Response:
    orjson.loads(await request.read())
    return web.Response(body=b"10.244.1.17:8888", content_type="text/plain")


async def _untap(request: web.Request) -> web.Response:
    orjson.loads(await request.read())
    return web.Response()


def _main(port: str) -> None:
    app = web.Application()
    app.router.add_post("/v2/getServiceForFunction", _get)
    app.router.add_post("/v2/unTapService", _untap)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None, loop=loop)


if __name__ == "__main__":
    _main(*sys.argv[1:])
