"""Brings one pool's Deployment to what `core.rollout` wants, a step at a time."""

import time
from collections.abc import Awaitable, Callable

from controller.caches import Caches
from controller.causes import Cause, RetireReason
from controller.core import on_pool, on_spec, rollout
from controller.core.pod_state import PodState
from controller.core.rollout import Action, Rollout
from controller.core.state import LeaderState
from controller.kube.client import ApiError
from controller.leader.pool import deployable, deployments, template
from controller.leader.pool.fetcher_access import FetcherAccess
from controller.leader.pool.stalls import StallCheck
from controller.records import Deployment, Environment, Key, Obstacle, ReplicaSets, cluster
from shared import labels, logs, tracing
from shared.wire import Json, Malformed

log = logs.Log(__name__)

RETRY_REFUSED = 10.0
ORPHAN_AGE = 10.0  # by when the garbage collector would have removed a deleted Deployment's pods

ReconcilePod = Callable[[str], Awaitable[None]]  # by its UID


class DeploymentReconciler:
    """`again` asks for another turn after so many seconds. With no `stamp`, the newest pod's counts."""

    def __init__(
        self,
        state: LeaderState,
        caches: Caches,
        fetcher_access: FetcherAccess,
        key: Key,
        patch: Json,
        stamp: str | None,
        again: Callable[[float], None],
        reconcile_pod: ReconcilePod,
    ) -> None:
        self._state = state
        self._caches = caches
        self._fetcher_access = fetcher_access
        self._patch = patch
        self._stamp = stamp
        self._again = again
        self._reconcile_pod = reconcile_pod
        self.pool = state.pool(key)
        self.place = Key(state.settings.pool_namespace(key.namespace), template.pool_name(key))

        # The inputs from which `_template`, `_accepted` and `_refused` were computed.
        self._inputs: tuple[Environment, str, str] | None = None
        self._template: Json = {}
        self._fallbacks: list[Json] = []  # to try if the API server refuses that template
        self._accepted = False
        self._refused: Obstacle | None = None
        self._retry_at = 0.0
        self._shape = ""  # of the Deployment, as we last wrote it
        self._stall_check: StallCheck | None = None
        self._gone_at: float | None = None
        if self._current:
            on_pool.set_rollout(state, self.pool, Rollout(rollout.Stage.INHERITED))

    @property
    def _current(self) -> Deployment | None:
        found = self._caches.deployments.items.get(self.place)
        return found if found and self._caches.owns(self.pool.key.namespace, found.controller) else None

    async def reconcile(self, environment: Environment) -> Obstacle | None:
        """Gives what holds the pool back. A template that is refused leaves the Deployment as it is."""
        self._gone_at = None
        try:
            self._build(environment, *await self._fetcher_access.ensure(environment.key.namespace))
            if not self._refused:
                await self._converge_or_fall_back(environment)
                return self._current.obstacle if self._current else None
        except (Malformed, ApiError) as error:
            self._refused, self._retry_at = _obstacle(error), time.monotonic() + RETRY_REFUSED
        self._again(self._retry_at - time.monotonic())
        on_pool.set_template(self._state, self.pool, self._current.template_hash if self._current else "")
        on_pool.set_rollout(self._state, self.pool, Rollout())
        on_pool.remove_surplus(self._state, self.pool, time.monotonic())
        return self._refused

    def _build(self, environment: Environment, account: str, key_id: str) -> None:
        inputs = environment, account, key_id
        if inputs != self._inputs or (self._refused and time.monotonic() >= self._retry_at):
            self._inputs, self._accepted, self._refused = inputs, False, None
            settings, variables = self._state.settings, tracing.inheritable()
            base = template.pod_template(
                environment, settings, account=account, key_id=key_id, variables=variables, patch=self._patch
            )
            self._template, *self._fallbacks = deployable.templates(base, settings, self._patch)

    async def _converge_or_fall_back(self, environment: Environment) -> None:
        while self.pool.environment == environment:  # else it changed meanwhile, and is queued again
            try:
                return await self._converge(environment)
            except ApiError as error:
                if not (self._fallbacks and deployable.is_verdict(error.status, str(error))):
                    raise
                self._template, self._accepted = self._fallbacks.pop(0), False
        return None

    async def _converge(self, environment: Environment) -> None:
        state, caches, pool, current = self._state, self._caches, self.pool, self._current
        digest = self._template["metadata"]["annotations"][labels.TEMPLATE]
        wanted = on_pool.resize(state, pool, current.replicas if current else None, time.monotonic())
        least, _ = on_pool.bounds(state, pool) or (environment.poolsize, 0)
        if pool.stock > least and not environment.shared:  # it shrinks with time
            self._again(1)
        manifest = template.deployment(environment, state.settings, self._template, wanted)

        if current and current.template_hash != digest and not self._accepted:
            await deployments.rewrite(caches, current, manifest, dry_run=True)
            self._accepted = True
        on_pool.set_template(state, pool, digest)

        replica_sets = None
        if current and rollout.needs_replica_sets(pool.rollout, current):
            replica_sets = ReplicaSets.parse(await deployments.replica_sets(caches.api, current.key))

        target, cleared = rollout.Wanted(digest, wanted, self._shape), on_pool.cleared(pool)
        step = rollout.next_step(pool.rollout, target, current, replica_sets, cleared, time.monotonic())
        on_pool.set_rollout(state, pool, step.rollout)
        if step.again_in is not None:
            self._again(step.again_in)
        if step.rollout.stage is rollout.Stage.APPLYING:
            await self._delete_without_grace(on_pool.withdrawn(pool), RetireReason.SURPLUS)
        match step.action, current:
            case Action.CREATE, _:
                if created := await deployments.create(caches, manifest):
                    self._shape = created.shape
                    log.info("created a pool", environment=str(pool.key), size=wanted)
            case Action.WITHDRAW, _:
                on_pool.withdraw(pool)
            case Action.REWRITE, Deployment() as found:
                self._shape = (await deployments.rewrite(caches, found, manifest)).shape
            case Action.SCALE, Deployment() as found:
                await deployments.scale(caches, found, wanted)
            case Action.AWAIT_DELETIONS, Deployment() as found:
                await self._maintain(found)
            case Action.MAINTAIN, Deployment() as found:
                on_pool.remove_surplus(state, pool, time.monotonic())
                await self._check_for_stall(time.monotonic())
                await self._maintain(found)

    async def _maintain(self, current: Deployment) -> None:
        """For a Deployment that is as wanted."""
        state, pool, now = self._state, self.pool, time.monotonic()
        newest = max(pool.members, key=lambda pod: (pod.observed.created, pod.first_seen), default=None)
        stamp = self._stamp if self._stamp is not None else newest.observed.stamp if newest else ""
        if pool.steady and on_pool.replace_stale(state, pool, stamp, now):
            self._again(max(pool.replace_at - now, 0.5))
        if not current.obstacle:
            state.nudges.forget(pool.key)
        elif delay := state.nudges.delay(pool.key, now, urgent=pool.waiting > 0):
            self._again(delay)
        else:
            if "service account" in current.obstacle.message:
                self._fetcher_access.forget(pool.key.namespace)
            await deployments.nudge(self._caches, current)
            self._again(0)

    async def _check_for_stall(self, now: float) -> None:
        pool, caches = self.pool, self._caches
        if on_pool.suspiciously_empty(self._state, pool, now) and caches.pods.healthy_in(
            self.place.namespace
        ):
            if self._stall_check is None or self._stall_check.empty_since != pool.empty_since:
                self._stall_check = StallCheck(caches.api, pool, self.place, self._state.nudges)
            await self._stall_check.step(now)
        if pool.empty_since is not None:
            self._again(1)

    async def finalize(self) -> None:
        """For a pool whose Environment is gone, until it has no members."""
        state, pool, now = self._state, self.pool, time.monotonic()
        on_spec.environment_gone(state, pool.key, now)
        self._gone_at = self._gone_at or now
        if now - self._gone_at > ORPHAN_AGE:
            self._gone_at = now
            for pod in list(pool.members):
                state.drain(pod, RetireReason.ENVIRONMENT_REMOVED, now)
        if pool.members:
            self._again(1)
        if self._current and on_pool.settled(pool):
            await deployments.delete(self._caches, self._current)
        await self._delete_without_grace(
            [pod for pod in pool.members if pod.idle], RetireReason.ENVIRONMENT_REMOVED
        )

    async def _delete_without_grace(self, pods: list[PodState], reason: RetireReason) -> None:
        """Fission's fetcher cannot tell preStop that a pod was never used, so we delete it before its
        ReplicaSet does, which would give it the whole grace period."""
        for pod in pods:
            if not (pod.observed.builtin_fetcher or pod.used):
                self._state.drain(pod, reason, time.monotonic())
                await self._reconcile_pod(pod.observed.uid)


def _obstacle(error: Malformed | ApiError) -> Obstacle:
    """Raises the error again if it may pass by itself."""
    if isinstance(error, Malformed) or error.status == 422:
        return Obstacle(Cause.INVALID_ENVIRONMENT, str(error))
    if error.status not in (400, 403):
        raise error
    return cluster.refusal(str(error))
