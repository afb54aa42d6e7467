"""Reads from the routers' metrics how the calls of `safe` functions end. Routers are whoever calls us."""

import asyncio
import ipaddress
import re
from collections import Counter
from typing import NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError
from cachetools import TTLCache

from controller.core.events import health
from controller.core.revision import Verdict
from controller.leader.context import Context
from controller.records import Key
from shared import logs
from shared.sockets import host_port
from shared.yielding import yielding

log = logs.Log(__name__)

ON_PROBATION, OTHERWISE = 2.0, 16.0  # seconds between readings
TIMEOUT = 2.0
MOST_ROUTERS, FORGET = 256, 60.0  # seconds after its last call, since its address may pass to any pod
MAX_BYTES = 64 * 2**20

_SERIES = re.compile(rb"fission_function_calls_total\{(.*)\} (\d\S*)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*+)"')


class Reading(NamedTuple):
    at: float
    calls: Counter[Key]
    errors: Counter[Key]


class Routers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._callers: dict[str, None] = {}  # since the last round
        self._routers: TTLCache[str, None] = TTLCache(MOST_ROUTERS, FORGET)
        self._readings: dict[str, Reading] = {}

    def note(self, caller: str) -> None:
        self._callers[caller] = None

    async def run(self) -> None:
        context, read_at = self._context, 0.0
        while True:
            await asyncio.sleep(ON_PROBATION)
            callers, self._callers = self._callers, {}
            self._routers.update(dict.fromkeys(filter(_is_address, callers)))
            safe = [f async for f in yielding(context.state.functions.values()) if f.serving and f.safe]
            urgent = any(function.wanted.verdict is Verdict.PROBATION for function in safe)
            if safe and context.state.settings.router_metrics_port and (urgent or context.clock() >= read_at):
                read_at = context.clock() + OTHERWISE
                since, calls, errors = await self._read_all()
                for function in safe:
                    if (
                        calls[key := function.spec.key]
                        and context.state.functions.get(function.spec.uid) is function
                    ):
                        context.apply(health.calls_counted, function, since, calls[key], errors[key])

    async def _read_all(self) -> Reading:
        """What has been counted since the last time, which is its `at`."""
        before, self._readings, routers = self._readings, {}, list(self._routers)
        total = Reading(self._context.clock(), Counter(), Counter())
        for router, reading in zip(routers, await asyncio.gather(*map(self._read, routers)), strict=True):
            if reading is None:
                self._routers.pop(router, None)  # until it calls again
                continue
            self._readings[router] = reading
            if earlier := before.get(router):  # a restarted router's lower counts come to nothing
                total.calls.update(reading.calls - earlier.calls)
                total.errors.update(reading.errors - earlier.errors)
                total = total._replace(at=min(total.at, earlier.at))
        return total

    async def _read(self, router: str) -> Reading | None:
        context = self._context
        url = f"http://{host_port(router, context.state.settings.router_metrics_port)}/metrics"
        reading, timeout = Reading(context.clock(), Counter(), Counter()), aiohttp.ClientTimeout(TIMEOUT)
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
    if not labels.get("function_version"):  # which is never on probation
        key = Key(labels["function_namespace"], labels["function_name"])
        reading.calls[key] += calls
        reading.errors[key] += calls * labels["code"].startswith("5")


def _is_address(caller: str) -> bool:
    """In a mesh, a caller is known only by its certificate."""
    try:
        ipaddress.ip_address(caller)
    except ValueError:
        return False
    return True
