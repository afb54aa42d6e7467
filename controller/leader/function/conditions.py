"""Writes each Function's conditions Ready and Provisioned, once they have stopped changing.

Any write makes a client that has just read the Function fail with a conflict, and Fission's CLI does not
retry. Scripts run `fn test`, `fn update` and `pkg update` back to back, so we keep out of their way.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from controller.core import migrations
from controller.core.function import status as function_status
from controller.core.function.state import FunctionState
from controller.kube.client import ApiError
from controller.kube.resources import FUNCTIONS
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.records import Function, Readiness
from controller.records.provisioning import ProvisionedStatus
from shared import logs
from shared.wire import Json

log = logs.Log(__name__)

QUIET = 5.0
QUIET_IF_MISLEADING = 1.0  # a pipeline that waits for a `safe` function would pass on the stored condition
LONGEST_WAIT = 60.0  # for numbers that never stop changing
MAX_MESSAGE = 2000


class _Status(NamedTuple):
    """None is a condition that is absent, or that needs no write."""

    ready: Readiness | None = None
    provisioned: ProvisionedStatus | None = None


class _Pending(NamedTuple):
    changes: _Status
    since: float
    due: float


class Conditions:
    def __init__(self, context: Context) -> None:
        self._state = state = context.state
        self._caches = context.caches
        self._clock = context.clock
        self._queue: WorkQueue[str] = WorkQueue(
            "conditions", self._reconcile, subject=state.function_key, workers=2, gate=context.gate
        )
        self._pending: dict[str, _Pending] = {}  # by the Function's UID
        # Likewise: our last write, and the Function after it. An older CRD drops some or all of a status.
        self._written: dict[str, tuple[_Status, Function | None]] = {}
        self.run = self._queue.run

    def consider(self, function: FunctionState) -> None:
        uid = function.spec.uid
        spec = self._caches.function(function.spec.key, uid)
        if spec is None or spec.version or spec.deleting or function.removed:
            self.forget(uid)
            return
        changes, pending = self._changes(function, spec), self._pending.get(uid)
        if not any(changes) or self._written.get(uid) == (changes, spec):
            self._pending.pop(uid, None)
        elif pending is None or pending.changes != changes:
            now = self._clock()
            since = pending.since if pending and pending.changes.ready == changes.ready else now
            due = min(now + QUIET, since + LONGEST_WAIT)
            if function.safe and changes.ready and _misleads(spec.ready, changes.ready):
                due = min(now + QUIET_IF_MISLEADING, pending.due if pending else due)
            self._pending[uid] = _Pending(changes, since, due)
            self._queue.add_after(uid, due - now)

    def forget(self, uid: str) -> None:
        self._pending.pop(uid, None)
        self._written.pop(uid, None)

    def _changes(self, function: FunctionState, stored: Function) -> _Status:
        ready = function_status.ready(function, self._clock())
        nothing_to_say = stored.ready is None and ready.status == "Unknown" and not function.safe
        said = migrations.condition(stored.ready, ready.generation, ready.revision)
        changes = _Status(None if nothing_to_say or said == ready else ready)
        if function.spec.provisioning or stored.provisioned:
            provisioned = function_status.provisioned(function, self._clock())
            return changes._replace(provisioned=None if provisioned == stored.provisioned else provisioned)
        return changes

    async def _reconcile(self, uid: str) -> None:
        if function := self._state.functions.get(uid):
            self.consider(function)
        if not (function and (pending := self._pending.get(uid))):
            return
        if (delay := pending.due - self._clock()) > 0:
            self._queue.add_after(uid, delay)
            return
        spec = function.spec
        try:
            await self._write(spec, pending.changes)
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            if error.status != 404:
                log.warning("cannot write a Function's status", function=str(spec.key), error=error)
        self._pending.pop(uid, None)
        if stored := self._caches.function(spec.key, uid):
            ready, provisioned = pending.changes
            dropped = _Status(
                None if ready == stored.ready else ready,
                None if provisioned == stored.provisioned else provisioned,
            )
            self._written[uid] = dropped, stored
            self.consider(function)

    async def _write(self, spec: Function, changes: _Status) -> None:
        api, path = self._caches.api, FUNCTIONS.path(*spec.key)
        raw = await api.get(path)
        metadata, conditions = raw["metadata"], (raw.get("status") or {}).get("conditions") or []
        if (metadata["uid"], metadata["generation"]) != (spec.uid, spec.generation):
            return
        status: Json = {}
        if changes.ready:
            conditions = _with(conditions, "Ready", changes.ready)
        if provisioned := changes.provisioned:
            conditions = _with(conditions, "Provisioned", provisioned)
            status["provisionedReady"] = provisioned.ready or None
            status["provisionedTarget"] = provisioned.target or None
            status["provisionedSpecTarget"] = provisioned.spec_target or None
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        patch = {"metadata": unchanged, "status": {**status, "conditions": conditions}}
        self._caches.functions.stored.put(await api.patch(f"{path}/status", patch))


def _misleads(stored: Readiness | None, wanted: Readiness) -> bool:
    """Clients notice a condition of an earlier generation, but not one of an earlier revision."""
    if stored is None or (stored.status, stored.generation) != ("True", wanted.generation):
        return False
    return wanted.status != "True"


def _with(conditions: list[Json], kind: str, wanted: Readiness | ProvisionedStatus) -> list[Json]:
    unchanged = [c for c in conditions if (c["type"], c["status"]) == (kind, wanted.status)]
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    condition = {
        "type": kind,
        "status": wanted.status,
        "reason": wanted.reason,
        "message": wanted.message[:MAX_MESSAGE],
        "observedGeneration": wanted.generation,
        "lastTransitionTime": unchanged[0].get("lastTransitionTime", now) if unchanged else now,
    }
    return [*(c for c in conditions if c["type"] != kind), condition]
