"""Reads from the routers' metrics how calls end. Routers are whoever calls us."""

import asyncio
import ipaddress
import math
import re
from typing import NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError
from cachetools import TTLCache

from controller.core.events import health
from controller.core.function.calls import Counted
from controller.core.revision import Verdict
from controller.leader.context import Context
from controller.records import Key
from shared import logs
from shared.sockets import host_port
from shared.yielding import yielding

log = logs.Log(__name__)

EVERY = 2.0  # seconds between readings, at least
SECONDS_EACH = 0.005  # for each function that a reading has, unless one is on probation
TIMEOUT = 2.0
MOST_ROUTERS, FORGET = 256, 60.0  # seconds after its last call, since its address may pass to any pod
REMEMBERED = 86400.0  # seconds for which a quiet router's counts are, so that none is taken twice
MAX_BYTES, MOST_CALLS = 64 * 2**20, 2**40

_SERIES = re.compile(rb"fission_function_calls_total\{(.*)\} (\d\S*)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*+)"')


class Reading(NamedTuple):
    at: float
    counts: dict[Key, Counted]

    def add(self, key: Key, counted: Counted) -> None:
        self.counts[key] = self.counts.get(key, Counted()).plus(counted)


class Routers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._callers: dict[str, None] = {}  # since the last round
        self._routers: TTLCache[str, None] = TTLCache(MOST_ROUTERS, FORGET)
        self._readings: TTLCache[str, Reading] = TTLCache(MOST_ROUTERS, REMEMBERED)

    def note(self, caller: str) -> None:
        self._callers[caller] = None

    async def run(self) -> None:
        context, read_at = self._context, 0.0
        while True:
            await asyncio.sleep(EVERY)
            callers, self._callers = self._callers, {}
            if context.state.settings.router_metrics_port:
                self._routers.update(dict.fromkeys(filter(_is_address, callers)))
            if self._routers and (context.clock() >= read_at or await self._any_on_probation()):
                readings = await asyncio.gather(*map(self._read_news, list(self._routers)))
                await self._report([reading for reading in readings if reading])
                functions = sum(len(reading.counts) for reading in readings if reading)
                read_at = context.clock() + SECONDS_EACH * functions

    async def _any_on_probation(self) -> bool:
        functions = yielding(self._context.state.functions.values())
        return any([function.wanted.verdict is Verdict.PROBATION async for function in functions])

    async def _report(self, readings: list[Reading]) -> None:
        """Those of one time together, since a probation goes by when calls were made."""
        context, now = self._context, self._context.clock()
        recent = [reading for reading in readings if now - reading.at < FORGET]
        total = Reading(min((reading.at for reading in recent), default=now), {})
        async for key, counted in yielding([pair for item in recent for pair in item.counts.items()]):
            total.add(key, counted)
        for reading in [*(item for item in readings if now - item.at >= FORGET), total]:
            async for key, counted in yielding(reading.counts.items()):
                spec = context.caches.function(key, "")
                if counted.calls and spec and (function := context.state.functions.get(spec.uid)):
                    context.apply(health.calls_counted, function, reading.at, counted)

    async def _read_news(self, router: str) -> Reading | None:
        """What it has counted since the last reading, whose time this has. The first has all it ever did."""
        if (reading := await self._read(router)) is None:
            self._routers.pop(router, None)  # until it calls again
            return None
        earlier, self._readings[router] = self._readings.get(router), reading
        news = Reading(earlier.at if earlier else -math.inf, {})
        async for key, counted in yielding(reading.counts.items()):
            news.add(key, counted.since(earlier.counts.get(key, Counted())) if earlier else counted)
        return news

    async def _read(self, router: str) -> Reading | None:
        context = self._context
        url = f"http://{host_port(router, context.state.settings.router_metrics_port)}/metrics"
        reading, timeout = Reading(context.clock(), {}), aiohttp.ClientTimeout(TIMEOUT)
        try:
            async with context.fetchers.session.get(url, timeout=timeout, allow_redirects=False) as response:
                response.raise_for_status()
                async for line in response.content:
                    if response.content.total_bytes > MAX_BYTES:
                        raise ValueError("they are too long")
                    if series := _SERIES.match(line):
                        _count(reading, dict(_LABEL.findall(series[1].decode())), int(float(series[2])))
        except (
            aiohttp.ClientError,
            HttpProcessingError,
            TimeoutError,
            LookupError,
            ValueError,
            OverflowError,
        ) as error:
            log.debug("cannot read a router's metrics", router=router, error=error)
            return None
        return reading


def _count(reading: Reading, labels: dict[str, str], calls: int) -> None:
    if calls > MOST_CALLS:
        raise ValueError("a count is too large")
    if not labels.get("function_version"):  # which is never on probation
        key = Key(labels["function_namespace"], labels["function_name"])
        code = labels["code"]
        reading.add(key, Counted(calls, calls * code.startswith("5"), calls * (code == "504")))


def _is_address(caller: str) -> bool:
    """In a mesh, a caller is known only by its certificate."""
    try:
        ipaddress.ip_address(caller)
    except ValueError:
        return False
    return True
