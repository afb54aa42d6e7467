"""Runs a reconciler for each key: one run at a time per key, and again with back-off if it fails.

Namespaces take turns, and share the workers, so that one whose writes are slow holds up no other.
"""

import asyncio
import random
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from controller.kube.client import ApiError, Conflict
from shared import logs

log = logs.Log(__name__)

K = TypeVar("K", bound=Hashable)
Gate = Callable[[], Awaitable[None]]

MIN_BACKOFF, MAX_BACKOFF = 0.05, 5.0
PERSISTENT = 15.0  # seconds of nothing but failures, after which a reconcile is reported


class Failure(NamedTuple):
    queue: str
    namespace: str
    name: str
    since: float
    error: str


_running_queues: set["WorkQueue[Any]"] = set()


def persistent_failures() -> list[Failure]:
    """Of every queue in this process."""
    before = time.monotonic() - PERSISTENT
    failures = (item for queue in list(_running_queues) for item in list(queue.failures.values()))
    return sorted(item for item in failures if item.since <= before)


@dataclass(eq=False)
class WorkQueue(Generic[K]):
    """A reconciler gets a key, never an event, and works from current state. Each run awaits `gate` first.

    `subject` gives the namespace and name of what a key stands for. A namespace that is alone has `workers`
    runs at once. All of them together have twice that, and each can always have one.
    """

    name: str
    reconcile: Callable[[K], Awaitable[None]]
    _: KW_ONLY
    subject: Callable[[K], tuple[str, str]] = lambda key: ("", str(key))
    workers: int = 1
    gate: Gate | None = None
    max_backoff: float = MAX_BACKOFF

    def __post_init__(self) -> None:
        self.failures: dict[K, Failure] = {}
        self._lines: dict[str, deque[K]] = {}  # by namespace, in the order of their turns
        self._wanted: set[K] = set()
        self._running: set[K] = set()
        self._runs: Counter[str] = Counter()  # by namespace
        self._changed = asyncio.Event()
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
                self._line_up(key)

    def add_after(self, key: K, delay: float) -> None:
        """The earliest of several requests counts."""
        loop = asyncio.get_running_loop()
        timer = self._timers.get(key)
        if timer is None or timer.when() > loop.time() + delay:
            if timer:
                timer.cancel()
            self._timers[key] = loop.call_later(max(delay, 0.001), self.add, key)

    async def run(self) -> None:
        _running_queues.add(self)
        try:
            async with asyncio.TaskGroup() as tasks:
                while await self._changed.wait():
                    self._changed.clear()
                    while ready := [namespace for namespace in self._lines if self._has_room(namespace)]:
                        for namespace in filter(self._has_room, ready):
                            tasks.create_task(self._work(self._take(namespace), namespace))
        finally:
            _running_queues.discard(self)
            for timer in self._timers.values():
                timer.cancel()

    def _line_up(self, key: K) -> None:
        self._lines.setdefault(self.subject(key)[0], deque()).append(key)
        self._changed.set()

    def _has_room(self, namespace: str) -> bool:
        own = self._runs[namespace]
        return not own or own + len(self._running) < 2 * self.workers

    def _take(self, namespace: str) -> K:
        line = self._lines.pop(namespace)
        self._running.add(key := line.popleft())
        self._runs[namespace] += 1
        if line:
            self._lines[namespace] = line
        return key

    async def _work(self, key: K, namespace: str) -> None:
        if self.gate:
            await self.gate()
        self._wanted.discard(key)
        try:
            await self.reconcile(key)
            self._backoffs.pop(key, None)
            self.failures.pop(key, None)
        except Conflict as error:
            self._retry(key, str(error))  # a stale cache, which the watch is about to mend
        except ApiError as error:
            log.warning("reconcile failed", queue=self.name, key=key, error=error)
            self._retry(key, str(error))
        except Exception as error:
            log.exception("reconcile failed", queue=self.name, key=key)
            self._retry(key, f"{type(error).__name__}; the controller's log has the traceback")
        self._running.discard(key)
        self._runs[namespace] -= 1
        if not self._runs[namespace]:
            del self._runs[namespace]
        if key in self._wanted:
            self._line_up(key)
        self._changed.set()

    def _retry(self, key: K, error: str) -> None:
        since = self.failures[key].since if key in self.failures else time.monotonic()
        self.failures[key] = Failure(self.name, *self.subject(key), since, error)
        backoff = self._backoffs[key] = min(2 * self._backoffs.get(key, MIN_BACKOFF / 2), self.max_backoff)
        self.add_after(key, backoff * random.uniform(0.75, 1))
