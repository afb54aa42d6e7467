"""How large a pool should be, and how it shrinks and rolls without losing a claimed pod.

A ReplicaSet deletes the pods that it has chosen even if they are relabelled a moment later. So before its
Deployment is written, `withdraw` settles which pods may go, and `settled` waits until the cluster shows it.
"""

from controller.core import sizing
from controller.core.pod_state import Phase, PodState
from controller.core.pool import Pool
from controller.core.resolve import Blocked
from controller.core.state import LeaderState
from controller.records import Obstacle
from controller.records.fission import MAX_POOL_SIZE

DEFAULT_MAX_SIZE = 100  # where only a least size is given
STRAY_AGE = 30.0  # by when an old pod that still had a ReplicaSet would have been deleted
STALL = 10.0
MIN_REPLACE_BACKOFF, MAX_REPLACE_BACKOFF = 0.5, 60.0


def bounds(state: LeaderState, pool: Pool) -> tuple[int, int] | None:
    """None unless the pool sizes itself. Each of the Environment's bounds beats the defaults."""
    environment, settings = pool.environment, state.settings
    if environment is None or environment.shared:
        return None
    low, high = environment.min_size, environment.max_size
    if low is None and high is None and not settings.max_size:
        return None
    if high is None:
        high = max(settings.max_size or DEFAULT_MAX_SIZE, low or 0)
    return min(settings.min_size, high) if low is None else low, high


def resize(state: LeaderState, pool: Pool, replicas: int | None, now: float) -> int:
    """`replicas` is what an earlier leader chose, which is where a self-sizing pool carries on from."""
    assert pool.environment
    waiting = min(sum(map(state.shortfall, pool.queue)), MAX_POOL_SIZE)
    if pool.on_trial == pool.environment.runtime_hash != pool.proven:
        waiting = max(waiting, 1)
    if limits := bounds(state, pool):
        size = pool.size or sizing.Size(pool.environment.poolsize if replicas is None else replicas, now)
        pool.size = sizing.resize(size, *limits, pool.demand, waiting, pool.refill, now)
    else:
        pool.size = sizing.Size(1 if pool.shared else pool.environment.poolsize or waiting, now)
    return pool.size.pods


def set_template(state: LeaderState, pool: Pool, template: str) -> None:
    if pool.template_hash != template:
        pool.template_hash = template
        _reconsider(state, pool)


def _idle(state: LeaderState, pool: Pool) -> list[PodState]:
    """Not those that another term held: they may be at work, and are fenced."""
    return [pod for pod in pool.members if pod.idle and pod.observed.term in ("", state.term)]


def withdraw(state: LeaderState, pool: Pool) -> None:
    """Keeps the best `wanted` idle pods. Those of an old template leave their ReplicaSet as spares."""
    pool.frozen = True
    idle = _idle(state, pool)
    idle.sort(
        key=lambda pod: (pod.phase is not Phase.HELD, not pod.observed.ready, pod.seen, pod.observed.uid)
    )
    kept = 0
    for pod in idle:
        old = pod.observed.template_hash != pool.template_hash
        usable = pod.observed.ready and bool(pod.observed.stamp) and pool.matches(pod)
        if kept < pool.wanted and (usable or not old):
            kept += 1
            pod.spare = pod.spare or old
        else:
            pod.phase = Phase.WITHDRAWN
            pool.refile(pod)
        state.effects.pod_changed(pod)
    for pod in pool.members:
        if pod.shared and pod.observed.template_hash != pool.template_hash:
            pod.spare = True
            state.effects.pod_changed(pod)


def settled(state: LeaderState, pool: Pool) -> bool:
    """Whether the ReplicaSet is left with no pod that matters, and will choose the withdrawn ones first."""

    def pending(pod: PodState) -> bool:
        observed = pod.observed
        if pod.phase is Phase.WITHDRAWN:
            return observed.template_hash == pool.template_hash and not observed.low_deletion_cost
        unexamined = pod.phase is Phase.NEW and not pod.used and observed.term not in ("", state.term)
        return pod.must_leave_replica_set or unexamined

    return not any(pending(pod) for pod in pool.members if not pod.observed.claimed)


