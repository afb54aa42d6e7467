"""What lets `kubectl drain` move a pool's functions without --force, and without a caller noticing.

A drain refuses a pod that has no controller, and a specialized pod has left its ReplicaSet. So its Namespace
becomes its owner: the one object that cannot be deleted while the pod should stay. A drain also evicts at
once, so a PodDisruptionBudget holds each used pod until we have loaded its replacement and deleted it.
"""

from controller.core.events import pool as pool_events
from controller.kube.client import Conflict
from controller.kube.resources import DISRUPTION_BUDGETS, NAMESPACES
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.records import Deployment, Key
from shared import labels
from shared.wire import Json

# For pods with no scalable controller, Kubernetes supports only a whole number as `minAvailable`.
EVERY_POD = 1_000_000
RESTORE_AFTER = 600.0  # budgets are not watched, so this is how long a deleted one stays away
MAX_BACKOFF = 25.0


class DrainSupport:
    """It has a queue of its own, since a pool works without either object."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._caches = context.caches
        self._queue: WorkQueue[Key] = WorkQueue(
            "drains",
            self._reconcile,
            subject=lambda key: key,
            workers=4,
            gate=context.gate,
            max_backoff=MAX_BACKOFF,
        )

    async def run(self) -> None:
        with self._caches.deployments.listening(self._on_deployment):
            for deployment in self._caches.deployments.items.values():
                self._on_deployment(None, deployment)
            await self._queue.run()

    def _on_deployment(self, old: Deployment | None, new: Deployment | None) -> None:
        if old and new and old.uid == new.uid:
            return
        if new and self._caches.may_speak_for(new.key, new.environment):
            self._queue.add(new.key)

    async def _reconcile(self, key: Key) -> None:
        deployment = self._caches.deployments.items.get(key)
        if deployment and deployment.environment in self._context.state.pools:
            owner = await self._caches.api.get(NAMESPACES.path("", key.namespace))
            self._context.apply(pool_events.namespace_found, key.namespace, owner["metadata"]["uid"])
            if self._context.state.settings.holds_drains:
                await self._apply_budget(deployment)
            self._queue.add_after(key, RESTORE_AFTER)

    async def _apply_budget(self, deployment: Deployment) -> None:
        manifest = _budget(deployment)
        try:
            await self._caches.api.create(DISRUPTION_BUDGETS.path(deployment.key.namespace), manifest)
        except Conflict:
            await self._caches.api.patch(DISRUPTION_BUDGETS.path(*deployment.key), manifest)


def _budget(deployment: Deployment) -> Json:
    """It goes with the Deployment, which owns it."""
    name = deployment.key.name
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": deployment.uid}
    return {
        "metadata": {
            "name": name,
            "labels": {labels.MANAGED_BY: labels.WARMPOOL},
            "ownerReferences": [owner],
        },
        "spec": {
            "selector": {"matchLabels": {labels.POOL: name, labels.PROTECTED: "true"}},
            "minAvailable": EVERY_POD,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }
