"""Runs a reconciler for each key: one run at a time per key, and again with back-off if it fails."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from controller.kube.client import ApiError, Conflict
from shared import logs

log = logs.Log(__name__)

K = TypeVar("K", bound=Hashable)
Gate = Callable[[], Awaitable[None]]

MIN_BACKOFF, MAX_BACKOFF = 0.05, 5.0


class WorkQueue(Generic[K]):
    """A reconciler gets a key, never an event, and works from current state. Each run awaits `gate` first."""

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[None]],
        *,
        workers: int = 1,
        gate: Gate | None = None,
    ) -> None:
        self._gate = gate
        self._name = name
        self._reconcile = reconcile
        self._workers = workers
        self._queue: asyncio.Queue[K] = asyncio.Queue()  # bounded by the number of keys
        self._wanted: set[K] = set()
        self._running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoffs: dict[K, float] = {}

    @property
    def busy(self) -> bool:
        return bool(self._wanted or self._running or self._backoffs)

    def add(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._running:
                self._queue.put_nowait(key)

    def add_after(self, key: K, delay: float) -> None:
        """The earliest of several requests counts."""
        loop = asyncio.get_running_loop()
        timer = self._timers.get(key)
        if timer is None or timer.when() > loop.time() + delay:
            if timer:
                timer.cancel()
            self._timers[key] = loop.call_later(max(delay, 0.001), self.add, key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._work())
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            if self._gate:
                await self._gate()
            self._wanted.discard(key)
            self._running.add(key)
            try:
                await self._reconcile(key)
                self._backoffs.pop(key, None)
            except Conflict:
                self._retry(key)  # a stale cache, which the watch is about to mend
            except ApiError as error:
                log.warning("reconcile failed", queue=self._name, key=key, error=error)
                self._retry(key)
            except Exception:
                log.exception("reconcile failed", queue=self._name, key=key)
                self._retry(key)
            self._running.discard(key)
            if key in self._wanted:
                self._queue.put_nowait(key)
            await asyncio.sleep(0)  # a long queue of keys that need no I/O must not starve callers

    def _retry(self, key: K) -> None:
        backoff = self._backoffs[key] = min(2 * self._backoffs.get(key, MIN_BACKOFF / 2), MAX_BACKOFF)
        self.add_after(key, backoff * random.uniform(0.75, 1))
