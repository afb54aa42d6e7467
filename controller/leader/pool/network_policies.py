"""Keeps, in each namespace with pools, the NetworkPolicy that says who may connect to their pods."""

from controller.caches import Caches
from controller.kube.client import Conflict
from controller.kube.resources import NETWORK_POLICIES
from controller.records import Key, NetworkPolicy
from shared import labels


class NetworkPolicies:
    def __init__(self, caches: Caches) -> None:
        self._api, self._settings, self._cache = caches.api, caches.settings, caches.network_policies
        # By namespace, as the API server stored it. That differs from what we send, by its defaults.
        self._written: dict[str, NetworkPolicy] = {}

    def is_ours(self, namespace: str) -> bool:
        found = self._cache.items.get(Key(namespace, labels.POOL_POLICY))
        return found is not None and found.controller == self._settings.namespace

    async def ensure(self, namespace: str) -> None:
        """Writes it if it is missing or was edited. Without `--pool-ingress`, removes it."""
        key = Key(namespace, labels.POOL_POLICY)
        if not self._settings.pool_ingress:
            if self.is_ours(namespace):
                await self._api.delete(NETWORK_POLICIES.path(*key))
        elif key not in self._cache.items or self._cache.items[key] != self._written.get(namespace):
            await self._write(key)

    async def _write(self, key: Key) -> None:
        manifest = {
            "metadata": {
                "name": key.name,
                "labels": {labels.MANAGED_BY: labels.WARMPOOL},
                "annotations": {labels.CONTROLLER: self._settings.namespace},
            },
            "spec": {
                "podSelector": {"matchExpressions": [{"key": labels.POOL, "operator": "Exists"}]},
                "policyTypes": ["Ingress"],
                "ingress": self._settings.pool_ingress,
            },
        }
        try:
            raw = await self._api.create(NETWORK_POLICIES.path(key.namespace), manifest)
        except Conflict:
            raw = await self._api.replace(NETWORK_POLICIES.path(*key), manifest)
        self._written[key.namespace] = self._cache.put(raw)
