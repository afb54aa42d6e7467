"""Writes each Function's Ready condition, once it has stopped changing.

Any write makes a client that has just read the Function fail with a conflict, and Fission's CLI does not
retry. Scripts run `fn test`, `fn update` and `pkg update` back to back, so we keep out of their way.
"""

import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from controller.caches import Caches
from controller.core import readiness
from controller.core.errors import NotOurs
from controller.core.function_state import FunctionState
from controller.core.state import LeaderState
from controller.kube.client import ApiError
from controller.kube.resources import FUNCTIONS
from controller.kube.workqueue import Gate, WorkQueue
from controller.records import Key, Readiness
from shared import logs
from shared.wire import Json

log = logs.Log(__name__)

QUIET = 5.0
QUIET_IF_MISLEADING = 1.0  # a pipeline that waits for a `safe` function would pass on the stored condition
MAX_MESSAGE = 2000


class _Pending(NamedTuple):
    condition: Readiness
    due: float


class Conditions:
    def __init__(self, state: LeaderState, caches: Caches, gate: Gate) -> None:
        self._state = state
        self._caches = caches
        self._queue: WorkQueue[str] = WorkQueue("conditions", self._reconcile, workers=2, gate=gate)
        self._pending: dict[str, _Pending] = {}  # by the Function's UID
        self._refused: dict[str, Readiness] = {}  # likewise; as by a CRD that has no status
        self.run = self._queue.run

    def consider(self, function: FunctionState) -> None:
        uid = function.spec.uid
        spec = self._caches.function(function.spec.key, uid)
        if spec is None or spec.deleting or isinstance(function.unresolved, NotOurs):
            return self.forget(uid)
        wanted, stored, pending = readiness.of(self._state, function), spec.ready, self._pending.get(uid)
        nothing_to_say = stored is None and wanted.status == "Unknown" and not function.safe
        if nothing_to_say or _says(stored, wanted) or self._refused.get(uid) == wanted:
            self._pending.pop(uid, None)
        elif pending is None or pending.condition != wanted:
            now = time.monotonic()
            due = now + QUIET
            if function.safe and _misleads(stored, wanted):
                due = min(now + QUIET_IF_MISLEADING, pending.due if pending else due)
            self._pending[uid] = _Pending(wanted, due)
            self._queue.add_after(uid, due - now)
        return None

    def forget(self, uid: str) -> None:
        self._pending.pop(uid, None)
        self._refused.pop(uid, None)

    async def _reconcile(self, uid: str) -> None:
        if function := self._state.functions.get(uid):
            self.consider(function)
        if not (function and (pending := self._pending.get(uid))):
            return
        if (delay := pending.due - time.monotonic()) > 0:
            self._queue.add_after(uid, delay)
            return
        try:
            await self._write(function.spec.key, uid, pending.condition)
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            if error.status != 404:
                log.warning("cannot write the Ready condition", function=str(function.spec.key), error=error)
            self._refused[uid] = pending.condition
        if self._pending.get(uid) is pending:
            del self._pending[uid]

    async def _write(self, key: Key, uid: str, wanted: Readiness) -> None:
        api, path = self._caches.api, FUNCTIONS.path(*key)
        raw = await api.get(path)
        metadata, conditions = raw["metadata"], (raw.get("status") or {}).get("conditions") or []
        if (metadata["uid"], metadata["generation"]) == (uid, wanted.generation):
            status = {"conditions": _with(conditions, wanted)}
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
            self._caches.functions.put(await api.patch(f"{path}/status", patch))


def _says(stored: Readiness | None, wanted: Readiness) -> bool:
    """The first release named no revision. Its "Available" is left alone for as long as it is true."""
    return stored == wanted or (wanted.reason == "Available" and stored == replace(wanted, revision=""))


def _misleads(stored: Readiness | None, wanted: Readiness) -> bool:
    """Clients notice a condition of an earlier generation, but not one of an earlier revision."""
    if stored is None or (stored.status, stored.generation) != ("True", wanted.generation):
        return False
    return wanted.status != "True"


def _with(conditions: list[Json], wanted: Readiness) -> list[Json]:
    unchanged = [c for c in conditions if (c["type"], c["status"]) == ("Ready", wanted.status)]
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = {
        "type": "Ready",
        "status": wanted.status,
        "reason": wanted.reason,
        "message": wanted.message[:MAX_MESSAGE],
        "observedGeneration": wanted.generation,
        "lastTransitionTime": unchanged[0].get("lastTransitionTime", now) if unchanged else now,
    }
    return [*(c for c in conditions if c["type"] != "Ready"), ready]
