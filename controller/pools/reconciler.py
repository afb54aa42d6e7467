"""Keeps one Deployment for each Environment, as `core.rollout` wants it, and none for any other."""

import asyncio
import time
from dataclasses import dataclass, field

from controller.caches import Caches
from controller.core import changes, rollout
from controller.core.fleet import Fleet
from controller.core.pool import Pool
from controller.core.slot import Slot
from controller.keyring import Keyring
from controller.kube.client import ApiError
from controller.kube.resources import DEPLOYMENTS, PODS
from controller.kube.workqueue import Gate, WorkQueue
from controller.pools import deployments, template
from controller.pools.provisions import Provisions
from controller.records import Deployment, Environment, Key, Obstacle, Source
from controller.settings import Settings
from controller.telemetry.journal import Journal
from shared import labels, logs, tracing
from shared.errors import UserError
from shared.podspec import patch_file
from shared.podspec.safety import KEYS_SECRET
from shared.wire import Json, Malformed

log = logs.Log(__name__)

SETTLE = 0.25  # for the ReplicaSet controller's own cache to show what ours does
NUDGE_EVERY = 3.0
RETRY_REFUSED = 10.0
ORPHAN_AGE = 10.0  # by when the garbage collector would have removed a deleted Deployment's pods
RESYNC = 30.0  # from memory


@dataclass
class _Memo:
    """What is known about one pool's Deployment beyond its record."""

    inputs: tuple[Environment, str, str] | None = None  # of `template`, `accepted` and `refused`
    template: Json = field(default_factory=dict)
    accepted: bool = False
    refused: Obstacle | None = None
    retry_at: float = 0
    shape: str = ""  # as we last wrote it
    settled_at: float | None = None
    nudge_at: float = 0
    gone_at: float | None = None


