"""What lets `kubectl drain` move a pool's functions without --force, and without a caller noticing.

A drain refuses a pod that has no controller, and a specialized pod has left its ReplicaSet. So its Namespace
becomes its owner: the one object that cannot be deleted while the pod should stay. A drain also evicts at
once, so a PodDisruptionBudget holds each used pod until we have loaded its replacement and deleted it.
"""

import time

from controller.caches import Caches
from controller.core.state import LeaderState
from controller.kube.client import ApiError, Conflict
from controller.kube.resources import DISRUPTION_BUDGETS, NAMESPACES
from controller.records import Deployment
from shared import labels, logs
from shared.wire import Json

log = logs.Log(__name__)

# For pods with no scalable controller, Kubernetes supports only a whole number as `minAvailable`.
EVERY_POD = 1_000_000
RESTORE_AFTER = 600.0  # budgets are not watched, so this is how long a deleted one stays away
RETRY_AFTER = 25.0  # a little less than the time between a pool's resyncs


class DrainSupport:
    """For one pool. A failure is logged and tried again later, since the pool works without either object."""

    def __init__(self, state: LeaderState, caches: Caches) -> None:
        self._state = state
        self._api = caches.api
        self._tried_for = ""  # the Deployment's UID
        self._again_at = 0.0

    async def ensure(self, deployment: Deployment) -> None:
        if self._tried_for == deployment.uid and time.monotonic() < self._again_at:
            return
        self._tried_for, self._again_at = deployment.uid, time.monotonic() + RESTORE_AFTER
        try:
            await self._find_owner(deployment.key.namespace)
            if self._state.settings.holds_drains:
                await self._apply_budget(deployment)
        except ApiError as error:
            self._again_at = time.monotonic() + RETRY_AFTER
            log.warning("cannot prepare a pool for drains", deployment=str(deployment.key), error=error)

    async def _find_owner(self, namespace: str) -> None:
        state = self._state
        uid = (await self._api.get(NAMESPACES.path("", namespace)))["metadata"]["uid"]
        if state.namespace_uids.get(namespace) != uid:
            state.namespace_uids[namespace] = uid
            for pod in state.pods.values():
                if pod.observed.key.namespace == namespace and not pod.observed.owned_by_namespace:
                    state.effects.pod_changed(pod)

    async def _apply_budget(self, deployment: Deployment) -> None:
        manifest = _budget(deployment)
        try:
            await self._api.create(DISRUPTION_BUDGETS.path(deployment.key.namespace), manifest)
        except Conflict:
            await self._api.patch(DISRUPTION_BUDGETS.path(*deployment.key), manifest)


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
