"""Turns the runtime's reports of websockets into the Events that keep its pod alive, and then free it."""

import threading
import time

from fetcher.cluster import Cluster
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.threads import Task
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


class Reporter:
    """Writes the Events in the order of their reports, and goes on trying after the caller has left."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._lock = threading.Lock()
        self._pending: list[Task] = []

    def report(self, kind: str) -> Task:
        with self._lock:
            earlier = [task for task in self._pending if not task.done.is_set()]
            if len(earlier) >= MAX_PENDING:
                raise Refusal(502, f"{MAX_PENDING} Events are already waiting for the API server")
            body = event(self._settings, kind, time.time_ns())
            task = Task(lambda: self._write(body, earlier))
            self._pending = [*earlier, task]
        return task

    def _write(self, body: Json, earlier: list[Task]) -> None:
        for task in earlier:
            task.done.wait()
        try:
            self._cluster.create_event(Scope(sum(PAUSES)), body, PAUSES)
        except (Refusal, OSError) as error:
            log.warning("lost a websocket report", reason=body["reason"], cause=str(error))
            raise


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
