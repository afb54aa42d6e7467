"""What a pool's reconciliation decides: its size, which idle pods go, and what holds it back."""

from itertools import islice

from controller.causes import Cause, RetireReason
from controller.core import ceilings, sizing
from controller.core.demand import Need
from controller.core.errors import Blocked
from controller.core.pod_state import Phase, PodState
from controller.core.pool import Pool
from controller.core.rollout import Rollout
from controller.core.state import LeaderState
from controller.records import Obstacle
from controller.records.fission import MAX_POOL_SIZE

DEFAULT_MAX_SIZE = 100  # where only a minimum size is given
STRAY_AGE = 30.0  # by when an old pod that still had a ReplicaSet would have been deleted
STALL = 10.0
LINGER = 30.0  # a pod that was started for a caller who has left stays for that caller's next try
SURGE_SECONDS = 2  # a pool starts pods for so many seconds of background loads, about one refill time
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


def on_demand(state: LeaderState, pool: Pool) -> bool:
    """Whether it keeps no idle pod, and starts one for each caller."""
    assert pool.environment
    _, most = bounds(state, pool) or (0, pool.environment.poolsize)
    return not (most or pool.environment.shared)


def resize(state: LeaderState, pool: Pool, replicas: int | None, now: float) -> int:
    """`replicas` is what an earlier leader chose, which is where a self-sizing pool carries on from."""
    assert pool.environment
    waiting = min(sum(pool.queues[Need.CALLERS].values()), MAX_POOL_SIZE)
    if waiting:
        pool.waited_at = now
    if on_demand(state, pool):
        started = sum(pod.first_seen <= pool.waited_at > now - LINGER for pod in _idle(pool))
        pool.size = sizing.Size(max(waiting, min(started, pool.stock)), now)
    elif limits := bounds(state, pool):
        size = pool.size or sizing.Size(pool.environment.poolsize if replicas is None else replicas, now)
        pool.size = sizing.resize(size, *limits, pool.demand, waiting, pool.refill, now)
    else:
        pool.size = sizing.Size(1 if pool.environment.shared else pool.environment.poolsize, now)
    _resize_surge(state, pool, now)
    ceilings.apply(state, pool)
    return pool.wanted


def _resize_surge(state: LeaderState, pool: Pool, now: float) -> None:
    """A background load takes only a pod beyond the stock. While callers draw on the stock, the surge must
    also make up for the pods that are being refilled, or there would never be one."""
    assert pool.environment
    most = 0 if pool.environment.shared else min(SURGE_SECONDS * state.settings.refresh_rate, MAX_POOL_SIZE)
    queues = (islice(queue.values(), most) for need, queue in pool.queues.items() if need is not Need.CALLERS)
    loads = min(sum(map(sum, queues)), most)
    taken = min(round(pool.demand.rate(now) * pool.refill), pool.stock)
    refilling = taken + 1 if taken else 0  # callers do not come evenly
    pool.refilling = (
        max(pool.refilling, refilling) if loads else 0
    )  # it only grows, so the size does not flap
    pool.surge = loads + pool.refilling


def set_template(state: LeaderState, pool: Pool, template_hash: str) -> None:
    if pool.template_hash != template_hash:
        pool.template_hash = template_hash
        _reconcile_members(state, pool)


def set_rollout(state: LeaderState, pool: Pool, rollout: Rollout) -> None:
    was_steady, pool.rollout = pool.steady, rollout
    if pool.steady and not was_steady:
        _reconcile_members(state, pool)  # they can be held again


def _reconcile_members(state: LeaderState, pool: Pool) -> None:
    for pod in pool.members:
        state.effects.pod_changed(pod)


def _idle(pool: Pool) -> list[PodState]:
    return [pod for pod in pool.members if pod.idle]


def _is_old(pool: Pool, pod: PodState) -> bool:
    return pod.observed.template_hash != pool.template_hash


def _plan_withdrawal(pool: Pool) -> tuple[list[PodState], list[PodState]]:
    """The pods to withdraw, and those to keep as spares. The best `wanted` stay in the ReplicaSet, and as
    many of the others stay until new pods take their place."""

    def rank(pod: PodState) -> tuple[bool, bool, float, str]:
        return pod.phase is not Phase.HELD, not pod.observed.ready, pod.first_seen, pod.observed.uid

    idle = sorted(_idle(pool), key=rank)
    current = [pod for pod in idle if not (pod.spare or _is_old(pool, pod))]
    others = [pod for pod in idle if (pod.spare or _is_old(pool, pod)) and pool.usable(pod)]
    kept = {*current[: pool.wanted], *others[: pool.wanted]}
    staying = [pod for pod in pool.members if pod in kept or pod.shared]
    spares = [pod for pod in staying if _is_old(pool, pod) and not pod.spare]
    return [pod for pod in idle if pod not in kept], spares


def withdraw(pool: Pool) -> None:
    surplus, spares = _plan_withdrawal(pool)
    for pod in surplus:
        pod.withdraw()
    for pod in spares:
        pod.make_spare()


