"""Writes each Function's status, as a rule once it has stopped changing.

Any write makes a client that has just read the Function fail with a conflict, and Fission's CLI does not
retry up to v1.27. Scripts run `fn test`, `fn update` and `pkg update` back to back, so we keep out of their
way unless somebody depends on the news.
"""

import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from controller.core import migrations
from controller.core.function import status as function_status
from controller.core.function.state import FunctionState
from controller.kube.client import ApiError
from controller.kube.resources import FUNCTIONS
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.records import Function, Key, Readiness
from controller.records.provisioning import ProvisionedStatus
from controller.records.readiness import RECONCILING, STALLED, Progress
from shared import logs
from shared.wire import Json

log = logs.Log(__name__)

QUIET = 5.0
REST_OF_DEPLOY = 1.0  # for a tool that has written one of a function's objects to write the others
CLI_AT_WORK = 3.0  # since it wrote a Package, by a time that is stored in whole seconds
LONGEST_WAIT = 60.0  # for numbers that never stop changing
MAX_MESSAGE = 2000


class _Status(NamedTuple):
    """None is a condition that is absent, or that needs no write."""

    ready: Readiness | None = None
    serving: Readiness | None = None
    progress: Progress | None = None
    provisioned: ProvisionedStatus | None = None

    def lacking_in(self, stored: Function) -> "_Status":
        return _Status(
            None if self.ready == stored.ready else self.ready,
            None if self.serving == stored.serving else self.serving,
            None if self.progress == stored.progress else self.progress,
            None if self.provisioned == stored.provisioned else self.provisioned,
        )


class _Pending(NamedTuple):
    wanted: _Status
    since: float
    due: float


class Conditions:
    def __init__(self, context: Context) -> None:
        self._state = state = context.state
        self._caches = context.caches
        self._clock = context.clock
        self._gate = context.gate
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
        wanted, pending = self._wanted(function, spec), self._pending.get(uid)
        changes = wanted.lacking_in(spec)
        if not any(changes) or self._written.get(uid) == (changes, spec):
            self._pending.pop(uid, None)
        elif pending is None or pending.wanted != wanted:
            now = self._clock()
            since = pending.since if pending and pending.wanted.serving == wanted.serving else now
            due = min(now + QUIET, since + LONGEST_WAIT)
            if (delay := self._hurry(spec, changes)) is not None:
                due = min(now + delay, pending.due if pending and not spec.awaited else due)
            self._pending[uid] = _Pending(wanted, since, due)
            self._queue.add_after(uid, due - now)

    def _hurry(self, stored: Function, changes: _Status) -> float | None:
        """The delay for news that somebody depends on: a pipeline, or the next leader."""
        serving = changes.serving
        misleads = _misleads(stored.serving, serving) or _misleads(stored.ready, changes.ready)
        if stored.awaited and (changes.progress or serving or changes.ready):
            undecided = changes.progress and changes.progress.condition == RECONCILING
            return 0 if undecided or misleads else REST_OF_DEPLOY
        if not (misleads or (serving and serving.status == "False" and serving.revision)):
            return None
        package = self._caches.packages.items.get(stored.package)
        return REST_OF_DEPLOY if package and time.time() < package.edited_by_cli + CLI_AT_WORK else 0

    async def stand_back(self, key: Key, uid: str) -> None:
        """From a Function that another executor serves, so that Helm and Flux do not wait for our word."""
        spec = self._caches.function(key, uid)
        if not (spec and spec.awaited and spec.progress.generation):
            return
        if spec.serving or spec.progress != Progress(spec.generation):
            await self._gate()
            ours = ("Serving", "Ready") if spec.serving else ()
            await self._write(spec, _Status(progress=Progress(spec.generation)), without=ours)

    def forget(self, uid: str) -> None:
        self._pending.pop(uid, None)
        self._written.pop(uid, None)

    def _wanted(self, function: FunctionState, stored: Function) -> _Status:
        now, wanted = self._clock(), _Status()
        ready, serving = function_status.ready(function, now), function_status.serving(function, now)
        if stored.ready or stored.serving or stored.awaited or function.safe or ready.status != "Unknown":
            said = migrations.condition(stored.ready, ready.generation, ready.revision)
            wanted = _Status(None if said == ready else ready, serving)
        if wanted.serving and (stored.awaited or stored.progress.generation):
            wanted = wanted._replace(progress=function_status.progress(function, serving))
        if function.spec.provisioning or stored.provisioned:
            wanted = wanted._replace(provisioned=function_status.provisioned(function, now))
        return wanted

    async def _reconcile(self, uid: str) -> None:
        if function := self._state.functions.get(uid):
            self.consider(function)
        if not (function and (pending := self._pending.get(uid))):
            return
        if (delay := pending.due - self._clock()) > 0:
            self._queue.add_after(uid, delay)
            return
        spec = function.spec
        await self._write(spec, pending.wanted)
        self._pending.pop(uid, None)
        if stored := self._caches.function(spec.key, uid):
            self._written[uid] = pending.wanted.lacking_in(stored), stored
            self.consider(function)

    async def _write(self, spec: Function, wanted: _Status, without: tuple[str, ...] = ()) -> None:
        api, path = self._caches.api, FUNCTIONS.path(*spec.key)
        try:
            raw = await api.get(path)
            metadata, conditions = raw["metadata"], (raw.get("status") or {}).get("conditions") or []
            if (metadata["uid"], metadata["generation"]) == (spec.uid, spec.generation):
                status = _status([c for c in conditions if c["type"] not in without], wanted)
                patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
                self._caches.functions.stored.put(await api.patch(f"{path}/status", patch))
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            if error.status != 404:
                log.warning("cannot write a Function's status", function=str(spec.key), error=error)


def _misleads(stored: Readiness | None, wanted: Readiness | None) -> bool:
    """Clients notice a condition of an earlier generation, but not one of an earlier revision."""
    if not (stored and wanted) or (stored.status, stored.generation) != ("True", wanted.generation):
        return False
    return wanted.status != "True"


def _status(conditions: list[Json], wanted: _Status) -> Json:
    status: Json = {}
    if wanted.ready:
        conditions = _with(conditions, "Ready", wanted.ready)
    if wanted.serving:
        conditions = _with(conditions, "Serving", wanted.serving)
    if progress := wanted.progress:
        status["observedGeneration"] = progress.generation
        over = {RECONCILING, STALLED} - {progress.condition}
        conditions = [condition for condition in conditions if condition["type"] not in over]
        if progress.condition and wanted.serving:
            conditions = _with(conditions, progress.condition, replace(wanted.serving, status="True"))
    if provisioned := wanted.provisioned:
        conditions = _with(conditions, "Provisioned", provisioned)
        status["provisionedReady"] = provisioned.ready or None
        status["provisionedTarget"] = provisioned.target or None
        status["provisionedSpecTarget"] = provisioned.spec_target or None
    return {**status, "conditions": conditions}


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
