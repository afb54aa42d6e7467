"""Kubernetes Events for an object's owner: one object per reason, written once a minute at most."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from controller.causes import Cause
from controller.kube.client import ApiError, Client, Conflict
from controller.kube.resources import EVENTS
from controller.kube.workqueue import WorkQueue
from controller.records import Environment, Function
from shared import labels, logs
from shared.wire import Json

log = logs.Log(__name__)

QUIET = 60.0
PAUSE = 0.1  # between two writes in one namespace
BACKLOG = 256  # of one namespace
FORGET = 3600.0  # as the API server does


@dataclass
class _Sent:
    at: float
    count: int


class Events:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._unsent: dict[str, dict[str, Json]] = {}  # by namespace and name
        self._queue: WorkQueue[str] = WorkQueue("events", self._send_one, subject=lambda name: (name, ""))
        self.run = self._queue.run
        self._sent: dict[tuple[str, str], _Sent] = {}  # oldest first

    def warn(self, subject: Environment | Function, cause: Cause, message: str, *, reason: str = "") -> bool:
        """False if it is too soon to say so again. The reason is the cause, unless one is given."""
        now, key = time.monotonic(), (subject.uid, reason or cause)
        last, (namespace, name) = self._sent.get(key), subject.key
        if (last and now - last.at < QUIET) or len(self._unsent.get(namespace, ())) >= BACKLOG:
            return False
        self._sent.pop(key, None)
        sent = self._sent[key] = _Sent(now, last.count + 1 if last else 1)
        while now - self._sent[oldest := next(iter(self._sent))].at > FORGET:
            del self._sent[oldest]
        event_name = labels.unique_name(name, key[1], subject.uid)
        self._queue.add(namespace)
        self._unsent.setdefault(namespace, {})[event_name] = {
            "metadata": {"namespace": namespace, "name": event_name},
            "involvedObject": {**subject.object_reference, "namespace": namespace},
            "type": "Warning",
            "reason": reason or cause.camel_case,
            "message": message[:1000],
            "source": {"component": "warmpool"},
            "count": sent.count,
            "lastTimestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        return True

    async def _send_one(self, namespace: str) -> None:
        if not (unsent := self._unsent.get(namespace)):
            self._unsent.pop(namespace, None)
            return
        try:
            await self._write(unsent.pop(next(iter(unsent))))
        except ApiError as error:
            log.warning("cannot write an Event", error=error)
        await asyncio.sleep(PAUSE)
        self._queue.add(namespace)

    async def _write(self, event: Json) -> None:
        namespace, name = event["metadata"]["namespace"], event["metadata"]["name"]
        try:
            await self._api.create(
                EVENTS.path(namespace), {**event, "firstTimestamp": event["lastTimestamp"]}
            )
        except Conflict:
            await self._api.patch(EVENTS.path(namespace, name), event)
