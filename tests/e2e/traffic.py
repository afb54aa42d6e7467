"""Callers that go on while a test changes the cluster under them."""

import asyncio
import contextlib

import aiohttp

from hack.router import Refused, Router

WAITS = (1, 2, 4, 8)


class RetryingRouter(Router):
    """Retries the executor as Fission's router does. A request to a function is made only once."""

    async def get(self, function):
        return await _retrying(super().get, function)

    async def untap(self, function, address):
        await _retrying(super().untap, function, address)

    async def answer(self, function, path="/"):
        reply = await self.call(function, path)
        assert reply.status == 200, reply.text
        return reply.text


async def _retrying(request, *arguments):
    for wait in WAITS:
        try:
            return await request(*arguments)
        except aiohttp.ClientConnectionError:
            await asyncio.sleep(wait)
        except Refused as refusal:
            if refusal.status == 501 or (refusal.status < 500 and refusal.status != 429):
                raise
            await asyncio.sleep(int(refusal.headers.get("Retry-After", wait)))
    return await request(*arguments)


@contextlib.asynccontextmanager
async def repeating(action, *, callers=1, pause=0.05):
    """Runs `action` from before the block until after it, and yields its results. It must never fail."""
    results, failures, done = [await action()], [], asyncio.Event()

    async def caller():
        last = False
        while not last:
            last = done.is_set()
            try:
                results.append(await action())
            except Exception as error:
                failures.append(repr(error))
            await asyncio.sleep(pause)

    tasks = [asyncio.create_task(caller()) for _ in range(callers)]
    try:
        yield results
    finally:
        done.set()
        await asyncio.gather(*tasks)
    assert not failures, f"{len(failures)} failed and {len(results)} succeeded"