def cleared(pool: Pool) -> bool:
    """Whether nothing is left to withdraw, and the API server shows that."""
    return not any(_plan_withdrawal(pool)) and settled(pool)


def settled(pool: Pool) -> bool:
    """Whether the ReplicaSet is left with no pod that matters, and will choose the withdrawn ones first."""

    def pending(pod: PodState) -> bool:
        if pod.phase is Phase.WITHDRAWN:
            return not _is_old(pool, pod) and not pod.observed.low_deletion_cost
        return pod.must_leave_replica_set or pod.phase is Phase.INHERITED

    return not any(pending(pod) for pod in pool.members if not pod.observed.claimed)


def withdrawn(pool: Pool) -> list[PodState]:
    return [pod for pod in pool.members if pod.phase is Phase.WITHDRAWN]


def remove_surplus(state: LeaderState, pool: Pool, now: float) -> None:
    """For a steady pool. Spares go as the new pods take their place."""
    spares = [pod for pod in _idle(pool) if pod.spare]
    ready = sorted((pod for pod in spares if pod in pool.ready), key=lambda pod: not pod.outdated)
    surplus = ready[: max(0, len(pool.ready) - pool.wanted)]
    useless = [
        pod for pod in spares if pod.phase is Phase.HELD and pod.observed.ready and pod not in pool.ready
    ]
    old = [pod for pod in _idle(pool) if pod.spare or _is_old(pool, pod)]
    strays = [pod for pod in old if pod.phase is Phase.NEW and not (pod.spare and pool.usable(pod))]
    strays = [pod for pod in strays if now - pod.first_seen > STRAY_AGE]
    for pod in (*surplus, *useless, *strays, *withdrawn(pool)):
        state.drain(pod, pod.outdated or RetireReason.SURPLUS, now)


def replace_stale(state: LeaderState, pool: Pool, stamp: str, now: float) -> bool:
    """Replaces idle pods that were admitted otherwise than `stamp` says, a quarter of the pool at a time,
    and ever more slowly while the replacements are no better. True while there is more to do."""
    idle = [pod for pod in _idle(pool) if not _is_old(pool, pod)]
    stale = [pod for pod in idle if not pod.observed.stamp or (stamp and pod.observed.stamp != stamp)]
    if not stale:
        if len(idle) >= pool.wanted:
            pool.replace_backoff = 0
        return False
    full = len(idle) >= pool.wanted and all(pod.observed.ready or pod in stale for pod in idle)
    if full and now >= pool.replace_at:
        futile = max(idle, key=lambda pod: pod.first_seen) in stale
        backoff = 2 * pool.replace_backoff if futile else 0
        pool.replace_backoff = min(max(backoff, MIN_REPLACE_BACKOFF), MAX_REPLACE_BACKOFF)
        pool.replace_at = now + pool.replace_backoff
        stale.sort(key=lambda pod: pod.first_seen)
        usable = [pod for pod in stale if pod.observed.ready and pod.observed.stamp]
        useless = [pod for pod in stale if not (pod.observed.ready and pod.observed.stamp)]
        for pod in useless + usable[: max(1, pool.wanted // 4)]:
            state.drain(pod, RetireReason.STALE_ADMISSION, now)
    return True


def suspiciously_empty(state: LeaderState, pool: Pool, now: float) -> bool:
    """Whether it has long had no pod, and nobody has said why. Its ReplicaSet is then stuck, or just slow."""
    if not pool.wanted or pool.obstacle or any(not pod.observed.claimed for pod in pool.members):
        pool.empty_since = None
    elif pool.empty_since is None:
        pool.empty_since = now
    elif now - pool.empty_since >= STALL:
        live = (pod.observed for pod in state.pods.values() if pod.phase is not Phase.GONE)
        return not any(pod.owned and pod.environment == pool.key for pod in live)
    return False


def diagnose(state: LeaderState, pool: Pool, refused: Obstacle | None, now: float) -> None:
    """Notes what holds the pool back. Callers are told at once of what waiting will not cure."""
    coming = [pod for pod in pool.members if pod.phase is Phase.NEW and not _is_old(pool, pod)]
    obstacles = [pod.observed.obstacle or pod.reach.obstacle for pod in coming]
    obstacle = refused or next(filter(None, obstacles), None)
    if obstacle is None and any(not pod.observed.stamp for pod in coming):
        obstacle = Obstacle(Cause.ADMISSION, "pods are being created without passing warmpool's webhook")
    pool.obstacle, pool.refusal = obstacle, None
    if obstacle is None:
        return
    message = f"Environment {pool.key} has no pod: {obstacle.message}"
    if obstacle.cause is Cause.INVALID_ENVIRONMENT and not pool.ready:
        pool.refusal = Blocked(422, obstacle.cause, message)
    elif obstacle.cause in (Cause.IMAGE_PULL, Cause.MESH) and not pool.ready and all(obstacles):
        pool.refusal = Blocked(503, obstacle.cause, message)
    elif obstacle.lasting and not pool.ready and not coming:
        pool.refusal = Blocked(422, obstacle.cause, message)
    if pool.refusal:
        for function in list(pool.queues[Need.CALLERS]):
            state.reconcile(function, now)
