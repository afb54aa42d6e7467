"""Removes what pools needed from a namespace that is no tenant any more, and policies that are turned off."""

from controller.caches import Caches
from controller.kube.workqueue import Gate, WorkQueue
from controller.leader.pool.fetcher_access import FetcherAccess
from shared.labels import KEYS_SECRET

POLL = 5.0  # seconds between checks of whether the namespace's pods have gone


class Offboarding:
    def __init__(self, caches: Caches, fetcher_access: FetcherAccess, gate: Gate) -> None:
        self.queue: WorkQueue[str] = WorkQueue(
            "offboarding", self._reconcile, subject=lambda namespace: (namespace, ""), gate=gate
        )
        self._caches = caches
        self._fetcher_access = fetcher_access

    async def run(self) -> None:
        """It begins with the namespaces that may have left while no controller led."""
        caches = self._caches
        keys = [key for key in caches.secrets.items if key[1] == KEYS_SECRET]
        pools = *caches.environments.items, *caches.deployments.items
        for namespace, _ in (*keys, *pools, *caches.network_policies.items):
            self.queue.add(namespace)
        await self.queue.run()

    async def _reconcile(self, namespace: str) -> None:
        caches = self._caches
        if not caches.settings.pool_ingress:
            await self._fetcher_access.policies.ensure(namespace)
        holds_others_pools = namespace == caches.settings.function_namespace and caches.serves("default")
        if caches.serves(namespace) or holds_others_pools:
            return
        self._fetcher_access.forget(namespace)
        if leftovers := await self._fetcher_access.leftovers(namespace):
            if any(place == namespace for place, _ in (*caches.pods.items, *caches.deployments.items)):
                self.queue.add_after(namespace, POLL)
                return
            for path in leftovers:
                await caches.api.delete(path)
        if (home := caches.settings.pool_namespace(namespace)) != namespace:
            self.queue.add(home)