class Pools:
    def __init__(self, fleet: Fleet, caches: Caches, keyring: Keyring, journal: Journal, gate: Gate) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("pools", self._reconcile, workers=16, gate=gate)
        self._fleet = fleet
        self._caches = caches
        self._keyring = keyring
        self._journal = journal
        self._provisions = Provisions(caches, keyring)
        self._memos: dict[Key, _Memo] = {}
        self._stamp = _expected_stamp(caches.settings)

    async def run(self) -> None:
        self._keyring.on_change = self._resync
        try:
            with (
                self._caches.deployments.listening(self._on_deployment),
                self._caches.secrets.listening(self._on_secret),
            ):
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self.queue.run())
                    while True:
                        self._resync()
                        await asyncio.sleep(RESYNC)
        finally:
            self._keyring.on_change = lambda: None

    def _resync(self) -> None:
        for key in self._fleet.pools:
            self.queue.add(key)
        for deployment in self._caches.deployments.items.values():
            self._on_deployment(None, deployment)

    def _on_deployment(self, old: Deployment | None, new: Deployment | None) -> None:
        for deployment in filter(None, (old, new)):
            key = deployment.environment
            if deployment.key.name == template.pool_name(key) and self._caches.environments.covers(
                key.namespace
            ):
                self.queue.add(key)

    def _on_secret(self, old: Source | None, new: Source | None) -> None:
        if old and old.key.name == KEYS_SECRET:
            self._resync()

    async def _reconcile(self, key: Key) -> None:
        fleet, environments = self._fleet, self._caches.environments
        environment = environments.items.get(key) or await environments.read(key)
        pool, memo = fleet.pool(key), self._memos.setdefault(key, _Memo())
        name, home = template.pool_name(key), fleet.settings.pool_namespace(key.namespace)
        for found in [item for item in self._caches.deployments.items.values() if item.key.name == name]:
            if found.key.namespace != home or (environment is None and rollout.settled(fleet, pool)):
                await self._caches.api.delete(DEPLOYMENTS.path(*found.key), uid=found.uid)
                log.info("deleted a pool", deployment=str(found.key))
        if environment is None:
            await self._remove(pool, memo)
            return
        memo.gone_at = None
        fleet.dispatch(pool, time.monotonic())  # for the calls that came while the Lease had lapsed
        obstacle = await self._attempt(pool, memo, environment, Key(home, name))
        rollout.diagnose(fleet, pool, obstacle)
        for lender in [lender for lender in pool.queue if not fleet.shortfall(lender)]:
            del pool.queue[lender]
        if pool.obstacle:
            self._journal.obstructed(environment, pool.obstacle)

    async def _attempt(self, pool: Pool, memo: _Memo, environment: Environment, at: Key) -> Obstacle | None:
        """A template that is refused leaves the pool running as it is."""
        settings, key_id = self._fleet.settings, self._keyring.key_id
        try:
            account = await self._provisions.ensure(pool.key.namespace)
            if memo.inputs != (environment, account, key_id) or (
                memo.refused and time.monotonic() >= memo.retry_at
            ):
                memo.inputs, memo.accepted, memo.refused = (environment, account, key_id), False, None
                memo.template = template.pod_template(
                    environment, settings, account=account, key_id=key_id, variables=tracing.inheritable()
                )
            if not memo.refused:
                return await self._converge(pool, memo, environment, at)
        except (Malformed, ApiError) as error:
            status = error.status if isinstance(error, ApiError) else 422
            if status not in (400, 403, 422):
                raise
            quota = "quota" in str(error) and status == 403
            memo.refused = Obstacle(
                "invalid-environment" if status == 422 else "quota" if quota else "admission", str(error)
            )
            memo.retry_at = time.monotonic() + RETRY_REFUSED
        self.queue.add_after(pool.key, memo.retry_at - time.monotonic())
        current = self._caches.deployments.items.get(at)
        rollout.set_template(self._fleet, pool, current.template if current else "")
        rollout.finish(self._fleet, pool, time.monotonic())
        return memo.refused

    async def _converge(self, pool: Pool, memo: _Memo, environment: Environment, at: Key) -> Obstacle | None:
        fleet, caches = self._fleet, self._caches
        current, digest = (
            caches.deployments.items.get(at),
            memo.template["metadata"]["annotations"][labels.TEMPLATE],
        )
        if pool.environment != environment:
            return None  # it changed while we waited, and is queued again
        wanted = rollout.resize(fleet, pool, current.replicas if current else None, time.monotonic())
        if (limits := rollout.bounds(fleet, pool)) and wanted > limits[0]:
            self.queue.add_after(pool.key, 1)
        manifest = template.deployment(environment, fleet.settings, memo.template, wanted)

        if current and current.template != digest and not memo.accepted:
            await deployments.rewrite(caches, current, manifest, dry_run=True)
            memo.accepted = True
        rollout.set_template(fleet, pool, digest)
        if current is None:
            if created := await deployments.create(caches, manifest):
                memo.shape = created.shape
                log.info("created a pool", environment=str(pool.key), size=wanted)
            return None

        if current.template != digest or wanted < current.replicas:
            if not self._make_way(pool, memo):
                return current.obstacle
            await self._hurry(rollout.withdrawn(pool))
        memo.settled_at = None
        if current.template != digest or current.shape != memo.shape:
            memo.shape = (await deployments.rewrite(caches, current, manifest)).shape
        elif wanted != current.replicas:
            await deployments.scale(caches, current, wanted)
        else:
            await self._tend(pool, memo, current)
            return current.obstacle
        self.queue.add(pool.key)
        return current.obstacle

    def _make_way(self, pool: Pool, memo: _Memo) -> bool:
        """Whether the ReplicaSet may now be left to delete pods."""
        now = time.monotonic()
        rollout.withdraw(self._fleet, pool)
        if not rollout.settled(self._fleet, pool):
            memo.settled_at = None
        elif memo.settled_at is None:
            memo.settled_at = now
        elif now >= memo.settled_at + SETTLE:
            return True
        self.queue.add_after(pool.key, (memo.settled_at or now) + SETTLE - now)
        return False

    async def _tend(self, pool: Pool, memo: _Memo, current: Deployment) -> None:
        """For a Deployment that is as wanted."""
        fleet, now = self._fleet, time.monotonic()
        if current.observed:
            rollout.finish(fleet, pool, now)
            if rollout.stalled(fleet, pool, now) and self._caches.pods.healthy_in(current.key.namespace):
                log.warning("replacing a pool that makes no pods", environment=str(pool.key))
                # In the foreground, or a garbage collector whose watch is down too would miss the deletion.
                await self._caches.api.delete(
                    DEPLOYMENTS.path(*current.key), uid=current.uid, foreground=True
                )
            if pool.empty_since is not None:
                self.queue.add_after(pool.key, 1)
        newest = max(pool.members, key=lambda slot: (slot.pod.created, slot.seen), default=None)
        stamp = self._stamp if self._stamp is not None else newest.pod.stamp if newest else ""
        if not pool.frozen and rollout.replace_stale(fleet, pool, stamp, now):
            self.queue.add_after(pool.key, max(pool.replace_at - now, 0.5))
        if current.obstacle:
            if now >= memo.nudge_at:
                memo.nudge_at = now + NUDGE_EVERY
                if "service account" in current.obstacle.message:
                    self._provisions.forget(pool.key.namespace)
                await deployments.nudge(self._caches, current)
            self.queue.add_after(pool.key, memo.nudge_at - now)

    async def _hurry(self, slots: list[Slot]) -> None:
        """Fission's fetcher cannot tell preStop that a pod was never used, so we shorten the wait."""
        for slot in slots:
            if not slot.pod.builtin_fetcher:
                await self._caches.api.delete(PODS.path(*slot.pod.key), uid=slot.pod.uid, grace=1)

    async def _remove(self, pool: Pool, memo: _Memo) -> None:
        fleet, now = self._fleet, time.monotonic()
        if pool.key in self._caches.environments.items:
            return  # made again while we waited
        changes.environment_gone(fleet, pool.key, now)
        memo.gone_at = memo.gone_at or now
        if not pool.members:
            del fleet.pools[pool.key], self._memos[pool.key]
            self._provisions.forget(pool.key.namespace)
            return
        self.queue.add_after(pool.key, 1)
        if now - memo.gone_at > ORPHAN_AGE:
            memo.gone_at = now
            for slot in list(pool.members):
                fleet.drain(slot, "environment-removed", now)
        await self._hurry([slot for slot in pool.members if slot.idle])


def _expected_stamp(settings: Settings) -> str | None:
    """None if we were not told the webhook's patch, and "" if we cannot read it and so cannot tell."""
    if not settings.pod_spec_patch:
        return None
    try:
        return settings.stamp(patch_file.load(settings.pod_spec_patch))
    except UserError as error:
        log.warning("cannot read the pod-spec patch", error=error)
        return ""
