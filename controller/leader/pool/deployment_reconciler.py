"""Brings one pool's Deployment to what `core.pool.update` wants, a step at a time."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from controller.causes import Cause, RetireReason
from controller.core.events import pod as pod_events
from controller.core.events import pool as pool_events
from controller.core.events import spec as spec_events
from controller.core.pod.state import PodState
from controller.core.pool import diagnosis, sizing, surplus, update
from controller.core.pool.update import Action, Update
from controller.kube.client import ApiError
from controller.leader.context import Context
from controller.leader.pool import deployable, deployments, template
from controller.leader.pool.fetcher_access import FetcherAccess
from controller.leader.pool.stalls import StallCheck
from controller.problem import Owner, Problem
from controller.records import Deployment, Environment, Key, ReplicaSets, cluster
from shared import labels, logs, tracing
from shared.wire import Json, Malformed

log = logs.Log(__name__)

RETRY_REFUSED = 10.0
ORPHAN_AGE = 10.0  # by when the garbage collector would have removed a deleted Deployment's pods

ReconcilePod = Callable[[str], Awaitable[None]]  # by its UID


@dataclass
class DeploymentReconciler:
    _context: Context
    _fetcher_access: FetcherAccess
    _key: Key
    _patch: Json
    _stamp: str | None  # without one, the newest pod's counts
    _again: Callable[[float], None]  # asks for another turn after so many seconds
    _reconcile_pod: ReconcilePod

    def __post_init__(self) -> None:
        context, key = self._context, self._key
        self._state, self._caches = context.state, context.caches
        self._apply, self._clock = context.apply, context.clock
        self.pool = self._state.pool(key)
        self.place = Key(self._state.settings.pool_namespace(key.namespace), template.pool_name(key))

        # The inputs from which `_template`, `_accepted` and `_refused` were computed.
        self._inputs: tuple[Environment, str, str] | None = None
        self._template: Json = {}
        self._fallbacks: list[Json] = []  # to try if the API server refuses that template
        self._accepted = False
        self._refused: Problem | None = None
        self._retry_at = 0.0
        self._forbidden: str | None = None  # the runtime hash of an edit that we ourselves refuse
        self._shape = ""  # of the Deployment, as we last wrote it
        self._stall_check: StallCheck | None = None
        self._gone_at: float | None = None
        if self._current:
            self._apply(pool_events.update_advanced, self.pool, Update(update.Stage.INHERITED))

    @property
    def _current(self) -> Deployment | None:
        found = self._caches.deployments.items.get(self.place)
        return found if found and self._caches.owns(self.pool.key.namespace, found.controller) else None

    async def reconcile(self, environment: Environment) -> Problem | None:
        """Gives what holds the pool back. An edit that is refused leaves the Deployment as it is."""
        self._gone_at = None
        try:
            self._build(environment, *await self._fetcher_access.ensure(environment.key.namespace))
            if not self._refused:
                await self._converge_or_fall_back(environment)
                return self._current.problem if self._current else None
        except Malformed as error:  # which only an edit can cure
            self._refused = Problem(Cause.INVALID_ENVIRONMENT, str(error), Owner.POOL)
            self._retry_at = math.inf
            self._forbidden = environment.runtime_hash if self._breaks_rules(environment) else None
        except ApiError as error:
            self._refused, self._retry_at = _problem(error), self._clock() + RETRY_REFUSED
        current = self._current
        if self._retry_at < math.inf:
            self._again(self._retry_at - self._clock())
        if current and current.runtime_hash == self._forbidden:  # it was made under laxer rules
            await self._shut_down(current)
        else:
            self._apply(pool_events.template_built, self.pool, current.template_hash if current else "")
        self._apply(pool_events.update_advanced, self.pool, Update())
        self._apply(pool_events.remove_surplus, self.pool)
        return self._refused

    def _breaks_rules(self, environment: Environment) -> bool:
        """Its labels and annotations aside, which the webhook judges in each new pod."""
        try:
            template.pod_template(replace(environment, labels={}, annotations={}), self._state.settings)
        except Malformed:
            return True
        return False

    async def _shut_down(self, current: Deployment) -> None:
        self._apply(pool_events.shut_down, self.pool)
        if current.replicas and surplus.nothing_pending(self.pool):
            await deployments.scale(self._caches, current, 0)
        elif current.replicas:
            self._again(update.CACHE_LAG)

    def _build(self, environment: Environment, account: str, key_id: str) -> None:
        inputs = environment, account, key_id
        if inputs != self._inputs or (self._refused and self._clock() >= self._retry_at):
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
        wanted = self._apply(pool_events.resize, pool, current.replicas if current else None)
        least, _ = sizing.bounds(pool) or (environment.poolsize, 0)
        if pool.stock > least and not environment.shared:  # it shrinks with time
            self._again(1)
        pod = template.restarted(self._template, current.restarted_at if current else "")
        manifest = template.deployment(environment, state.settings, pod, wanted)

        if current and current.template_hash != digest and not self._accepted:
            await deployments.rewrite(caches, current, manifest, dry_run=True)
            self._accepted = True
        self._apply(pool_events.template_built, pool, digest)

        replica_sets = None
        if current and update.needs_replica_sets(pool.update, current):
            replica_sets = ReplicaSets.parse(await deployments.replica_sets(caches.api, current.key))

        target, cleared = update.Wanted(digest, wanted, self._shape), surplus.cleared(pool)
        step = update.next_step(pool.update, target, current, replica_sets, cleared, self._clock())
        self._apply(pool_events.update_advanced, pool, step.update)
        if step.again_in is not None:
            self._again(step.again_in)
        if step.update.stage is update.Stage.APPLYING:
            await self._delete_without_grace(surplus.withdrawn(pool), RetireReason.SURPLUS)
        match step.action, current:
            case Action.CREATE, _:
                if created := await deployments.create(caches, manifest):
                    self._shape = created.shape
                    log.info("created a pool", environment=str(pool.key), size=wanted)
            case Action.WITHDRAW, _:
                self._apply(pool_events.withdraw, pool)
            case Action.REWRITE, Deployment() as found:
                self._shape = (await deployments.rewrite(caches, found, manifest)).shape
            case Action.SCALE, Deployment() as found:
                await deployments.scale(caches, found, wanted)
            case Action.AWAIT_DELETIONS, Deployment() as found:
                await self._maintain(found)
            case Action.MAINTAIN, Deployment() as found:
                self._apply(pool_events.remove_surplus, pool)
                await self._check_for_stall(self._clock())
                await self._maintain(found)

    async def _maintain(self, current: Deployment) -> None:
        """For a Deployment that is as wanted."""
        state, pool, now = self._state, self.pool, self._clock()
        newest = max(pool.members, key=lambda pod: (pod.observed.created, pod.first_seen), default=None)
        stamp = self._stamp if self._stamp is not None else newest.observed.stamp if newest else ""
        if pool.steady and self._apply(pool_events.replace_stale, pool, stamp):
            self._again(max(pool.replace_at - now, 0.5))
        if not current.problem:
            state.nudges.forget(pool.key)
        elif delay := state.nudges.delay(pool.key, now, urgent=state.waiting_calls(pool) > 0):
            self._again(delay)
        else:
            if "service account" in current.problem.message:
                self._fetcher_access.forget(pool.key.namespace)
            await deployments.nudge(self._caches, current)
            self._again(0)

    async def _check_for_stall(self, now: float) -> None:
        pool, caches = self.pool, self._caches
        suspicious = diagnosis.suspiciously_short(pool, self._state.pods.values(), now)
        if suspicious and caches.pods.healthy_in(self.place.namespace):
            if self._stall_check is None or self._stall_check.short_since != pool.short_since:
                self._stall_check = StallCheck(caches.api, pool, self.place, self._state.nudges)
            await self._stall_check.step(now)
        if pool.short_since is not None:
            self._again(1)

    async def finalize(self) -> None:
        """For a pool whose Environment is gone, until it has no members."""
        pool, now = self.pool, self._clock()
        self._apply(spec_events.environment_gone, pool.key)
        self._gone_at = self._gone_at or now
        if now - self._gone_at > ORPHAN_AGE:
            self._gone_at = now
            for pod in list(pool.members):
                self._apply(pod_events.retire, pod, RetireReason.ENVIRONMENT_REMOVED)
        if pool.members:
            self._again(1)
        if self._current and surplus.nothing_pending(pool):
            await deployments.delete(self._caches, self._current)
        await self._delete_without_grace(pool.idle, RetireReason.ENVIRONMENT_REMOVED)

    async def _delete_without_grace(self, pods: list[PodState], reason: RetireReason) -> None:
        """Fission's fetcher cannot tell preStop that a pod was never used, so we delete it before its
        ReplicaSet does, which would give it the whole grace period."""
        for pod in pods:
            if not (pod.observed.builtin_fetcher or pod.used):
                self._apply(pod_events.retire, pod, reason)
                await self._reconcile_pod(pod.observed.uid)


def _problem(error: ApiError) -> Problem:
    """Raises the error again if it may pass by itself."""
    if error.status == 422:
        return Problem(Cause.INVALID_ENVIRONMENT, str(error), Owner.POOL)
    if error.status not in (400, 403):
        raise error
    return cluster.refusal(str(error))