def finish(state: LeaderState, pool: Pool, now: float) -> None:
    """The Deployment is as wanted. Spares go as the new pods take their place."""
    spares = [pod for pod in pool.ready if pod.spare and pod.idle]
    surplus = spares[: max(0, len(pool.ready) - pool.wanted)]
    old = [pod for pod in _idle(state, pool) if pod.observed.template_hash != pool.template_hash]
    strays = [pod for pod in old if pod.phase is Phase.NEW and now - pod.seen > STRAY_AGE]
    for pod in (*surplus, *strays, *withdrawn(pool)):
        state.drain(pod, "surplus", now)
    if pool.frozen:
        pool.frozen = False
        _reconsider(state, pool)


def withdrawn(pool: Pool) -> list[PodState]:
    return [pod for pod in pool.members if pod.phase is Phase.WITHDRAWN]


def _reconsider(state: LeaderState, pool: Pool) -> None:
    for pod in pool.members:
        state.effects.pod_changed(pod)


def replace_stale(state: LeaderState, pool: Pool, stamp: str, now: float) -> bool:
    """Replaces idle pods that were admitted otherwise than `stamp` says, a quarter of the pool at a time,
    and ever more slowly while the replacements are no better. True while there is more to do."""
    idle = [pod for pod in _idle(state, pool) if pod.observed.template_hash == pool.template_hash]
    stale = [pod for pod in idle if not pod.observed.stamp or (stamp and pod.observed.stamp != stamp)]
    if not stale:
        if len(idle) >= pool.wanted:
            pool.replace_backoff = 0
        return False
    full = len(idle) >= pool.wanted and all(pod.observed.ready or pod in stale for pod in idle)
    if full and now >= pool.replace_at:
        futile = max(idle, key=lambda pod: pod.seen) in stale
        backoff = 2 * pool.replace_backoff if futile else 0
        pool.replace_backoff = min(max(backoff, MIN_REPLACE_BACKOFF), MAX_REPLACE_BACKOFF)
        pool.replace_at = now + pool.replace_backoff
        stale.sort(key=lambda pod: pod.seen)
        usable = [pod for pod in stale if pod.observed.ready and pod.observed.stamp]
        for pod in [pod for pod in stale if pod not in usable] + usable[: max(1, pool.wanted // 4)]:
            state.drain(pod, "stale-admission", now)
    return True


def stalled(state: LeaderState, pool: Pool, now: float) -> bool:
    """Whether the ReplicaSet has stopped making pods without saying why. It does so for five minutes if a
    pod came and went while its watch was down. Then it owns no pod, and is safe to replace."""
    if not pool.wanted or pool.obstacle or any(not pod.observed.claimed for pod in pool.members):
        pool.empty_since = None
    elif pool.empty_since is None:
        pool.empty_since = now
    elif now - pool.empty_since >= STALL:
        pool.empty_since = now
        live = (pod.observed for pod in state.pods.values() if pod.phase is not Phase.GONE)
        return not any(observed.owned and observed.environment == pool.key for observed in live)
    return False


def diagnose(state: LeaderState, pool: Pool, refused: Obstacle | None) -> None:
    """Notes what holds the pool back. Callers are told at once of what waiting will not cure."""
    for function in [function for function in pool.queue if not state.shortfall(function)]:
        del pool.queue[function]
    coming = [
        pod.observed
        for pod in pool.members
        if pod.phase is Phase.NEW and pod.observed.template_hash == pool.template_hash
    ]
    obstacle = refused or next((observed.obstacle for observed in coming if observed.obstacle), None)
    if obstacle is None and any(not observed.stamp for observed in coming):
        obstacle = Obstacle("admission", "pods are being created without passing warmpool's webhook")
    pool.obstacle, pool.refusal = obstacle, None
    if obstacle is None:
        return
    message = f"Environment {pool.key} has no pod: {obstacle.message}"
    if obstacle.cause == "invalid-environment" and not pool.ready:
        pool.refusal = Blocked(422, obstacle.cause, message)
    elif obstacle.cause == "image-pull" and not pool.ready and all(observed.obstacle for observed in coming):
        pool.refusal = Blocked(503, obstacle.cause, message)
    if pool.refusal:
        for function in pool.queue:
            if not function.loading and state.shortfall(function):
                state.refuse(function, pool.refusal)
