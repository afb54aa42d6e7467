"""Takes a silent controller or webhook out of its Service, where half of all connections would hang.

It is marked as not ready, as Kubernetes would do a minute later. A kubelet that is alive puts that right.
"""

import asyncio
import contextlib
from typing import NamedTuple

from controller.kube.client import ApiError
from controller.kube.informer import Informer
from controller.kube.resources import PODS
from controller.leader.context import Context
from controller.leader.node.connections import FIRST_TRY, SECOND_TRY, answers, reaches_api_server
from controller.records import Key
from shared import logs
from shared.wire import Json

log = logs.Log(__name__)

EVERY = 0.5  # seconds
COMPONENT = "app.kubernetes.io/component"
SELECTOR = f"app.kubernetes.io/name=warmpool,{COMPONENT} in (controller,webhook)"
UNREADY = {
    "type": "Ready",
    "status": "False",
    "reason": "Silent",
    "message": "warmpool's leader cannot reach it",
}


class Replica(NamedTuple):
    key: Key
    uid: str
    component: str
    node: str
    ip: str
    port: int
    ready: bool
    on_host: bool  # where a firewall may keep us from it


def _parse(raw: Json) -> Replica:
    metadata, spec, status = raw["metadata"], raw["spec"], raw["status"]
    component = metadata["labels"][COMPONENT]
    ports = (item["ports"][0]["containerPort"] for item in spec["containers"] if item["name"] == component)
    ready = any((item["type"], item["status"]) == ("Ready", "True") for item in status.get("conditions", ()))
    return Replica(
        key=Key(metadata["namespace"], metadata["name"]),
        uid=metadata["uid"],
        component=component,
        node=spec.get("nodeName", ""),
        ip=status.get("podIP", ""),
        port=next(ports, 0),
        ready=ready and "deletionTimestamp" not in metadata,
        on_host=spec.get("hostNetwork", False),
    )


class Replicas:
    def __init__(self, context: Context) -> None:
        self._context, settings = context, context.state.settings
        self._pods = Informer(
            context.caches.api,
            PODS,
            [settings.namespace],
            _parse,
            labels=SELECTOR,
            watch_seconds=settings.watch_timeout,
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pods.run())
            await self._pods.synced()
            while True:
                ready = [replica for replica in self._pods.items.values() if replica.ready and replica.ip]
                replies = await asyncio.gather(*map(self._answers, ready))
                served = {replica.component for replica, reply in zip(ready, replies, strict=True) if reply}
                for replica, reply in zip(ready, replies, strict=True):
                    if not reply and replica.component in served:
                        await self._mark(replica)
                await asyncio.sleep(EVERY)

    async def _answers(self, replica: Replica) -> bool:
        if replica.on_host:
            node = self._context.state.nodes.get(replica.node)
            return not (node and node.silent)
        return await answers(replica.ip, replica.port, FIRST_TRY) or await answers(
            replica.ip, replica.port, SECOND_TRY
        )

    async def _mark(self, replica: Replica) -> None:
        caches = self._context.caches
        if await reaches_api_server(caches):
            log.warning("a replica is silent", pod=str(replica.key), node=replica.node)
            patch = {"metadata": {"uid": replica.uid}, "status": {"conditions": [UNREADY]}}
            path, strategic = f"{PODS.path(*replica.key)}/status", "application/strategic-merge-patch+json"
            with contextlib.suppress(ApiError):  # it is tried again in the next round
                self._pods.put(await caches.api.request("PATCH", path, patch, content_type=strategic))
