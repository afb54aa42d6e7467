"""The signing key, from a setting or a watched Secret, and the keys that are derived from it."""

import asyncio
import base64
import contextlib
import secrets
from dataclasses import dataclass, field

from cachetools import FIFOCache

from controller.kube.client import Client, Conflict
from controller.kube.informer import Informer
from controller.kube.listeners import Listeners
from controller.kube.resources import SECRETS
from controller.kube.workqueue import WorkQueue
from controller.records import Key
from controller.settings import Settings
from shared import labels, logs, signing
from shared.wire import Json

log = logs.Log(__name__)

REMEMBERED = 4  # masters, for idle pods that were started with an earlier one


@dataclass(frozen=True)
class _Masters:
    current: bytes = field(repr=False)
    old: bytes = field(repr=False)

    @classmethod
    def parse(cls, raw: Json) -> "_Masters":
        data = raw.get("data") or {}
        return cls(*(base64.b64decode(data.get(name) or "") for name in ("secret", "oldSecret")))


class Keyring:
    """Once it has a key it never goes back to none: a deleted or emptied Secret does not turn signing off."""

    def __init__(self, api: Client, settings: Settings) -> None:
        self.secret = Key(settings.auth_secret_namespace or settings.namespace, settings.auth_secret_name)
        self.key_id = ""  # names the current master, and reveals nothing of it
        self.executor_keys: list[bytes] = []  # the current one first; empty without signing
        self.ready = asyncio.Event()
        self._listeners: Listeners[[]] = Listeners()
        self.listening = self._listeners.listening
        self._api = api
        self._settings = settings
        self._masters = _Masters(b"", b"")
        self._by_id = FIFOCache[str, bytes](REMEMBERED)
        if settings.auth_secret or not settings.auth_secret_name:
            self._take(_Masters(settings.auth_secret.encode(), settings.auth_secret_old.encode()))

    def state_token(self, namespace: str, keyspace: str) -> str:
        """For Fission's state service, which takes the placeholder when signing is off."""
        if not (master := self._masters.current):
            return "dev-unauthenticated"
        return signing.derive(master, "stateapi", f"{namespace}:{keyspace}").hex()

    def opens(self, key_id: str) -> bool:
        return not key_id or key_id in self._by_id

    def fetcher_keys(self, namespace: str, key_id: str) -> list[bytes]:
        """To try in turn: a pod that started while its Secret changed holds a newer key than it says."""
        masters = dict.fromkeys(filter(None, (self._by_id.get(key_id), self._masters.current)))
        return [signing.derive(master, "fetcher", namespace) for master in masters]

    def pod_keys(self, namespace: str) -> dict[str, str]:
        """What the pods of a namespace are given, in hex."""
        current, old = self._masters.current, self._masters.old
        scope = namespace if self._settings.storage_key_scope == "namespace" else ""
        return {
            "fetcherKey": signing.derive(current, "fetcher", namespace).hex(),
            "fetcherKeyOld": signing.derive(old or current, "fetcher", namespace).hex(),
            "storageKey": signing.derive(current, "storagesvc", scope).hex(),
        }

    async def run(self) -> None:
        if self.ready.is_set():
            return
        (namespace, name), seconds = self.secret, self._settings.watch_timeout
        watch = Informer(self._api, SECRETS, [namespace], _Masters.parse, name=name, watch_seconds=seconds)

        async def reconcile(key: Key) -> None:
            masters = watch.items.get(key)
            if masters and masters.current:
                self._take(masters)
            elif masters is None and self._settings.generate_auth_secret:
                await self._generate()
            else:
                log.warning("the signing Secret is missing, or has no key `secret`", secret=str(key))

        queue = WorkQueue("signing", reconcile)
        with watch.listening(lambda old, new: queue.add(self.secret)):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(watch.run())
                await watch.synced()
                queue.add(self.secret)
                await queue.run()

    async def _generate(self) -> None:
        """A deleted Secret comes back as it was. Among several controllers, the first write wins."""
        master = self._masters.current or secrets.token_urlsafe(32).encode()
        metadata = {"name": self.secret.name, "labels": {labels.MANAGED_BY: labels.WARMPOOL}}
        body = {"metadata": metadata, "data": {"secret": base64.b64encode(master).decode()}}
        with contextlib.suppress(Conflict):
            await self._api.create(SECRETS.path(self.secret.namespace), body)

    def _take(self, masters: _Masters) -> None:
        if masters.current:
            self._masters = masters
            valid = [master for master in (masters.current, masters.old) if master]
            self.executor_keys = [signing.derive(master, "executor") for master in valid]
            for master in reversed(valid):
                self.key_id = signing.derive(master, "warmpool-key-id").hex()[:12]
                self._by_id.pop(self.key_id, None)
                self._by_id[self.key_id] = master
            self._listeners.tell()
        self.ready.set()
