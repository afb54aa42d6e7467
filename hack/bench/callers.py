"""Steady calls to some functions, made as a router makes them but with no retries."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass

import aiohttp

from hack.api import path
from hack.bench.common import as_routed
from hack.namespace import Namespace, name_of
from hack.router import Refused, Router
from shared.wire import Json

_FAILURES = (Refused, aiohttp.ClientError, TimeoutError)


@dataclass(frozen=True)
class Call:
    function: str
    began: float
    ended: float
    pod: str  # that answered; empty if the call failed

    @property
    def seconds(self) -> float:
        return self.ended - self.began


class Callers:
    """Each call passes the Function as a router's watch has it, and fails after `timeout` seconds."""

    def __init__(self, space: Namespace, router: Router, timeout: float) -> None:
        self._timeout = timeout
        self._space = space
        self._router = router
        self._functions: dict[str, Json] = {}

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        api, namespace = self._space.api, self._space.name
        listing = await api.request("GET", path("Function", "", namespace))
        self._functions = {name_of(item): as_routed(item) for item in listing["items"]}

        async def follow() -> None:
            async for _, item in api.watch("Function", listing["metadata"]["resourceVersion"], namespace):
                # A router ignores status writes. Fission's executor would load anew for each one.
                if item["metadata"]["generation"] != self._functions[name_of(item)]["metadata"]["generation"]:
                    self._functions[name_of(item)] = as_routed(item)

        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(follow())
            yield
            watch.cancel()

    async def call(self, name: str) -> Call:
        function, address, pod = self._functions[name], "", ""
        began = time.monotonic()
        with contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(self._timeout):
                address = await self._router.get(function)
                reply = await self._router.invoke(function, address)
                if reply.status == 200 and reply.json()["function"] == name:
                    pod = reply.json()["pod"]
        ended = time.monotonic()
        if address:
            with contextlib.suppress(*_FAILURES):  # the caller has its answer by now
                async with asyncio.timeout(self._timeout):
                    await self._router.untap(function, address)
        return Call(name, began, ended, pod)

    @contextlib.asynccontextmanager
    async def steadily(self, names: Sequence[str], every: float) -> AsyncIterator[list[Call]]:
        """Calls each function every so many seconds, however slow the answers are.

        The list grows as calls end. Leaving the block waits for those under way.
        """
        calls: list[Call] = []

        async def record(name: str) -> None:
            calls.append(await self.call(name))

        async def send() -> None:
            start = time.monotonic()
            for number, name in enumerate(itertools.cycle(names)):
                await asyncio.sleep(start + number * every / len(names) - time.monotonic())
                tasks.create_task(record(name))

        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(send())
            yield calls
            sending.cancel()


def moved_at(calls: Sequence[Call], old_pods: Collection[str]) -> float | None:
    """From when only other pods answered each function. None if any function is not that far yet."""
    moved: dict[str, float | None] = dict.fromkeys(call.function for call in calls)
    for call in calls:
        if call.pod in old_pods:
            moved[call.function] = None
        elif call.pod and moved[call.function] is None:
            moved[call.function] = call.ended
    times = [at for at in moved.values() if at is not None]
    return max(times) if times and len(times) == len(moved) else None
