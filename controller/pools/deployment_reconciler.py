"""Brings one pool's Deployment to what `core.rollout` wants, a step at a time."""

import time
from collections.abc import Callable

from controller.caches import Caches
from controller.core import on_spec, rollout
from controller.core.pod_state import PodState
from controller.core.state import LeaderState
from controller.kube.client import ApiError
from controller.kube.resources import DEPLOYMENTS, PODS
from controller.pools import deployments, template
from controller.pools.fetcher_access import FetcherAccess
from controller.records import Deployment, Environment, Key, Obstacle
from shared import labels, logs, tracing
from shared.wire import Json, Malformed

log = logs.Log(__name__)

SETTLE = 0.25  # for the ReplicaSet controller's own cache to show what ours does
NUDGE_EVERY = 3.0
RETRY_REFUSED = 10.0
ORPHAN_AGE = 10.0  # by when the garbage collector would have removed a deleted Deployment's pods


class DeploymentReconciler:
    """`again` asks for another turn after so many seconds. With no `stamp`, the newest pod's counts."""

    def __init__(
        self,
        state: LeaderState,
        caches: Caches,
        fetcher_access: FetcherAccess,
        key: Key,
        stamp: str | None,
        again: Callable[[float], None],
    ) -> None:
        self._state = state
        self._caches = caches
        self._fetcher_access = fetcher_access
        self._stamp = stamp
        self._again = again
        self.pool = state.pool(key)
        self.place = Key(state.settings.pool_namespace(key.namespace), template.pool_name(key))

        self._inputs: tuple[Environment, str, str] | None = None  # of the next three
        self._template: Json = {}
        self._accepted = False
        self._refused: Obstacle | None = None
        self._retry_at = 0.0
        self._shape = ""  # of the Deployment, as we last wrote it
        self._settled_at: float | None = None
        self._nudge_at = 0.0
        self._gone_at: float | None = None

    @property
    def _current(self) -> Deployment | None:
        return self._caches.deployments.items.get(self.place)

    async def reconcile(self, environment: Environment) -> Obstacle | None:
        """Gives what holds the pool back. A template that is refused leaves the Deployment as it is."""
        self._gone_at = None
        try:
            self._build(environment, *await self._fetcher_access.ensure(environment.key.namespace))
            if not self._refused:
                if self.pool.environment == environment:  # else it changed meanwhile, and is queued again
                    await self._converge(environment)
                return self._current.obstacle if self._current else None
        except (Malformed, ApiError) as error:
            self._refused, self._retry_at = _obstacle(error), time.monotonic() + RETRY_REFUSED
        self._again(self._retry_at - time.monotonic())
        rollout.set_template(self._state, self.pool, self._current.template_hash if self._current else "")
        rollout.finish(self._state, self.pool, time.monotonic())
        return self._refused

    def _build(self, environment: Environment, account: str, key_id: str) -> None:
        inputs = environment, account, key_id
        if inputs != self._inputs or (self._refused and time.monotonic() >= self._retry_at):
            self._inputs, self._accepted, self._refused = inputs, False, None
            self._template = template.pod_template(
                environment,
                self._state.settings,
                account=account,
                key_id=key_id,
                variables=tracing.inheritable(),
            )

    async def _converge(self, environment: Environment) -> None:
        state, caches, pool, current = self._state, self._caches, self.pool, self._current
        digest = self._template["metadata"]["annotations"][labels.TEMPLATE]
        wanted = rollout.resize(state, pool, current.replicas if current else None, time.monotonic())
        if (limits := rollout.bounds(state, pool)) and wanted > limits[0]:
            self._again(1)
        manifest = template.deployment(environment, state.settings, self._template, wanted)

        if current and current.template_hash != digest and not self._accepted:
            await deployments.rewrite(caches, current, manifest, dry_run=True)
            self._accepted = True
        rollout.set_template(state, pool, digest)
        if current is None:
            if created := await deployments.create(caches, manifest):
                self._shape = created.shape
                log.info("created a pool", environment=str(pool.key), size=wanted)
            return

        if current.template_hash != digest or wanted < current.replicas:
            if not self._prepare_scale_down():
                return
            await self._delete_without_grace(rollout.withdrawn(pool))
        self._settled_at = None
        if current.template_hash != digest or current.shape != self._shape:
            self._shape = (await deployments.rewrite(caches, current, manifest)).shape
            self._again(0)
        elif wanted != current.replicas:
            await deployments.scale(caches, current, wanted)
        else:
            await self._maintain(current)

    def _prepare_scale_down(self) -> bool:
        """Whether the ReplicaSet may now be left to delete pods."""
        now = time.monotonic()
        rollout.withdraw(self._state, self.pool)
        if not rollout.settled(self._state, self.pool):
            self._settled_at = None
        elif self._settled_at is None:
            self._settled_at = now
        elif now >= self._settled_at + SETTLE:
            return True
        self._again((self._settled_at or now) + SETTLE - now)
        return False

    async def _maintain(self, current: Deployment) -> None:
        """For a Deployment that is as wanted."""
        state, pool, now = self._state, self.pool, time.monotonic()
        if current.observed:
            rollout.finish(state, pool, now)
            if rollout.stalled(state, pool, now) and self._caches.pods.healthy_in(self.place.namespace):
                log.warning("replacing a pool that makes no pods", environment=str(pool.key))
                # In the foreground, or a garbage collector whose watch is down too would miss the deletion.
                await self._caches.api.delete(DEPLOYMENTS.path(*self.place), uid=current.uid, foreground=True)
            if pool.empty_since is not None:
                self._again(1)
        newest = max(pool.members, key=lambda pod: (pod.observed.created, pod.seen), default=None)
        stamp = self._stamp if self._stamp is not None else newest.observed.stamp if newest else ""
        if not pool.frozen and rollout.replace_stale(state, pool, stamp, now):
            self._again(max(pool.replace_at - now, 0.5))
        if current.obstacle:
            if now >= self._nudge_at:
                self._nudge_at = now + NUDGE_EVERY
                if "service account" in current.obstacle.message:
                    self._fetcher_access.forget(pool.key.namespace)
                await deployments.nudge(self._caches, current)
            self._again(self._nudge_at - now)

    async def finalize(self) -> None:
        """For a pool whose Environment is gone, until it has no members."""
        state, pool, now = self._state, self.pool, time.monotonic()
        on_spec.environment_gone(state, pool.key, now)
        self._gone_at = self._gone_at or now
        if now - self._gone_at > ORPHAN_AGE:
            self._gone_at = now
            for pod in list(pool.members):
                state.drain(pod, "environment-removed", now)
        if pool.members:
            self._again(1)
        if self._current and rollout.settled(state, pool):
            await deployments.delete(self._caches, self._current)
        await self._delete_without_grace([pod for pod in pool.members if pod.idle])

    async def _delete_without_grace(self, pods: list[PodState]) -> None:
        """Fission's fetcher cannot tell preStop that a pod was never used, so we shorten the wait."""
        for pod in pods:
            if not pod.observed.builtin_fetcher:
                await self._caches.api.delete(PODS.path(*pod.observed.key), uid=pod.observed.uid, grace=1)


def _obstacle(error: Malformed | ApiError) -> Obstacle:
    """Raises the error again if it may pass by itself."""
    if isinstance(error, Malformed) or error.status == 422:
        return Obstacle("invalid-environment", str(error))
    if error.status not in (400, 403):
        raise error
    return Obstacle("quota" if "quota" in str(error) else "admission", str(error))
