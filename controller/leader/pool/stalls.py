"""Replaces a ReplicaSet that is stuck, and never one that is merely slow.

If a pod comes and goes while Kubernetes' watch is down, its ReplicaSet waits five minutes for news of it.
That looks the same as a controller manager that is behind. So we change the ReplicaSet, and call it stuck
only once Kubernetes has acted on that change and has still made no pod.
"""

from controller.core.pool.diagnosis import STALL
from controller.core.pool.nudges import Nudges
from controller.core.pool.state import Pool
from controller.kube.client import Client
from controller.kube.resources import REPLICA_SETS
from controller.leader.pool import deployments
from controller.records import Key
from shared import logs
from shared.wire import Json

log = logs.Log(__name__)

GRACE = 3.0  # for a pod that was made in answer to reach us by the watch


class StallCheck:
    """For one pool, during one spell without new pods."""

    def __init__(self, api: Client, pool: Pool, deployment: Key, nudges: Nudges) -> None:
        self.short_since = pool.short_since
        self._api = api
        self._pool = pool
        self._deployment = deployment
        self._nudges = nudges
        self._has_turn = False
        self._changed = ("", 0)  # the ReplicaSet's UID, and its generation after our change
        self._answered = False
        self._next_at = 0.0

    async def step(self, now: float) -> None:
        if now < self._next_at:
            return
        self._next_at = now + STALL
        if not (found := await self._replica_set()):
            return
        metadata, status, (uid, generation) = found["metadata"], found["status"], self._changed
        path = REPLICA_SETS.path(self._deployment.namespace, metadata["name"])
        is_full = status["replicas"] >= found["spec"]["replicas"]
        if metadata["uid"] != uid:
            if status.get("observedGeneration", 0) < metadata["generation"]:  # it is plainly behind
                self._has_turn = False
            else:
                await self._change(path, found, now)
        elif status.get("observedGeneration", 0) < generation or status.get("conditions") or is_full:
            return
        elif not self._answered:
            self._answered, self._next_at = True, now + GRACE
        elif not any(pod.first_seen > (self.short_since or 0) for pod in self._pool.members):
            log.warning("replacing a ReplicaSet that makes no pods", environment=str(self._pool.key))
            # Its pods stay, for callers and for its successor to adopt.
            await self._api.delete(path, uid=uid, dependents="Orphan" if self._pool.members else None)

    async def _change(self, path: str, replica_set: Json, now: float) -> None:
        """It costs Kubernetes as much as a nudge, so it waits for a turn in their budget."""
        if not self._has_turn:
            self._has_turn, self._next_at = True, self._nudges.book(now)
            return
        # Its Deployment takes this back at once.
        change = {"spec": {"minReadySeconds": replica_set["spec"].get("minReadySeconds", 0) + 1}}
        metadata = (await self._api.patch(path, change))["metadata"]
        self._changed = (metadata["uid"], metadata["generation"])
        self._has_turn, self._answered, self._next_at = False, False, now + GRACE

    async def _replica_set(self) -> Json | None:
        found = await deployments.replica_sets(self._api, self._deployment)
        active = [item for item in found if item["spec"]["replicas"]]
        return active[0] if len(active) == 1 else None
