"""A small Python runtime that speaks Fission's runtime protocol.

A function is `def main()` or `def main(request)`, plain or async. It returns text, bytes, an aiohttp
response, or anything else as JSON. For a websocket, it is async and its argument is the open socket.

| Variable           | Default   | Meaning                                                              |
|--------------------|-----------|----------------------------------------------------------------------|
| TIMEOUT            | 60        | Seconds without a websocket before the fetcher is told so            |
| MULTIPLE_FUNCTIONS | unset     | Take many functions, and pick by the X-Fission-Function-Uid header   |
| RUNTIME_HOST       | unset     | The pod's address, where pods share a network; else all of them      |
| USERFUNCVOL        | /userfunc | Where the fetcher puts code                                          |
"""

import asyncio
import importlib.machinery
import importlib.util
import inspect
import logging
import os
import sys
import uuid
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

Function = Callable[..., Any]

HOST = os.environ.get("RUNTIME_HOST")
FETCHER = f"http://{HOST or '127.0.0.1'}:8000"
log = logging.getLogger("runtime")


def load(path: Path, entry: str) -> Function:
    """`entry` is `module.func`. A bare name is looked up in `main`, and a single file is its own module."""
    module_name, _, name = entry.rpartition(".")
    if path.is_dir():
        sys.path.insert(0, str(path))
        stem = path.joinpath(*(module_name or "main").split("."))
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    # A name of its own lets two functions each have a `main` module.
    loader = importlib.machinery.SourceFileLoader(f"function_{uuid.uuid4().hex}", str(path))
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    function: Function = getattr(module, name or "main")
    if not callable(function):
        raise TypeError(f"{entry!r} is not a function")
    return function


async def call(function: Function, argument: object) -> object:
    arguments = [argument] if inspect.signature(function).parameters else []
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    return await asyncio.to_thread(function, *arguments)


class Activity:
    """Tells the fetcher of the first websocket, and of `timeout` seconds without one."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._open = 0
        self._changed = asyncio.Event()

    def __enter__(self) -> None:
        self._open += 1
        self._changed.set()

    def __exit__(self, *_: object) -> None:
        self._open -= 1
        self._changed.set()

    async def report(self) -> None:
        while True:
            await self._changed.wait()
            await self._tell("start")
            try:
                while True:
                    self._changed.clear()
                    await asyncio.wait_for(self._changed.wait(), None if self._open else self._timeout)
            except TimeoutError:
                await self._tell("end")

    async def _tell(self, event: str) -> None:
        url, timeout = f"{FETCHER}/wsevent/{event}", aiohttp.ClientTimeout(total=30)
        try:
            async with aiohttp.request("GET", url, timeout=timeout, raise_for_status=True):
                pass
        except (aiohttp.ClientError, TimeoutError) as error:
            log.warning("the fetcher did not take the %s event: %r", event, error)


class Runtime:
    def __init__(self, *, multiple: bool, activity: Activity) -> None:
        self._multiple = multiple
        self._activity = activity
        self._functions: dict[str, Function] = {}

    async def specialize_v1(self, request: web.Request) -> web.Response:
        return self._specialize(Path(os.environ.get("USERFUNCVOL", "/userfunc"), "user"), "", "")

    async def specialize_v2(self, request: web.Request) -> web.Response:
        try:
            body = await request.json()
            path, entry = Path(body["filepath"]), body.get("functionName") or ""
            uid = (body.get("FunctionMetadata") or {}).get("uid", "")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise web.HTTPBadRequest(text=f"not a load request: {error!r}") from None
        return self._specialize(path, entry, uid)

    def _specialize(self, path: Path, entry: str, uid: str) -> web.Response:
        if self._functions and not self._multiple:
            raise web.HTTPBadRequest(text="a function is loaded already")
        try:
            self._functions[uid if self._multiple else ""] = load(path, entry)
        except Exception as error:
            log.exception("cannot load the function")
            raise web.HTTPInternalServerError(text=f"cannot load the function: {error!r}") from None
        return web.Response()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        uid = request.headers.get("X-Fission-Function-Uid", "") if self._multiple else ""
        if not (function := self._functions.get(uid)):
            raise web.HTTPInternalServerError(text="that function is not loaded")

        socket = web.WebSocketResponse()
        if "Upgrade" in request.headers and socket.can_prepare(request):
            await socket.prepare(request)
            with self._activity:
                await call(function, socket)
            return socket

        match await call(function, request):
            case web.StreamResponse() as response:
                return response
            case str(text):
                return web.Response(text=text)
            case bytes(body):
                return web.Response(body=body)
            case value:
                return web.json_response(value)


async def healthz(request: web.Request) -> web.Response:
    return web.Response()


def main() -> None:
    activity = Activity(float(os.environ.get("TIMEOUT", "60")))
    runtime = Runtime(multiple=bool(os.environ.get("MULTIPLE_FUNCTIONS")), activity=activity)
    app = web.Application()
    app.router.add_get("/healthz", healthz)
    app.router.add_post("/specialize", runtime.specialize_v1)
    app.router.add_post("/v2/specialize", runtime.specialize_v2)
    app.router.add_route("*", "/{path:.*}", runtime.serve)

    async def reporting(app: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(activity.report())
        yield
        task.cancel()

    app.cleanup_ctx.append(reporting)
    web.run_app(app, host=HOST, port=8888, access_log=None, print=None, shutdown_timeout=5)


if __name__ == "__main__":
    main()
