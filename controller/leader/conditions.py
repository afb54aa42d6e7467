"""Writes a Function's Ready condition, behind its first cold start. Fission's CRD has had one since v1.24."""

import contextlib
from datetime import UTC, datetime

from controller.caches import Caches
from controller.kube.client import ApiError, NotFound
from controller.kube.resources import FUNCTIONS
from controller.kube.workqueue import Gate, WorkQueue
from controller.records import Function, Key
from shared import logs

log = logs.Log(__name__)


class Conditions:
    def __init__(self, caches: Caches, gate: Gate) -> None:
        self._caches = caches
        self._queue: WorkQueue[Key] = WorkQueue("conditions", self._write, workers=2, gate=gate)
        self._marked: dict[str, int] = {}  # by UID: the generation for which it was tried
        self.run = self._queue.run

    def mark_ready(self, function: Function) -> None:
        if function.generation not in (function.ready_generation, self._marked.get(function.uid)):
            self._marked[function.uid] = function.generation
            self._queue.add(function.key)

    def forget(self, uid: str) -> None:
        self._marked.pop(uid, None)

    async def _write(self, key: Key) -> None:
        api, path = self._caches.api, FUNCTIONS.path(*key)
        with contextlib.suppress(NotFound):
            raw = await api.get(path)
            metadata, conditions = raw["metadata"], (raw.get("status") or {}).get("conditions") or []
            if self._marked.get(metadata["uid"]) != metadata["generation"]:
                return
            since = [
                c["lastTransitionTime"] for c in conditions if (c["type"], c["status"]) == ("Ready", "True")
            ]
            ready = {
                "type": "Ready",
                "status": "True",
                "reason": "Available",
                "message": "warmpool has loaded this function into a pod",
                "observedGeneration": metadata["generation"],
                "lastTransitionTime": since[0] if since else datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            }
            status = {"conditions": [*(c for c in conditions if c["type"] != "Ready"), ready]}
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
            try:
                self._caches.functions.put(await api.patch(f"{path}/status", patch))
            except ApiError as error:
                if error.status not in (400, 403, 422):
                    raise
                log.warning("cannot write the Ready condition", function=str(key), error=error)
