"""Which of a pool's idle pods go: when it shrinks or changes, when they are stale or never start."""

from controller.causes import RetireReason
from controller.core.pod.state import Phase, PodState
from controller.core.pool.state import Pool

STRAY_AGE = 30.0  # by when an old pod that still had a ReplicaSet would have been deleted
PATIENCE, MAX_PATIENCE = 30.0, 1800.0  # for a pod to start
MIN_REPLACE_BACKOFF, MAX_REPLACE_BACKOFF = 0.5, 60.0


def _plan_withdrawal(pool: Pool) -> tuple[list[PodState], list[PodState]]:
    """The pods to withdraw, and those to keep as spares. The best `wanted` stay in the ReplicaSet, and as
    many of the others stay until new pods take their place."""

    def rank(pod: PodState) -> tuple[bool, bool, bool, float, str]:
        silent = pod.outdated is RetireReason.SILENT
        return silent, pod.phase is not Phase.HELD, not pod.observed.ready, pod.first_seen, pod.observed.uid

    idle = sorted(pool.idle, key=rank)
    current = [pod for pod in idle if not (pod.spare or pool.is_old(pod))]
    others = [pod for pod in idle if (pod.spare or pool.is_old(pod)) and pool.usable(pod)]
    out_of_reach = set(pool.out_of_reach)  # which stay, or the next pods would be put in their place
    silent = [pod for pod in current if pod in out_of_reach][: min(pool.standing_in, pool.surge)]
    kept = {*silent, *[pod for pod in current if pod not in silent][: pool.wanted - len(silent)]}
    kept.update(others[: pool.wanted])
    staying = [pod for pod in pool.members if pod in kept or pod.shared]
    spares = [pod for pod in staying if pool.is_old(pod) and not pod.spare]
    return [pod for pod in idle if pod not in kept], spares


def withdraw(pool: Pool) -> None:
    surplus, spares = _plan_withdrawal(pool)
    for pod in surplus:
        pod.withdraw()
    for pod in spares:
        pod.spare = True
        pod.touch()


def cleared(pool: Pool) -> bool:
    """Whether nothing is left to withdraw, and the API server shows that."""
    return not any(_plan_withdrawal(pool)) and nothing_pending(pool)


def nothing_pending(pool: Pool) -> bool:
    """Whether the ReplicaSet is left with no pod that matters, and will choose the withdrawn ones first."""

    def pending(pod: PodState) -> bool:
        if pod.phase is Phase.WITHDRAWN:
            return not pool.is_old(pod) and not pod.observed.low_deletion_cost
        return pod.must_leave_replica_set or pod.phase is Phase.INHERITED

    return not any(pending(pod) for pod in pool.members if not pod.observed.claimed)


def withdrawn(pool: Pool) -> list[PodState]:
    return [pod for pod in pool.members if pod.phase is Phase.WITHDRAWN]


def remove(pool: Pool, now: float) -> None:
    """For a steady pool. Spares go as the new pods take their place."""
    spares = [pod for pod in pool.idle if pod.spare]
    ready = sorted((pod for pod in spares if pod in pool.ready), key=lambda pod: not pod.outdated)
    surplus = ready[: max(0, len(pool.ready) - pool.wanted)]
    useless = [
        pod for pod in spares if pod.phase is Phase.HELD and pod.observed.ready and pod not in pool.ready
    ]
    old = [pod for pod in pool.idle if pod.spare or pool.is_old(pod)]
    strays = [pod for pod in old if pod.phase is Phase.NEW and not (pod.spare and pool.usable(pod))]
    strays = [pod for pod in strays if now - pod.first_seen > STRAY_AGE]
    for pod in (*surplus, *useless, *strays, *withdrawn(pool)):
        pod.drain(pod.outdated or RetireReason.SURPLUS, pool.settings, now)


def replace_stale(pool: Pool, stamp: str, now: float) -> bool:
    """Replaces idle pods that were admitted otherwise than `stamp` says, a quarter of the pool at a time,
    and ever more slowly while the replacements are no better. True while there is more to do."""
    idle = [pod for pod in pool.idle if not pool.is_old(pod)]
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
            pod.drain(RetireReason.STALE_ADMISSION, pool.settings, now)
    return True


def replace_if_stuck(pool: Pool, pod: PodState, now: float) -> None:
    """A background load waits for a pod beyond the stock, so one that never starts would block it for good.
    Each next pod gets twice as long, in case they are only slow."""
    patience = min(max(PATIENCE, 4 * pool.refill) * 2 ** min(pool.stuck_pods, 10), MAX_PATIENCE)
    starting = pod.phase is Phase.NEW and not (pod.observed.ready or pod.outdated is RetireReason.SILENT)
    if starting and pool.surge and not pool.has_pod_for_background and now >= pod.first_seen + patience:
        pool.stuck_pods += 1
        pod.drain(RetireReason.UNREADY, pool.settings, now)
