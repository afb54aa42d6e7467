"""What lets `kubectl drain` evict a pool's used pods without --force.

A drain refuses a pod that has no controller, and a used pod has left its ReplicaSet. So its Namespace
becomes its owner: the one object that cannot be deleted while the pod should stay.
"""

from controller.core.events import pool as pool_events
from controller.kube.client import ApiError
from controller.kube.resources import DISRUPTION_BUDGETS, NAMESPACES
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.records import Deployment, Key

MAX_BACKOFF = 25.0


class DrainSupport:
    """It has a queue of its own, since a pool works without this."""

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
            await self._remove_budget(key)

    async def _remove_budget(self, key: Key) -> None:
        """Release 0.2.0 gave each pool one. Where it had no right to, we may have none either."""
        try:
            await self._caches.api.request("DELETE", DISRUPTION_BUDGETS.path(*key))
        except ApiError as error:
            if error.status not in (403, 404):
                raise
