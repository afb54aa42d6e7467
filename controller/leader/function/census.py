"""Asks the fetchers of adopted pods how many calls an earlier leader has left running there."""

import asyncio
import contextlib

from controller.core.events import pod as pod_events
from controller.core.function.state import FunctionState
from controller.core.pod.holding import FenceReply
from controller.core.pod.state import Phase, PodState
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer
from controller.leader.function import presence
from shared import serving
from shared.yielding import yielding

PATIENCE = 1.5  # seconds for which a caller waits for the first count, before it asks for another pod
AGAIN = 0.5
ARRIVAL = 0.05  # for a call to reach the pod that it was given


class Census:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue: WorkQueue[PodState] = WorkQueue(
            "census", self._count, subject=lambda pod: pod.observed.key, workers=256
        )
        self._first_count: dict[PodState, asyncio.Event] = {}

    async def run(self) -> None:
        """Pods that nobody needs are left alone until their calls' time is up."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run())
            while pods := [pod async for pod in yielding(self._context.state.pods.values()) if _is_open(pod)]:
                for pod in pods:
                    if pod.phase is Phase.DRAINING:
                        self._start(pod)
                await asyncio.sleep(1)

    async def take(self, function: FunctionState) -> None:
        for counted in [self._start(item.pod) for item in function.serving if item.leases.inherited]:
            if not counted.is_set():
                await serving.pause(PATIENCE, until=counted)
                if not counted.is_set():
                    return

    def _start(self, pod: PodState) -> asyncio.Event:
        if pod not in self._first_count:
            self._first_count[pod] = asyncio.Event()
            self._queue.add(pod)
        return self._first_count[pod]

    async def _count(self, pod: PodState) -> None:
        with contextlib.suppress(NoAnswer):
            if pod.observed.builtin_fetcher and _is_open(pod):
                await self._ask(pod)
        self._first_count[pod].set()
        if pod.observed.builtin_fetcher and _is_open(pod):
            self._queue.add_after(pod, AGAIN)
        else:
            del self._first_count[pod]

    async def _ask(self, pod: PodState) -> None:
        """After a crash the fence comes first, since the last leader may only be cut off, and still lend."""
        context = self._context
        if context.state.handed_over is None:
            if await context.fetchers.fence(pod) is not FenceReply.USED:  # it is not the pod that we think
                context.apply(pod_events.distrusted, pod, 0)
                context.apply(pod_events.census_taken, pod, 0)
                return
            await asyncio.sleep(presence.TRUSTED)
        await asyncio.sleep(ARRIVAL)
        found = await context.fetchers.inspect(pod)
        if found and found.calls is not None:
            context.apply(pod_events.census_taken, pod, found.calls)
        elif not found and context.state.handed_over is None:  # of 0.2.0, whose leaders lent it at once
            context.apply(pod_events.census_taken, pod, 0)


def _is_open(pod: PodState) -> bool:
    """Whether it has, or may yet be adopted with, calls of an earlier term."""
    inherited = any(item.leases.inherited for item in pod.specializations)
    return pod.phase is Phase.INHERITED or (inherited and pod.phase is not Phase.GONE)
