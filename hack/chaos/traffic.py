"""Callers that behave as routers do, and keep what each of their calls got."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator

import aiohttp

from hack.chaos.history import Answer, Lease
from hack.chaos.world import PATIENCE, Stalled, World
from hack.local.programs import Controller
from hack.local.simulated import Flaw
from hack.namespace import name_of
from hack.router import Refused
from hack.waiting import eventually
from shared.wire import Json

CALLERS = 6
BURSTS = (1, 1, 2, 5)  # calls of one function at once, so that its limits are reached
WAIT, LONG_WAIT = 3, 20  # seconds before a caller leaves
CALLER_LEFT = 499
_FAILURES = (aiohttp.ClientError, TimeoutError)


class Traffic:
    def __init__(self, world: World, dice: random.Random) -> None:
        self._world = world
        self._dice = random.Random(dice.random())  # so that the number of calls changes no fault

    @contextlib.asynccontextmanager
    async def flowing(self) -> AsyncIterator[None]:
        stop = asyncio.Event()
        callers = [asyncio.create_task(self._caller(stop)) for _ in range(CALLERS)]
        try:
            yield
        finally:
            stop.set()
            await asyncio.gather(*callers)

    async def _caller(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            functions = [*self._world.functions.values(), *self._world.versions]
            weights = [1 if function["spec"].get("onceOnly") else 10 for function in functions]
            (function,) = self._dice.choices(functions, weights)
            await asyncio.gather(*(self.call(function) for _ in range(self._dice.choice(BURSTS))))
            await asyncio.sleep(self._dice.uniform(0, 0.6))

    async def insist(self, function: Json) -> Json:
        """Calls until it is answered."""
        try:
            return await eventually(lambda: self.call(function, LONG_WAIT), PATIENCE, interval=0.1)
        except AssertionError:
            raise Stalled(f"{name_of(function)} got no answer for {PATIENCE} s") from None

    async def call(self, function: Json, wait: float = WAIT, at: Controller | None = None) -> Json | None:
        """One try, with no retry. Gives the pod's answer, if it came to that."""
        world, asked = self._world, time.time()
        controller = at or self._dice.choice(world.controllers)
        try:
            async with asyncio.timeout(wait):
                address = await controller.get(function)
        except Refused as refusal:
            world.failures[f"refused with {refusal.status}"] += 1
            world.metrics.count(function, refusal.status)
            return None
        except _FAILURES as error:
            world.failures["no answer from a controller"] += 1
            world.metrics.count(function, CALLER_LEFT if isinstance(error, TimeoutError) else 500)
            return None
        lease = Lease(function, address, asked, time.time())
        world.leases.append(lease)
        body = await self._invoke(controller, lease)
        await self._untap(lease)
        return body

    async def _invoke(self, controller: Controller, lease: Lease) -> Json | None:
        path = f"/?sleep={self._dice.uniform(0, 0.1):.3f}"
        entrypoint = self._code_at(lease)
        # Sound code is waited for, since a busy machine is not what is under test.
        patience = lease.function["spec"]["functionTimeout"] if Flaw.of(entrypoint) else None
        try:
            reply = await asyncio.wait_for(controller.invoke(lease.function, lease.address, path), patience)
        except _FAILURES:
            reply = None
        body: Json | None = reply.json() if reply and reply.status == 200 else None
        seconds = time.time() - lease.got
        self._world.answers.append(
            Answer(lease.function, lease.address, lease.got, body, seconds, entrypoint)
        )
        self._world.metrics.count(lease.function, reply.status if reply else 502)
        return body

    def _code_at(self, lease: Lease) -> str:
        loads, uid = self._world.node.pod(lease.address).loads, lease.function["metadata"]["uid"]
        return next((load.entrypoint for load in reversed(loads) if load.applied and load.uid == uid), "")

    async def _untap(self, lease: Lease) -> None:
        lease.returned = time.time()
        try:
            async with asyncio.timeout(WAIT):
                await self._dice.choice(self._world.controllers).untap(lease.function, lease.address)
        except (Refused, *_FAILURES):  # it may yet arrive, as at a frozen controller
            lease.settled = time.time() + LONG_WAIT
        else:
            lease.settled = time.time()
