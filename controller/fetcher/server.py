"""The fetcher's routes, and who may call each."""

import asyncio
import gc
import socket
import time

import aiohttp
from aiohttp import web

from controller.fetcher.cluster import Cluster
from controller.fetcher.loader import Loader
from controller.fetcher.order import Order
from controller.fetcher.runtime import Runtime
from controller.fetcher.settings import Settings
from controller.fetcher.websockets import Reporter
from shared import labels, logs, serving, signing, tracing
from shared.errors import Refusal
from shared.wire import Malformed

log = logs.Log(__name__)

MAX_BODY = 4 * 1024 * 1024  # a literal is part of a Package, and the API server takes 3 MiB an object


async def serve(settings: Settings, sockets: list[socket.socket], stop: asyncio.Event) -> None:
    timeout = aiohttp.ClientTimeout(total=None)  # each call has its own deadline
    async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
        app = Server(settings, session, stop).app()
        gc.freeze()  # a collection during the one load would walk every imported module
        async with serving.listen(app, settings.host, settings.port, drain=2, sockets=sockets):
            await stop.wait()


class Server:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession, stop: asyncio.Event) -> None:
        cluster = Cluster(settings, session)
        self._settings = settings
        self._stop = stop
        self._keys = [key for key in (settings.fetcher_key, settings.fetcher_key_old) if key]
        self._runtime = Runtime(settings, session)
        self._loader = Loader(settings, cluster, self._runtime)
        self._reporter = Reporter(settings, cluster)

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY, middlewares=[serving.refusals])
        app.router.add_post("/specialize", self._specialize)
        app.router.add_get("/healthz", serving.ok)
        app.router.add_get("/readiness-healthz", self._ready)
        app.router.add_get(labels.PRESTOP_PATH + "/{seconds:[0-9]{1,10}}", self._prestop)
        app.router.add_get("/wsevent/{kind:start|end}", self._websocket, allow_head=False)
        app.on_cleanup.append(lambda _: self._reporter.close())
        return app

    async def _specialize(self, request: web.Request) -> web.Response:
        body = await serving.read_body(request)
        self._authenticate(request, body)
        with tracing.span("fetcher/specialize", request.headers):
            started = time.perf_counter()
            try:
                await self._loader.load(Order.parse(body, self._settings.pod_namespace))
            except (Refusal, Malformed) as error:
                log.warning("did not load a function", cause=str(error))
                raise
            seconds = round(time.perf_counter() - started, 4)
            asyncio.get_running_loop().call_soon(lambda: log.info("loaded a function", seconds=seconds))
        return web.Response()  # goes out before that line is written

    async def _ready(self, request: web.Request) -> web.Response:
        if not await self._runtime.started():
            raise Refusal(503, "the runtime's port is not open yet")
        return web.Response()

    async def _prestop(self, request: web.Request) -> web.Response:
        """Keeps both containers running while a function may be at work, less a moment to exit in."""
        if self._loader.used:
            grace = int(request.match_info["seconds"])
            await serving.pause(grace - min(2, grace / 10), until=self._stop)
        return web.Response()

    async def _websocket(self, request: web.Request) -> web.Response:
        sockname = request.get_extra_info("sockname")
        if not from_own_pod(request.remote, sockname[0] if sockname else None):
            self._authenticate(request, await serving.read_body(request))
        await self._reporter.report(request.match_info["kind"])
        return web.Response()

    def _authenticate(self, request: web.Request, body: bytes) -> None:
        if self._settings.fetcher_key and not signing.verify(
            self._keys, request.method, request.raw_path, body, request.headers, time.time()
        ):
            raise web.HTTPUnauthorized(text="")


def from_own_pod(remote: str | None, local: str | None) -> bool:
    """Not all of loopback: an Istio sidecar delivers outside calls from 127.0.0.6 or ::6."""
    return remote is not None and remote in ("127.0.0.1", "::1", local)
