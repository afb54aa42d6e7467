"""Keeps the webhook's Secret valid and its configuration's caBundle equal to the Secret's ca.crt.

A new CA is always published before its certificate is stored, so no webhook serves one that the API server
does not trust yet.
"""

import asyncio
import base64
import time
from dataclasses import dataclass

from controller.certificates import issuing
from controller.certificates.issuing import Material
from controller.kube.client import Client
from controller.kube.informer import Informer
from controller.kube.resources import EVICTION_CONFIGURATIONS, SECRETS, WEBHOOK_CONFIGURATIONS
from controller.kube.workqueue import WorkQueue
from controller.settings import Settings
from shared import labels, logs
from shared.wire import Json

log = logs.Log(__name__)

PROPAGATION = 3.0  # for every API server to see a new caBundle; their watches take milliseconds
RECHECK = 3600.0  # timers stop while a machine sleeps, and certificates do not
FILES = ("tls.crt", "tls.key", "ca.crt")


@dataclass(frozen=True)
class _Secret:
    version: str
    material: Material


@dataclass(frozen=True)
class _Configuration:
    version: str
    bundles: tuple[bytes, ...]  # one for each of its webhooks


def _secret(raw: Json) -> _Secret:
    data = raw.get("data") or {}
    files = (base64.b64decode(data.get(name) or "") for name in FILES)
    return _Secret(raw["metadata"]["resourceVersion"], Material(*files))


def _configuration(raw: Json) -> _Configuration:
    bundles = (hook["clientConfig"].get("caBundle", "") for hook in raw.get("webhooks") or ())
    return _Configuration(raw["metadata"]["resourceVersion"], tuple(map(base64.b64decode, bundles)))


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Keeper:
    def __init__(self, api: Client, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self._host = issuing.host_name(settings.webhook_service, settings.namespace)
        self._secret_key = settings.namespace, settings.webhook_secret
        self._configuration_key = "", settings.webhook_configuration
        seconds, name = settings.watch_timeout, settings.webhook_configuration
        self._secrets = Informer(
            api, SECRETS, [settings.namespace], _secret, name=settings.webhook_secret, watch_seconds=seconds
        )
        self._configurations = [
            Informer(api, kind, [""] if name else [], _configuration, name=name, watch_seconds=seconds)
            for kind in (WEBHOOK_CONFIGURATIONS, EVICTION_CONFIGURATIONS)
        ]
        self._queue: WorkQueue[str] = WorkQueue("certificate", self._reconcile)
        self._pending: Material | None = None  # kept over retries, so that they add no CAs to the bundle

    async def run(self) -> None:
        def changed(old: object, new: object) -> None:
            self._queue.add(self._settings.webhook_secret)

        mutating, validating = self._configurations
        with self._secrets.listening(changed), mutating.listening(changed), validating.listening(changed):
            async with asyncio.TaskGroup() as tasks:
                for informer in (self._secrets, mutating, validating):
                    tasks.create_task(informer.run())
                await self._secrets.synced()
                await mutating.synced()  # without the other, pods are admitted all the same
                changed(None, None)
                await self._queue.run()

    async def _reconcile(self, name: str) -> None:
        secret = self._secrets.items.get(self._secret_key)
        material, now = secret.material if secret else Material(), time.time()
        if self._settings.issue_certificate:
            wait = issuing.renewal_time(material, self._host, self._settings.certificate_lifetime, now) - now
            if wait <= 0:
                await self._rotate(secret, now)
                return
            self._pending = None
            self._queue.add_after(name, min(wait, RECHECK))
        if issuing.holds_authority(material.authorities, now):
            await self._publish(material.authorities)
        else:
            log.warning("the webhook's Secret is missing or has no valid ca.crt", secret=name)

    async def _rotate(self, secret: _Secret | None, now: float) -> None:
        # The webhooks go on serving the files of a deleted Secret, whose CA only the caBundle remembers.
        configuration = self._configurations[0].items.get(self._configuration_key)
        published = b"\n".join(configuration.bundles) if configuration else b""
        trusted = (secret.material.authorities if secret else b"") + b"\n" + published
        lifetime = self._settings.certificate_lifetime
        if not self._pending or issuing.renewal_time(self._pending, self._host, lifetime, now) <= now:
            self._pending = issuing.issue(self._host, lifetime, now, trusted)
        await self._publish(self._pending.authorities)
        if issuing.holds_authority(published, now):  # else nothing is admitted now, and waiting only hurts
            await asyncio.sleep(min(PROPAGATION, lifetime / 20))
        await self._store(self._pending, secret)
        self._pending = None
        log.info("issued the webhook's certificate", secret=self._settings.webhook_secret, host=self._host)

    async def _publish(self, bundle: bytes) -> None:
        for configurations in self._configurations:
            await self._publish_in(configurations, bundle)

    async def _publish_in(self, configurations: Informer[_Configuration], bundle: bytes) -> None:
        configuration = configurations.items.get(self._configuration_key)
        if configuration is None or all(published == bundle for published in configuration.bundles):
            return
        patch: list[Json] = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": _encode(bundle)}
            for index in range(len(configuration.bundles))
        ]
        patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": configuration.version})
        path = configurations.resource.path(*self._configuration_key)
        configurations.put(await self._api.patch(path, patch))
        log.info("published the webhook's CA", configuration=self._settings.webhook_configuration)

    async def _store(self, material: Material, old: _Secret | None) -> None:
        namespace, name = self._secret_key
        files = map(_encode, (material.certificate, material.key, material.authorities))
        metadata: Json = {"name": name, "labels": {labels.MANAGED_BY: labels.WARMPOOL}}
        body: Json = {"metadata": metadata, "data": dict(zip(FILES, files, strict=True))}
        if old:
            metadata["resourceVersion"] = old.version
            stored = await self._api.patch(SECRETS.path(namespace, name), body)
        else:
            stored = await self._api.create(SECRETS.path(namespace), {**body, "type": "kubernetes.io/tls"})
        self._secrets.put(stored)
