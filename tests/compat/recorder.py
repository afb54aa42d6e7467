"""A proxy that keeps what passes through it, and writes that down as fixtures when asked."""

import json
import os
from dataclasses import asdict, dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from hack import ROOT
from hack.node.configuration import ADDRESS
from hack.process import free_port

HOP_BY_HOP = ("Connection", "Content-Length", "Transfer-Encoding")


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict[str, str]
    body: str
    status: int = 0
    reply: str = ""


class Recorder:
    """Without a `target`, a request goes on to its own Host."""

    def __init__(self, target=""):
        self.target = target
        self.port = free_port()
        self.url = f"http://{ADDRESS}:{self.port}"
        self.exchanges = []

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        self._runner = web.ServerRunner(web.Server(self._pass, handler_cancellation=True), shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, ADDRESS, self.port).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    def seen(self, route, about=""):
        """The answered requests to a route whose bodies hold that text."""
        return [x for x in self.exchanges if x.status and route in x.path and about in x.body]

    async def _pass(self, request):
        body = await request.read()
        headers = {name: value for name, value in request.headers.items() if name not in HOP_BY_HOP}
        exchange = Exchange(request.method, request.raw_path, headers, body.decode())
        self.exchanges.append(exchange)
        url = URL(f"http://{self.target or request.host}{request.raw_path}", encoded=True)
        try:
            async with self._session.request(request.method, url, data=body, headers=headers) as reply:
                answer = await reply.read()
        except aiohttp.ClientError:
            exchange.status = 502
            return web.Response(status=502)
        exchange.status, exchange.reply = reply.status, answer[:200].decode(errors="replace")
        kept = {name: value for name, value in reply.headers.items() if name not in HOP_BY_HOP}
        return web.Response(status=reply.status, body=answer, headers=kept)


def keep(release, name, items):
    """With FISSION_RECORD set, replaces tests/fixtures/fission/TAG/NAME.json."""
    if os.environ.get("FISSION_RECORD"):
        file = ROOT / "tests/fixtures/fission" / release.tag / f"{name}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(items, indent=1, default=asdict) + "\n")
