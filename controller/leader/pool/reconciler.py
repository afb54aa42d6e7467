"""Gives each Environment a DeploymentReconciler, and runs it whenever its pool may have changed."""

import asyncio
import functools

from controller.core.events import pool as pool_events
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.pool import cautions, deployments, template
from controller.leader.pool.deployment_reconciler import DeploymentReconciler, ReconcilePod
from controller.leader.pool.fetcher_access import FetcherAccess
from controller.records import ContentDigest, Deployment, Environment, Key, NetworkPolicy
from controller.settings import Settings
from shared import logs
from shared.errors import UserError
from shared.labels import KEYS_SECRET
from shared.podspec import patch_file
from shared.wire import Json

log = logs.Log(__name__)

RESYNC = 30.0  # from memory


class Pools:
    def __init__(self, context: Context, fetcher_access: FetcherAccess, reconcile_pod: ReconcilePod) -> None:
        self.queue: WorkQueue[Key] = WorkQueue(
            "pools", self._reconcile, subject=lambda key: key, workers=16, gate=context.gate
        )
        self._context = context
        self._state = context.state
        self._caches = context.caches
        self._reconcile_pod = reconcile_pod
        self._fetcher_access = fetcher_access
        self._reconcilers: dict[Key, DeploymentReconciler] = {}
        self._patch, self._stamp = _admission(context.state.settings)

    def name_ignored(self, environment: Environment) -> None:
        found = self._state.pool(environment.key).ignored = cautions.of(environment, self._patch)
        self._context.recorder.ignored(environment, found)

    async def run(self) -> None:
        with (
            self._context.keyring.listening(self._resync),
            self._caches.deployments.listening(self._on_deployment),
            self._caches.secrets.listening(self._on_secret),
            self._caches.network_policies.listening(self._on_equipment),
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.queue.run())
                while True:
                    self._resync()
                    await asyncio.sleep(RESYNC)

    def _resync(self) -> None:
        for key in self._state.pools:
            self.queue.add(key)
        for deployment in self._caches.deployments.items.values():
            self._on_deployment(None, deployment)

    def _on_deployment(self, old: Deployment | None, new: Deployment | None) -> None:
        caches = self._caches
        for deployment in filter(None, (old, new)):
            at, key = deployment.key, deployment.environment
            placed = at.name == template.pool_name(key) and caches.may_speak_for(at, key)
            if placed and caches.owns(key.namespace, deployment.controller):
                self.queue.add(key)

    def _on_secret(self, old: ContentDigest | None, new: ContentDigest | None) -> None:
        if old and old.key.name == KEYS_SECRET:
            self._on_equipment(old, new)

    def _on_equipment(self, old: ContentDigest | NetworkPolicy | None, new: object) -> None:
        """Somebody has changed what we gave the pools of one namespace."""
        for key, reconciler in self._reconcilers.items():
            if old and reconciler.place.namespace == old.key.namespace:
                self.queue.add(key)

    async def _reconcile(self, key: Key) -> None:
        state = self._state
        if key not in self._reconcilers:
            again = functools.partial(self.queue.add_after, key)
            self._reconcilers[key] = DeploymentReconciler(
                self._context, self._fetcher_access, key, self._patch, self._stamp, again, self._reconcile_pod
            )
        reconciler, pool = self._reconcilers[key], state.pool(key)
        if key.namespace == "default":  # whose pools move when --function-namespace changes
            for found in list(self._caches.deployments.items.values()):
                moved = found.key.name == reconciler.place.name and found.key != reconciler.place
                if moved and self._caches.owns(key.namespace, found.controller):
                    await deployments.delete(self._caches, found)

        if environment := await self._caches.confirmed_environment(key):
            self._context.apply(pool_events.lease_renewed, pool)
            self._context.apply(pool_events.diagnose, pool, await reconciler.reconcile(environment))
            for problem in filter(None, (pool.problem, pool.limited)):
                self._context.recorder.obstructed(environment, problem)
        else:
            await reconciler.finalize()
            if not (pool.members or pool.environment):
                del state.pools[key], self._reconcilers[key]
                self._fetcher_access.forget(key.namespace)
                state.nudges.forget(key)


def _admission(settings: Settings) -> tuple[Json, str | None]:
    """The operator's patch, and the stamp to expect: None if we were not told the patch, and "" if we cannot
    read it and so cannot tell."""
    if not settings.pod_spec_patch:
        return {}, None
    try:
        patch = patch_file.load(settings.pod_spec_patch)
    except UserError as error:
        log.warning("cannot read the pod-spec patch", error=error)
        return {}, ""
    return patch, settings.stamp(patch)
