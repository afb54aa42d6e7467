"""Asks fetchers whether their runtime is stuck in a call.

A lease shows that only if the router held one, and its caller waited for the whole timeout.
"""

import asyncio
import contextlib

from controller.core.events import health
from controller.core.pod.specialization import Specialization, State
from controller.core.revision import Verdict
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer
from shared.protocol import Inspected
from shared.yielding import yielding

ROUND = 1.0  # seconds, at least
SOON = 0.02  # after a call's time is up, by when its router has left
RATE = 20  # pods a second, at most
ASKS_PER_TIMEOUT = 10
TAP_LAG = 10.0  # routers send their taps every 5 s


class Watchdog:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._asked: dict[Specialization, float] = {}
        self._queue: WorkQueue[Specialization] = WorkQueue(
            "watchdog", self._inspect, subject=lambda item: item.pod.observed.key, workers=8
        )
        self._overdue: set[Specialization] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run())
            while True:
                await asyncio.sleep(ROUND)
                await self._round()

    def overdue(self, item: Specialization) -> None:
        """A lease on it has ended at the timeout."""
        self._overdue.add(item)
        self._queue.add(item)

    async def _round(self) -> None:
        now, pods = self._context.clock(), self._context.state.own_pods
        self._asked = {
            item: self._asked.get(item, 0) async for item in yielding(pods.values()) if _may_hang(item, now)
        }
        due = (
            item for item, at in self._asked.items() if now >= at + item.function.timeout / ASKS_PER_TIMEOUT
        )
        for item in sorted(due, key=self._asked.__getitem__)[: int(RATE * ROUND)]:
            self._asked[item] = now
            self._queue.add(item)

    async def _inspect(self, item: Specialization) -> None:
        overdue, leases = item in self._overdue, item.leases.total
        self._overdue.discard(item)
        with contextlib.suppress(NoAnswer):
            found = await self._context.fetchers.inspect(item.pod)
            if overdue:
                self._context.apply(health.overrun_checked, item, leases, found or Inspected(0))
            elif found:
                self._context.apply(health.inspected, item, found.abandoned / 1000, found.awaited > 0)
                if (
                    found.awaited
                    and 0 < (left := item.function.timeout - found.awaited / 1000) < ROUND + SOON
                ):
                    self._queue.add_after(item, left + SOON)


def _may_hang(item: Specialization, now: float) -> bool:
    pod, timeout = item.pod, item.function.timeout
    if item.state is not State.SERVING or item.function.streaming or not pod.observed.builtin_fetcher:
        return False
    called = now < item.last_used + timeout + TAP_LAG and now >= item.serving_since + timeout
    return called or pod.work.abandoned or item.revision.verdict is Verdict.PROBATION
