"""Writes a pool's Deployment, only ever over the generation that was last seen."""

import time

from controller.caches import Caches
from controller.kube import patches
from controller.kube.client import ApiError, Client, Conflict
from controller.kube.resources import DEPLOYMENTS, REPLICA_SETS
from controller.records import Deployment, Key
from shared import labels, logs
from shared.wire import Json

log = logs.Log(__name__)


async def create(caches: Caches, manifest: Json) -> Deployment | None:
    """None if it was there already, in which case the cache has it now."""
    api, metadata = caches.api, manifest["metadata"]
    try:
        return caches.deployments.put(await api.create(DEPLOYMENTS.path(metadata["namespace"]), manifest))
    except Conflict:
        path = DEPLOYMENTS.path(metadata["namespace"], metadata["name"])
        if (await api.get(path))["spec"]["selector"] != manifest["spec"]["selector"]:
            raise ApiError(422, f"a Deployment {metadata['name']} exists that is not warmpool's") from None
        # The watch is behind, or somebody has removed the label by which it finds the Deployment.
        ours = {"labels": metadata["labels"], "annotations": metadata["annotations"]}
        caches.deployments.put(await api.patch(path, {"metadata": ours}))
        return None


async def rewrite(
    caches: Caches, current: Deployment, manifest: Json, *, dry_run: bool = False
) -> Deployment:
    metadata = manifest["metadata"]
    changes = [
        {"op": "replace", "path": "/spec", "value": manifest["spec"]},
        {"op": "add", "path": "/metadata/ownerReferences", "value": metadata["ownerReferences"]},
        *patches.entries("labels", metadata["labels"]),
    ]
    return await _patch(caches, current, changes, dry_run)


async def scale(caches: Caches, current: Deployment, replicas: int) -> None:
    await _patch(caches, current, [{"op": "replace", "path": "/spec/replicas", "value": replicas}], False)


async def delete(caches: Caches, current: Deployment) -> None:
    await caches.api.delete(DEPLOYMENTS.path(*current.key), uid=current.uid)
    log.info("deleted a pool", deployment=str(current.key))


async def replica_sets(api: Client, deployment: Key) -> list[Json]:
    selector = {"labelSelector": f"{labels.POOL}={deployment.name}"}
    return await api.items(REPLICA_SETS.path(deployment.namespace), selector)


async def nudge(caches: Caches, current: Deployment) -> None:
    """A ReplicaSet whose pods were refused backs off for minutes, but tries at once when it is changed,
    and it is given its Deployment's annotations."""
    patch = {"metadata": {"annotations": {labels.NUDGE: f"{time.time():.0f}"}}}
    caches.deployments.put(await caches.api.patch(DEPLOYMENTS.path(*current.key), patch))


async def _patch(caches: Caches, current: Deployment, changes: list[Json], dry_run: bool) -> Deployment:
    unchanged = [patches.test(current.uid, "uid"), patches.test(current.generation, "generation")]
    path = DEPLOYMENTS.path(*current.key) + ("?dryRun=All" if dry_run else "")
    try:
        raw = await caches.api.patch(path, unchanged + changes)
    except ApiError as error:
        if error.status in patches.STALE:
            now = await caches.deployments.read(current.key)
            if now is None or (now.uid, now.generation) != (current.uid, current.generation):
                raise Conflict(409, "the Deployment has changed") from error
        raise
    return current if dry_run else caches.deployments.put(raw)
