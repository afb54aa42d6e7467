"""A limit on how much is begun at once, which work that hangs cannot use up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

LONGEST = 1.0  # seconds, after which the work goes on but no longer counts


class Turns:
    def __init__(self, at_once: int) -> None:
        self._places = asyncio.Semaphore(at_once)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._places.acquire()
        with contextlib.ExitStack() as place:
            place.callback(self._places.release)
            timer = asyncio.get_running_loop().call_later(LONGEST, place.close)
            place.callback(timer.cancel)
            yield
