"""Turns the runtime's reports of websockets into the Events that keep its pod alive, and then free it."""

import asyncio
import time

from controller.fetcher.cluster import Cluster
from controller.fetcher.settings import Settings
from shared import logs
from shared.errors import Refusal
from shared.wire import Json

log = logs.Log(__name__)

REPORTS = {
    "start": ("WsConnectionStarted", "Websocket connection has been formed on this pod"),
    "end": ("NoActiveConnections", "Connection has been inactive"),
}
PAUSES = (0.1, 0.5, 1, 2, 4, *[8] * 36)  # five minutes: a runtime reports a start only once
MAX_PENDING = 64
CALLER_WAIT = 2


class Reporter:
    """Writes the Events in the order of their reports, and goes on trying after the caller has left."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._turn = asyncio.Lock()
        self._pending: set[asyncio.Task[Refusal | None]] = set()

    async def report(self, kind: str) -> None:
        if len(self._pending) >= MAX_PENDING:
            raise Refusal(502, f"{MAX_PENDING} Events are already waiting for the API server")
        task = asyncio.create_task(self._write(event(self._settings, kind, time.time_ns())))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        await asyncio.wait([task], timeout=CALLER_WAIT)
        if task.done() and (refusal := task.result()):
            raise refusal

    async def close(self) -> None:
        for task in self._pending:
            task.cancel()
        await asyncio.gather(*self._pending, return_exceptions=True)

    async def _write(self, body: Json) -> Refusal | None:
        try:
            async with self._turn:
                await self._cluster.create_event(body, PAUSES)
        except Refusal as refusal:
            log.warning("lost a websocket report", reason=body["reason"], cause=str(refusal))
            return refusal
        return None


def event(settings: Settings, kind: str, nanoseconds: int) -> Json:
    reason, message = REPORTS[kind]
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(nanoseconds // 10**9))
    return {
        "kind": "Event",
        "apiVersion": "v1",
        "metadata": {"name": f"{settings.pod_name}.{nanoseconds:x}", "namespace": settings.pod_namespace},
        "involvedObject": {
            "kind": "Pod",
            "namespace": settings.pod_namespace,
            "name": settings.pod_name,
            "uid": settings.pod_uid,
            "apiVersion": "v1",
        },
        "reason": reason,
        "message": message,
        "source": {"component": "fetcher"},
        "firstTimestamp": when,
        "lastTimestamp": when,
        "count": 1,
        "type": "Normal",
    }
