"""The baselines for throughput: aiohttp, uvloop and orjson, parsing each body and doing nothing else."""

import contextlib
import ssl
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import orjson
import uvloop
from aiohttp import web

from hack.process import Process, free_port


@contextlib.asynccontextmanager
async def running(folder: Path, *certificate_and_key: Path) -> AsyncIterator[tuple[str, int]]:
    """Its URL and process id."""
    port = free_port()
    command = [sys.executable, "-u", "-m", "hack.bench.bare", str(port), *map(str, certificate_and_key)]
    process = await Process.start(command, folder / f"bare-{port}.log")

    async def listening() -> bool:
        return "Running on" in process.logs

    try:
        await process.until(listening)
        yield f"http{'s' if certificate_and_key else ''}://127.0.0.1:{port}", process.pid
    finally:
        await process.kill()


async def _get(request: web.Request) -> web.Response:
    orjson.loads(await request.read())
    return web.Response(body=b"10.244.1.17:8888", content_type="text/plain")


async def _untap(request: web.Request) -> web.Response:
    orjson.loads(await request.read())
    return web.Response()


async def _mutate(request: web.Request) -> web.Response:
    review = orjson.loads(await request.read())
    response = {"uid": review["request"]["uid"], "allowed": True}
    reply = {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}
    answer = web.Response(body=orjson.dumps(reply), content_type="application/json")
    answer.force_close()  # as the webhook does
    return answer


def _main(port: str, certificate: str = "", key: str = "") -> None:
    tls = None
    if certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
    app = web.Application()
    app.router.add_post("/v2/getServiceForFunction", _get)
    app.router.add_post("/v2/unTapService", _untap)
    app.router.add_post("/mutate", _mutate)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(port), ssl_context=tls, access_log=None, loop=loop)


if __name__ == "__main__":
    _main(*sys.argv[1:])
