"""What a namespace needs before pool pods start there: a NetworkPolicy, a ServiceAccount, RBAC and keys."""

import base64
import contextlib
import time

from controller.caches import Caches
from controller.keyring import Keyring
from controller.kube import resources
from controller.kube.client import Conflict
from controller.leader.pool.network_policies import NetworkPolicies
from controller.records import ContentDigest, Key
from shared import labels
from shared.labels import FETCHER_ACCOUNT, FISSION_FETCHER_ACCOUNT, KEYS_SECRET
from shared.wire import Json

RECHECK = 300.0  # the ServiceAccount, Role and RoleBinding are not watched

_MADE = {labels.MANAGED_BY: labels.WARMPOOL}
_RULES = [
    {"apiGroups": [""], "resources": ["secrets", "configmaps", "pods"], "verbs": ["get"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
    # For the pull Secrets of OCI packages
    {
        "apiGroups": [""],
        "resources": ["serviceaccounts"],
        "resourceNames": [FISSION_FETCHER_ACCOUNT],
        "verbs": ["get"],
    },
    {"apiGroups": ["fission.io"], "resources": ["packages"], "verbs": ["get"]},
]


class FetcherAccess:
    def __init__(self, caches: Caches, keyring: Keyring) -> None:
        self.policies = NetworkPolicies(caches)
        self._caches = caches
        self._api = caches.api
        self._keyring = keyring
        self._accounts: dict[str, tuple[str, float]] = {}  # by the Environment's namespace; until when
        # Pool namespace -> (signing keys used, Secret written). Skips the write when neither changed.
        self._keys: dict[str, tuple[list[bytes], ContentDigest]] = {}

    def forget(self, namespace: str) -> None:
        """The next `ensure` looks again."""
        self._accounts.pop(namespace, None)
        self._keys.pop(self._caches.settings.pool_namespace(namespace), None)

    async def ensure(self, namespace: str) -> tuple[str, str]:
        """For the Environments of `namespace`. Gives their pods' ServiceAccount, and the id of their key."""
        settings = self._caches.settings
        home = settings.pool_namespace(namespace)
        await self.policies.ensure(home)
        if key_id := self._keyring.key_id:
            await self._ensure_keys(home)
        if settings.fetcher_service_account:
            return settings.fetcher_service_account, key_id
        account, until = self._accounts.get(namespace, ("", 0))
        if time.monotonic() >= until:
            account = await self._make_account(namespace, home)
            self._accounts[namespace] = account, time.monotonic() + RECHECK
        return account, key_id

    async def leftovers(self, namespace: str) -> list[str]:
        """The API paths of what we made in `namespace`, in the order in which to delete them.

        The Role's annotation decides for the RoleBinding and the ServiceAccount too. So the Role is deleted
        after them, and an interrupted removal can be repeated.
        """

        async def marked(path: str) -> bool:
            return self._is_marked(await self._api.find(path) or {"metadata": {}})

        role = resources.ROLES.path(namespace, FETCHER_ACCOUNT)
        keys = resources.SECRETS.path(namespace, KEYS_SECRET)
        paths = []
        if self.policies.is_ours(namespace):
            paths.append(resources.NETWORK_POLICIES.path(namespace, labels.POOL_POLICY))
        if not self._caches.settings.fetcher_service_account and await marked(role):
            kinds = resources.ROLE_BINDINGS, resources.SERVICE_ACCOUNTS, resources.ROLES
            paths += [kind.path(namespace, FETCHER_ACCOUNT) for kind in kinds]
        if Key(namespace, KEYS_SECRET) in self._caches.secrets.items and await marked(keys):
            paths.append(keys)
        return paths

    async def _make_account(self, namespace: str, home: str) -> str:
        if await self._api.find(resources.SERVICE_ACCOUNTS.path(home, FISSION_FETCHER_ACCOUNT)):
            return FISSION_FETCHER_ACCOUNT
        binding = {
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": FETCHER_ACCOUNT},
            "subjects": [{"kind": "ServiceAccount", "name": FETCHER_ACCOUNT, "namespace": home}],
        }
        with contextlib.suppress(Conflict):
            account = {"metadata": self._metadata(FETCHER_ACCOUNT), "automountServiceAccountToken": False}
            await self._api.create(resources.SERVICE_ACCOUNTS.path(home), account)
        for place in {namespace, home}:
            await self._converge(resources.ROLES, place, {"rules": _RULES})
            await self._converge(resources.ROLE_BINDINGS, place, binding)
        return FETCHER_ACCOUNT

    async def _converge(self, resource: resources.Resource, namespace: str, fields: Json) -> None:
        current = await self._api.find(resource.path(namespace, FETCHER_ACCOUNT))
        manifest = {"metadata": self._metadata(FETCHER_ACCOUNT)} | fields
        if current is None:
            with contextlib.suppress(Conflict):  # another pool of the namespace came first
                await self._api.create(resource.path(namespace), manifest)
        elif not (self._is_marked(current) and all(current.get(name) == fields[name] for name in fields)):
            await self._api.patch(resource.path(namespace, FETCHER_ACCOUNT), manifest)

    def _metadata(self, name: str) -> Json:
        return {"name": name, "labels": _MADE, "annotations": self._caches.settings.owner_annotation}

    def _is_marked(self, raw: Json) -> bool:
        annotations: Json = raw["metadata"].get("annotations", {})
        return self._caches.settings.owner_annotation.items() <= annotations.items()

    async def _ensure_keys(self, namespace: str) -> None:
        key, cache, masters = Key(namespace, KEYS_SECRET), self._caches.secrets, self._keyring.executor_keys
        if self._keys.get(namespace) == (masters, cache.items.get(key)):
            return
        keys = self._keyring.pod_keys(namespace)
        data = {name: base64.b64encode(value.encode()).decode() for name, value in keys.items()}
        body = {"metadata": self._metadata(KEYS_SECRET), "data": data}
        try:
            raw = await self._api.create(resources.SECRETS.path(namespace), body)
        except Conflict:
            raw = await self._api.patch(resources.SECRETS.path(*key), body)
        self._keys[namespace] = masters, cache.put(raw)
