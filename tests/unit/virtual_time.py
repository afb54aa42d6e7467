"""Runs an async test on a clock that jumps to the next timer whenever every task is waiting.

    @on_virtual_time
    async def test_something():
        start(worker.run())
        await asyncio.sleep(60)  # returns at once, after all that the worker does in that minute

`time.monotonic()` and `loop.time()` both read that clock. Such a test cannot use sockets or threads.
"""

import asyncio
import contextvars
import functools
import selectors
from unittest import mock

LIMIT = 300  # virtual seconds, after which a test is taken to hang

_background = contextvars.ContextVar("background")


class _Clock(selectors.SelectSelector):
    """The loop asks its selector to wait until the next timer. This one moves the time there instead."""

    now = 1000.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def on_virtual_time(test):
    async def supervised(**arguments):
        tasks = []
        _background.set(tasks)
        try:
            async with asyncio.timeout(LIMIT):
                await test(**arguments)
        finally:
            for task in tasks:
                task.cancel()
            for result in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(result, Exception):
                    raise result

    @functools.wraps(test)
    def run(**arguments):
        clock = _Clock()
        with (
            mock.patch("time.monotonic", lambda: clock.now),
            asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
        ):
            runner.run(supervised(**arguments))

    return run


def start(coroutine):
    """A task that ends with the test, and fails the test if it raises."""
    task = asyncio.create_task(coroutine)
    _background.get().append(task)
    return task


async def settle():
    """Lets everything happen that needs no time."""
    await asyncio.sleep(1e-6)


async def until(check):
    """The seconds that pass before `check()` is true, to a hundredth."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    while not check():
        await asyncio.sleep(0.01)
    return loop.time() - began
