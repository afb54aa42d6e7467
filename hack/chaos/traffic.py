"""Callers that behave as routers do, and keep what each of their calls got."""

import asyncio
import contextlib
import random
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

import aiohttp

from hack.chaos.world import PATIENCE, World
from hack.namespace import name_of
from hack.router import Refused, Reply
from hack.waiting import eventually
from shared.wire import Json

CALLERS = 8
WAIT, LONG_WAIT = 3, 20  # seconds before a caller leaves
_FAILURES = (aiohttp.ClientError, TimeoutError)


class Stalled(Exception):
    pass


@dataclass(frozen=True)
class Answer:
    function: Json  # the one that was called
    reply: Reply  # from the pod


class Traffic:
    def __init__(self, world: World, dice: random.Random) -> None:
        self._world = world
        self._dice = dice
        self.answers: list[Answer] = []
        self.outcomes: Counter[str] = Counter()

    @contextlib.asynccontextmanager
    async def flowing(self) -> AsyncIterator[None]:
        callers = [asyncio.create_task(self._caller()) for _ in range(CALLERS)]
        try:
            yield
        finally:
            for caller in callers:
                caller.cancel()
            for outcome in await asyncio.gather(*callers, return_exceptions=True):
                if isinstance(outcome, Exception):
                    raise outcome

    async def _caller(self) -> None:
        while True:
            functions = list(self._world.functions.values())
            weights = [1 if function["spec"].get("onceOnly") else 8 for function in functions]
            await self.call(self._dice.choices(functions, weights)[0])
            await asyncio.sleep(self._dice.uniform(0, 0.3))

    async def insist(self, function: Json) -> None:
        """Calls until it is answered."""
        try:
            await eventually(lambda: self.call(function, LONG_WAIT), PATIENCE)
        except AssertionError:
            raise Stalled(f"{name_of(function)} got no answer for {PATIENCE} s") from None

    async def call(self, function: Json, wait: float = WAIT) -> bool:
        """One try, with no retry."""
        outcome = await self._try(function, wait)
        self.outcomes[outcome] += 1
        return outcome == "answered"

    async def _try(self, function: Json, wait: float) -> str:
        controller = self._dice.choice(self._world.controllers)
        try:
            async with asyncio.timeout(wait):
                address = await controller.get(function)
        except Refused as refusal:
            return f"refused with {refusal.status}"
        except _FAILURES:
            return "no answer from a controller"
        try:
            reply = await controller.invoke(function, address, f"/?sleep={self._dice.uniform(0, 0.05):.3f}")
        except _FAILURES:
            outcome = "pod killed by a fault" if address in self._world.harmed else "pod gone"
        else:
            self.answers.append(Answer(function, reply))
            outcome = "answered" if reply.status == 200 else "pod empty"
        with contextlib.suppress(Refused, *_FAILURES):  # its lease must then expire
            async with asyncio.timeout(WAIT):
                await self._dice.choice(self._world.controllers).untap(function, address)
        return outcome
