"""How large a pool should be, and how it shrinks and rolls without losing a claimed pod.

A ReplicaSet deletes the pods that it has chosen even if they are relabelled a moment later. So before its
Deployment is written, `withdraw` settles which pods may go, and `settled` waits until the cluster shows it.
"""

from controller.core import sizing
from controller.core.fleet import Fleet
from controller.core.pool import Pool
from controller.core.recipes import Blocked
from controller.core.slot import Phase, Slot
from controller.records import Obstacle
from controller.records.fission import MAX_POOL_SIZE

DEFAULT_MAX_SIZE = 100  # where only a least size is given
STRAY_AGE = 30.0  # by when an old pod that still had a ReplicaSet would have been deleted
STALL = 10.0
MIN_REPLACE_BACKOFF, MAX_REPLACE_BACKOFF = 0.5, 60.0


def bounds(fleet: Fleet, pool: Pool) -> tuple[int, int] | None:
    """None unless the pool sizes itself. Each of the Environment's bounds beats the defaults."""
    environment, settings = pool.environment, fleet.settings
    if environment is None or environment.shared:
        return None
    low, high = environment.min_size, environment.max_size
    if low is None and high is None and not settings.max_size:
        return None
    if high is None:
        high = max(settings.max_size or DEFAULT_MAX_SIZE, low or 0)
    return min(settings.min_size, high) if low is None else low, high


def resize(fleet: Fleet, pool: Pool, replicas: int | None, now: float) -> int:
    """`replicas` is what an earlier leader chose, which is where a self-sizing pool carries on from."""
    assert pool.environment
    waiting = min(sum(map(fleet.shortfall, pool.queue)), MAX_POOL_SIZE)
    if pool.on_trial == pool.environment.runtime != pool.proven:
        waiting = max(waiting, 1)
    if limits := bounds(fleet, pool):
        size = pool.size or sizing.Size(pool.environment.poolsize if replicas is None else replicas, now)
        pool.size = sizing.resize(size, *limits, pool.demand, waiting, pool.refill, now)
    else:
        pool.size = sizing.Size(1 if pool.shared else pool.environment.poolsize or waiting, now)
    return pool.size.pods


def set_template(fleet: Fleet, pool: Pool, template: str) -> None:
    if pool.template != template:
        pool.template = template
        _reconsider(fleet, pool)


def _idle(fleet: Fleet, pool: Pool) -> list[Slot]:
    """Not those that another term held: they may be at work, and are fenced."""
    return [slot for slot in pool.members if slot.idle and slot.pod.term in ("", fleet.term)]


def withdraw(fleet: Fleet, pool: Pool) -> None:
    """Keeps the best `wanted` idle pods. Those of an old template leave their ReplicaSet as spares."""
    pool.frozen = True
    idle = _idle(fleet, pool)
    idle.sort(key=lambda slot: (slot.phase is not Phase.HELD, not slot.pod.ready, slot.seen, slot.pod.uid))
    kept = 0
    for slot in idle:
        old = slot.pod.template != pool.template
        usable = slot.pod.ready and bool(slot.pod.stamp) and pool.matches(slot)
        if kept < pool.wanted and (usable or not old):
            kept += 1
            slot.spare = slot.spare or old
        else:
            slot.phase = Phase.WITHDRAWN
            pool.refile(slot)
        fleet.effects.pod_changed(slot)
    for slot in pool.members:
        if slot.shared and slot.pod.template != pool.template:
            slot.spare = True
            fleet.effects.pod_changed(slot)


def settled(fleet: Fleet, pool: Pool) -> bool:
    """Whether the ReplicaSet is left with no pod that matters, and will choose the withdrawn ones first."""

    def pending(slot: Slot) -> bool:
        pod = slot.pod
        if slot.phase is Phase.WITHDRAWN:
            return pod.template == pool.template and not pod.cheap
        unexamined = slot.phase is Phase.NEW and not slot.used and pod.term not in ("", fleet.term)
        return slot.must_leave_replica_set or unexamined

    return not any(pending(slot) for slot in pool.members if not slot.pod.claimed)


