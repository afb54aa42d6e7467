"""Stands in for a router's metrics. Start a controller with its `flag`, and `count` each call."""

from collections import Counter
from typing import Self

from aiohttp import web

from hack.local.listener import Listener
from hack.process import free_port
from shared.wire import Json


class RouterMetrics:
    def __init__(self) -> None:
        self._port = free_port()
        self._listener = Listener(self._scrape)
        self._calls: Counter[str] = Counter()  # by labels
        self.flag = f"--router-metrics-port={self._port}"

    async def __aenter__(self) -> Self:
        await self._listener.open("127.0.0.1", self._port)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._listener.close()

    def count(self, function: Json, status: int) -> None:
        name, namespace = function["metadata"]["name"], function["metadata"]["namespace"]
        self._calls[f'code="{status}",function_name="{name}",function_namespace="{namespace}",path="/"'] += 1

    async def _scrape(self, request: web.BaseRequest) -> web.Response:
        lines = (
            f"fission_function_calls_total{{{labels}}} {calls}\n" for labels, calls in self._calls.items()
        )
        return web.Response(text="".join(lines))