def finish(fleet: Fleet, pool: Pool, now: float) -> None:
    """The Deployment is as wanted. Spares go as the new pods take their place."""
    spares = [slot for slot in pool.ready if slot.spare and slot.idle]
    surplus = spares[: max(0, len(pool.ready) - pool.wanted)]
    old = [slot for slot in _idle(fleet, pool) if slot.pod.template != pool.template]
    strays = [slot for slot in old if slot.phase is Phase.NEW and now - slot.seen > STRAY_AGE]
    for slot in (*surplus, *strays, *withdrawn(pool)):
        fleet.drain(slot, "surplus", now)
    if pool.frozen:
        pool.frozen = False
        _reconsider(fleet, pool)


def withdrawn(pool: Pool) -> list[Slot]:
    return [slot for slot in pool.members if slot.phase is Phase.WITHDRAWN]


def _reconsider(fleet: Fleet, pool: Pool) -> None:
    for slot in pool.members:
        fleet.effects.pod_changed(slot)


def replace_stale(fleet: Fleet, pool: Pool, stamp: str, now: float) -> bool:
    """Replaces idle pods that were admitted otherwise than `stamp` says, a quarter of the pool at a time,
    and ever more slowly while the replacements are no better. True while there is more to do."""
    idle = [slot for slot in _idle(fleet, pool) if slot.pod.template == pool.template]
    stale = [slot for slot in idle if not slot.pod.stamp or (stamp and slot.pod.stamp != stamp)]
    if not stale:
        if len(idle) >= pool.wanted:
            pool.replace_backoff = 0
        return False
    full = len(idle) >= pool.wanted and all(slot.pod.ready or slot in stale for slot in idle)
    if full and now >= pool.replace_at:
        futile = max(idle, key=lambda slot: slot.seen) in stale
        backoff = 2 * pool.replace_backoff if futile else 0
        pool.replace_backoff = min(max(backoff, MIN_REPLACE_BACKOFF), MAX_REPLACE_BACKOFF)
        pool.replace_at = now + pool.replace_backoff
        stale.sort(key=lambda slot: slot.seen)
        usable = [slot for slot in stale if slot.pod.ready and slot.pod.stamp]
        for slot in [slot for slot in stale if slot not in usable] + usable[: max(1, pool.wanted // 4)]:
            fleet.drain(slot, "stale-admission", now)
    return True


def stalled(fleet: Fleet, pool: Pool, now: float) -> bool:
    """Whether the ReplicaSet has stopped making pods without saying why. It does so for five minutes if a
    pod came and went while its watch was down. Then it owns no pod, and is safe to replace."""
    if not pool.wanted or pool.obstacle or any(not slot.pod.claimed for slot in pool.members):
        pool.empty_since = None
    elif pool.empty_since is None:
        pool.empty_since = now
    elif now - pool.empty_since >= STALL:
        pool.empty_since = now
        live = (slot.pod for slot in fleet.slots.values() if slot.phase is not Phase.GONE)
        return not any(pod.owned and pod.environment == pool.key for pod in live)
    return False


def diagnose(fleet: Fleet, pool: Pool, refused: Obstacle | None) -> None:
    """Notes what holds the pool back. Callers are told at once of what waiting will not cure."""
    for lender in [lender for lender in pool.queue if not fleet.shortfall(lender)]:
        del pool.queue[lender]
    coming = [
        slot.pod for slot in pool.members if slot.phase is Phase.NEW and slot.pod.template == pool.template
    ]
    obstacle = refused or next((pod.obstacle for pod in coming if pod.obstacle), None)
    if obstacle is None and any(not pod.stamp for pod in coming):
        obstacle = Obstacle("admission", "pods are being created without passing warmpool's webhook")
    pool.obstacle, pool.refusal = obstacle, None
    if obstacle is None:
        return
    message = f"Environment {pool.key} has no pod: {obstacle.message}"
    if obstacle.cause == "invalid-environment" and not pool.ready:
        pool.refusal = Blocked(422, obstacle.cause, message)
    elif obstacle.cause == "image-pull" and not pool.ready and all(pod.obstacle for pod in coming):
        pool.refusal = Blocked(503, obstacle.cause, message)
    if pool.refusal:
        for lender in pool.queue:
            if not lender.loading and fleet.shortfall(lender):
                fleet.refuse(lender, pool.refusal)
